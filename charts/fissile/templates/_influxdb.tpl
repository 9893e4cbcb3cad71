{{/* The InfluxDB that the logger writes to and the control service reads from. */}}

{{/* Not empty if there is one. */}}
{{- define "fissile.hasInflux" -}}
{{ if and .Values.logger.enabled .Values.logger.influxdb.url }}true{{ end }}
{{- end }}

{{- define "fissile.influxArgs" -}}
- {{ print "--influxdb-url=" .Values.logger.influxdb.url | quote }}
- --influxdb-database={{ .Values.logger.influxdb.database }}
{{- end }}

{{- define "fissile.influxLogin" -}}
{{- with .Values.logger.influxdb.secret -}}
- name: INFLUXDB_USERNAME
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: username}
- name: INFLUXDB_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: password}
{{- end }}
{{- end }}
