{{/* The server's configuration, with %s where its token goes. With no host it listens on both families. */}}
{{- define "fissile.natsConfiguration" -}}
port: 4222
http_port: 8222
authorization { token: "%s" }
# A dead letter holds a message of up to 8 MiB, encoded.
max_payload: 16MB
jetstream {
  store_dir: "/data"
  # By default it is a share of the space that is free at the start, which shrinks as the queue fills.
  max_file_store: {{ include "fissile.bytes" .persistence.size }}
  {{- with .syncInterval }}
  sync_interval: {{ quote . }}
  {{- end }}
}
{{ end }}

{{- if include "fissile.hasNats" . }}
{{- $nats := .Values.queue.nats }}
{{- if lt (include "fissile.bytes" $nats.persistence.size | int64) (include "fissile.bytes" .Values.queue.maxSize | mul 3) }}
{{- fail "queue.nats.persistence.size must be at least three times queue.maxSize" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "queue") | nindent 4 }}
spec:
  replicas: 1
  serviceName: queue
  # With the default, a pod that cannot start would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "fissile.selector" (list . "queue") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "queue") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "queue") | nindent 6 }}
      initContainers:
        {{- include "fissile.queueCredential" (list . $nats "nats.conf" (include "fissile.natsConfiguration" $nats)) | nindent 8 }}
      containers:
        - name: nats
          image: {{ $nats.image | default (include "fissile.image" (list . "nats")) | quote }}
          {{- include "fissile.confinement" (list . $nats) | nindent 10 }}
          args: [--config, /run/queue/nats.conf]
          ports:
            - {name: nats, containerPort: 4222}
            - {name: health, containerPort: 8222}
          # It checks its files before it serves.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: queue, mountPath: /run/queue, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: queue, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- include "fissile.dataVolume" (list "fissile-queue" $nats.persistence) | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: queue
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "queue") | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "queue") | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: 4222}
{{- include "fissile.claim" (list . "queue" "fissile-queue" $nats.persistence) }}
{{- end }}
