{{- range $component := list "router" "executor" "storagesvc" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $ $component) | nindent 4 }}
{{- range $.Values.watchNamespaces | default (list "") }}
{{- include "fissile.grant" (list $ $component $component .) }}
{{- end }}
{{- end }}
{{- include "fissile.grant" (list . "executor" "leader" .Release.Namespace) }}
