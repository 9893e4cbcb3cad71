{{- range $component := include "fissile.components" . | fromJsonArray }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $ $component) | nindent 4 }}
  {{- with (eq $component "storagesvc" | ternary "control" $component | get $.Values).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $.Values.watchNamespaces | default (list "") }}
{{- include "fissile.grant" (list $ $component $component .) }}
{{- end }}
{{- end }}
{{- include "fissile.grant" (list . "executor" "leader" .Release.Namespace) }}
{{- include "fissile.grant" (list . "storagesvc" "storagesvc-exposure" .Release.Namespace) }}
{{- include "fissile.grant" (list . "storagesvc" "storagesvc-replicas" .Release.Namespace) }}
{{- if not .Values.router.shareRoutes }}
{{- include "fissile.grant" (list . "router" "router-tenure" .Release.Namespace) }}
{{- include "fissile.grant" (list . "storagesvc" "storagesvc-tenure" .Release.Namespace) }}
{{- end }}
{{- if .Values.triggers.enabled }}
{{- include "fissile.grant" (list . "triggers" "triggers-leader" .Release.Namespace) }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- /* The release's namespace has the Ingresses made for triggers, and the default certificate. */}}
{{- $namespaces := list "" }}
{{- with .Values.watchNamespaces }}
{{- $namespaces = append . $.Release.Namespace | uniq }}
{{- end }}
{{- range $component := list "router" "storagesvc" }}
{{- range $namespaces }}
{{- include "fissile.grant" (list $ $component (print $component "-ingresses") .) }}
{{- end }}
{{- include "fissile.grant" (list $ $component (print $component "-classes") "") }}
{{- end }}
{{- end }}
