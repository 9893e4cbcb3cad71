{{- $sections := dict "router" .Values.router "executor" .Values.executor "storagesvc" .Values.control }}
{{- if .Values.triggers.enabled }}
{{- $_ := set $sections "triggers" .Values.triggers }}
{{- end }}
{{- if include "fissile.hasNatsCluster" . }}
{{- $_ := set $sections "queue" .Values.queue.nats }}
{{- end }}
{{- range $component, $section := $sections }}
{{- $budget := $section.disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $ $component) | nindent 4 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fissile.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
