{{/* Takes the root context and more labels, which do not replace the chart's. */}}
{{- define "fissile.monitoringLabels" -}}
{{- $own := include "fissile.labels" (list (first .) "monitoring") | fromYaml -}}
{{ merge $own (last . | default dict) | toYaml }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fissile
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.monitoringLabels" (list $ .labels) | nindent 4 }}
spec:
  # Its value, fissile, is the job that the alerts look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: fissile
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ include "fissile.components" $ }}
  {{- if .nativeHistograms }}
  scrapeNativeHistograms: true
  {{- end }}
  podMetricsEndpoints:
    - port: metrics
      # The Ingresses' series have a namespace of their own, which the pod's must not replace.
      honorLabels: true
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $group := first ($.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $disabled := .disabled | default list }}
{{- $unknown := $disabled }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $unknown = without $unknown .alert }}
{{- if not (has .alert $disabled) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (print "monitoring.alerts.disabled names no alert of the chart's: " (join ", " .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fissile
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.monitoringLabels" (list $ .labels) | nindent 4 }}
spec:
  groups: {{- set $group "rules" $rules | list | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fissile-{{ $.Release.Namespace }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- include "fissile.monitoringLabels" (list $ .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  fissile.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
