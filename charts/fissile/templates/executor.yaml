{{- define "fissile.executorArgs" -}}
- executor
- --addr=:8888
- --control-url=http://storagesvc.{{ .Release.Namespace }}.svc
- --router-url=http://router.{{ .Release.Namespace }}.svc
- --fetcher-image={{ include "fissile.image" (list . "fetcher") }}
- --image-pull-policy={{ .Values.image.pullPolicy }}
- --builder-idle={{ .Values.executor.builderIdleSeconds | int }}s
{{- with .Values.image.pullSecret }}
- --image-pull-secret={{ . }}
{{- end }}
{{- range .Values.trustedKeys }}
- {{ print "--trusted-key=" . | quote }}
{{- end }}
{{ include "fissile.lastArgs" (list . .Values.executor) }}
{{- end }}

{{- define "fissile.executorEnv" -}}
{{ include "fissile.podName" . }}
{{- with .Values.executor.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- $executor := .Values.executor }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: executor
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "executor") | nindent 4 }}
spec:
  replicas: {{ $executor.replicas }}
  # The new pod stands by, and takes the Lease when the old one gives it up.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "fissile.selector" (list . "executor") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "executor") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "executor") | nindent 6 }}
      containers:
        - name: executor
          {{- include "fissile.containerSettings" (list . $executor) | nindent 10 }}
          args: {{- include "fissile.executorArgs" . | nindent 12 }}
          env: {{- include "fissile.executorEnv" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8888}
            - {name: metrics, containerPort: 8080}
          # Only the leader listens on the other port.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
---
apiVersion: v1
kind: Service
metadata:
  name: executor
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labelsWithFissions" (list . "executor") | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "executor") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8888}
{{- if $executor.dismantleOnUninstall }}
---
# Helm does not know of what the executor made, which would run on without its NetworkPolicies.
apiVersion: batch/v1
kind: Job
metadata:
  name: dismantle
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "dismantle") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  # It fails by name before Helm's five minutes are over.
  activeDeadlineSeconds: 240
  template:
    metadata: {{- include "fissile.podMetadata" (list . "dismantle") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "dismantle") | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: dismantle
          image: {{ include "fissile.image" (list . "fissile") | quote }}
          {{- include "fissile.confinement" (list . $executor) | nindent 10 }}
          args:
            {{- include "fissile.executorArgs" . | nindent 12 }}
            - --dismantle
          env: {{- include "fissile.executorEnv" . | nindent 12 }}
{{- end }}
