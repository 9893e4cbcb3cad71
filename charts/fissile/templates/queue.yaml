{{/* The server's configuration, with %s where its token goes. With no host it listens on both families. */}}
{{- define "fissile.natsConfiguration" -}}
{{- $nats := .Values.queue.nats -}}
port: 4222
http_port: 8222
authorization { token: "%s" }
# A dead letter holds a message of up to 8 MiB, encoded.
max_payload: 16MB
jetstream {
  store_dir: "/data"
  # By default it is a share of the space that is free at the start, which shrinks as the queue fills.
  max_file_store: {{ include "fissile.bytes" $nats.persistence.size }}
  {{- with $nats.syncInterval }}
  sync_interval: {{ quote . }}
  {{- end }}
}
{{- if include "fissile.hasNatsCluster" . }}
server_name: $POD_NAME
cluster {
  name: queue
  port: 6222
  authorization { user: route, password: "%s" }
  # Clients keep to the Service, since a pod's address does not last.
  no_advertise: true
  routes: [
    {{- range until (int $nats.replicas) }}
    "nats://route:%s@queue-{{ . }}.queue-peers.{{ $.Release.Namespace }}.svc:6222"
    {{- end }}
  ]
}
{{- end }}
{{ end }}

{{- if include "fissile.hasNats" . }}
{{- $nats := .Values.queue.nats }}
{{- $clustered := include "fissile.hasNatsCluster" . }}
{{- if and $clustered $nats.persistence.existingClaim }}
{{- fail "queue.nats.persistence.existingClaim is for one server; with queue.nats.replicas=3, each makes a claim of its own" }}
{{- end }}
{{- $claimEach := and $clustered $nats.persistence.enabled }}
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
  replicas: {{ $nats.replicas }}
  serviceName: {{ include "fissile.natsService" . }}
  # With the default, a pod that cannot start would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "fissile.selector" (list . "queue") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "queue") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "queue") | nindent 6 }}
      initContainers:
        {{- include "fissile.queueCredential" (list . $nats "nats.conf" (include "fissile.natsConfiguration" .)) | nindent 8 }}
      containers:
        - name: nats
          image: {{ $nats.image | default (include "fissile.image" (list . "nats")) | quote }}
          {{- include "fissile.confinement" (list . $nats) | nindent 10 }}
          args: [--config, /run/queue/nats.conf]
          {{- if $clustered }}
          env: {{- include "fissile.podName" . | nindent 12 }}
          {{- end }}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: health, containerPort: 8222}
            {{- if $clustered }}
            - {name: cluster, containerPort: 6222}
            {{- end }}
          # It checks its files, and catches up with the others, before an update goes on to the next.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          # A restart would not help a server that only lacks the others.
          livenessProbe:
            httpGet: {path: "/healthz{{ if $clustered }}?js-server-only=true{{ end }}", port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: queue, mountPath: /run/queue, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: queue, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
  {{- if not $claimEach }}
        {{- include "fissile.dataVolume" (list "fissile-queue" $nats.persistence) | nindent 8 }}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "fissile.claimSpec" $nats.persistence | nindent 8 }}
  {{- end }}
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
{{- if $clustered }}
---
apiVersion: v1
kind: Service
metadata:
  name: queue-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "queue") | nindent 4 }}
spec:
  clusterIP: None
  # No server is ready before it has found another.
  publishNotReadyAddresses: true
  selector: {{- include "fissile.selector" (list . "queue") | nindent 4 }}
  ports:
    - {name: cluster, port: 6222}
{{- else }}
{{- include "fissile.claim" (list . "queue" "fissile-queue" $nats.persistence) }}
{{- end }}
{{- end }}
