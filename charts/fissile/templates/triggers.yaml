{{- if .Values.triggers.enabled }}
{{- $triggers := .Values.triggers }}
{{- $queue := .Values.queue }}
{{- $hasQueueSecret := or (not $queue.external.url) $queue.external.secret }}
{{- if and (not $queue.external.url) (or $queue.external.secret (gt (int $queue.external.replicas) 1)) }}
{{- fail "queue.external.secret and .replicas need queue.external.url" }}
{{- end }}
{{- if and $queue.external.url (gt (int $queue.nats.replicas) 1) }}
{{- fail "queue.nats.replicas is for the chart's NATS; with queue.external.url, set queue.external.replicas" }}
{{- end }}
{{- if and $triggers.kafka.secret (not $triggers.kafka.brokers) }}
{{- fail "triggers.kafka.secret needs triggers.kafka.brokers" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triggers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "triggers") | nindent 4 }}
spec:
  replicas: {{ $triggers.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "fissile.selector" (list . "triggers") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "triggers") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "triggers") | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $triggers.drainDelaySeconds $triggers.drainTimeoutSeconds 5 }}
      {{- if not $queue.external.url }}
      initContainers: {{- include "fissile.queueCredential" (list . $triggers "token" "%s") | nindent 8 }}
      {{- end }}
      containers:
        - name: triggers
          {{- include "fissile.containerSettings" (list . $triggers) | nindent 10 }}
          args:
            - triggers
            - --addr=:8000
            - --internal-url=http://router-internal.{{ .Release.Namespace }}.svc:8889
            - {{ $queue.external.url | default (printf "nats://queue.%s.svc:4222" .Release.Namespace) | print "--queue-url=" | quote }}
            {{- if $hasQueueSecret }}
            - --queue-secret-dir=/run/queue
            {{- end }}
            - --queue-name={{ $queue.name }}
            - --queue-replicas={{ max $queue.external.replicas $queue.nats.replicas }}
            - --queue-max-calls={{ $queue.maxCalls | int64 }}
            - --queue-max-bytes={{ include "fissile.bytes" $queue.maxSize }}
            - --async-concurrency={{ $triggers.asyncConcurrency | int }}
            - --drain-timeout={{ $triggers.drainTimeoutSeconds | int }}s
            {{- with $triggers.kafka.brokers }}
            - {{ join "," . | print "--kafka-brokers=" | quote }}
            {{- end }}
            {{- if $triggers.kafka.secret }}
            - --kafka-secret-dir=/run/kafka
            {{- end }}
            {{- include "fissile.lastArgs" (list . $triggers) | nindent 12 }}
          env:
            {{- include "fissile.credential" (list "FISSILE_TOKEN" "secret") | nindent 12 }}
            {{- include "fissile.podName" . | nindent 12 }}
            {{- with $triggers.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          # Routers go on sending async calls until the pod has left the Service.
          lifecycle:
            preStop:
              sleep: {seconds: {{ $triggers.drainDelaySeconds | int }}}
      {{- if or $hasQueueSecret $triggers.kafka.secret }}
          volumeMounts:
            {{- if $hasQueueSecret }}
            - {name: queue, mountPath: /run/queue, readOnly: true}
            {{- end }}
            {{- if $triggers.kafka.secret }}
            - {name: kafka, mountPath: /run/kafka, readOnly: true}
            {{- end }}
      volumes:
        {{- if not $queue.external.url }}
        - {name: queue, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- else if $queue.external.secret }}
        - {name: queue, secret: {secretName: {{ quote $queue.external.secret }}}}
        {{- end }}
        {{- with $triggers.kafka.secret }}
        - {name: kafka, secret: {secretName: {{ quote . }}}}
        {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: triggers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "triggers") | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "triggers") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8000}
{{- end }}
