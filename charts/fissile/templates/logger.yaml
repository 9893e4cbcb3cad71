{{- if .Values.logger.enabled }}
{{- $logger := .Values.logger }}
{{- $retention := toString $logger.influxdb.retention }}
{{- if gt (trimSuffix "h" $retention | int) 8760 }}
{{- fail "logger.influxdb.retention must be at most 8760h, or 0 for ever" }}
{{- end }}
{{- if not (or $logger.otlp.url $logger.influxdb.url) }}
{{- fail "logger.enabled needs logger.otlp.url or logger.influxdb.url" }}
{{- end }}
{{- if and $logger.otlp.headersSecret (not $logger.otlp.url) }}
{{- fail "logger.otlp.headersSecret needs logger.otlp.url" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logger
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "logger") | nindent 4 }}
spec:
  # Lines wait in their files while a node's logger is replaced.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels: {{- include "fissile.selector" (list . "logger") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "logger") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "logger") | nindent 6 }}
      containers:
        - name: logger
          {{- include "fissile.containerSettings" (list . $logger) | nindent 10 }}
          args:
            - logger
            - --log-dir=/var/log/pods
            - --state-dir=/state
            {{- with $logger.otlp.url }}
            - {{ print "--otlp-logs-url=" . | quote }}
            {{- end }}
            {{- if include "fissile.hasInflux" . }}
            - --retention={{ $retention }}
            {{- include "fissile.influxArgs" . | nindent 12 }}
            {{- end }}
            {{- include "fissile.lastArgs" (list . $logger) | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- with $logger.otlp.headersSecret }}
            {{- include "fissile.otlpHeaders" . | nindent 12 }}
            {{- end }}
            {{- if include "fissile.hasInflux" . }}
            {{- include "fissile.influxLogin" . | nindent 12 }}
            {{- end }}
            {{- with $logger.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        - name: logs
          hostPath: {path: {{ quote $logger.logDir }}, type: Directory}
        # Each release on a node has positions of its own.
        - name: state
          hostPath:
            path: {{ printf "%s/%s" $logger.stateDir .Release.Namespace | clean | quote }}
            type: DirectoryOrCreate
{{- end }}
