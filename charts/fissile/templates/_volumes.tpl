{{/* The volumes of the control service and the queue. */}}

{{/* Not empty if several pods of the control service can have the archives at once. */}}
{{- define "fissile.sharesArchives" -}}
{{- with .Values.control -}}
{{ if or (ne .storage "disk") (and .persistence.enabled (eq .persistence.accessMode "ReadWriteMany")) }}true{{ end }}
{{- end }}
{{- end }}

{{/* Takes the name of the chart's own claim, and the persistence values. */}}
{{- define "fissile.dataVolume" -}}
{{- $persistence := last . -}}
- name: data
  {{- if $persistence.enabled }}
  persistentVolumeClaim:
    claimName: {{ $persistence.existingClaim | default (first .) | quote }}
  {{- else }}
  emptyDir: {sizeLimit: {{ quote $persistence.size }}}
  {{- end }}
{{- end }}

{{/* Takes the root context, the component, the claim's name and the persistence values. */}}
{{- define "fissile.claim" -}}
{{- $root := first . }}
{{- $persistence := last . }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ index . 2 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $root (index . 1)) | nindent 4 }}
  # Resources outlive the release, and so must their code and the calls that wait for them.
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "fissile.claimSpec" $persistence | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the persistence values. */}}
{{- define "fissile.claimSpec" -}}
accessModes: [{{ .accessMode | default "ReadWriteOnce" }}]
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ quote .size }}}
{{- end }}

{{/* A size such as 1.5Gi, in bytes. */}}
{{- define "fissile.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 0x400 "Mi" 0x100000 "Gi" 0x40000000 "Ti" 0x10000000000 "Pi" 0x4000000000000 -}}
{{ mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]*$" .)) | int64 }}
{{- end }}
