{{- $control := .Values.control }}
{{- $persistence := $control.persistence }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storagesvc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "storagesvc") | nindent 4 }}
spec:
  # The volume has one writer.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "fissile.selector" (list . "storagesvc") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "storagesvc") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "storagesvc") | nindent 6 }}
      containers:
        - name: control
          {{- include "fissile.containerSettings" (list . $control) | nindent 10 }}
          args:
            - control
            - --addr=0.0.0.0:8000
            - --data-dir=/data
            - --executor-url=http://executor.{{ .Release.Namespace }}.svc
            - --router-url=http://router.{{ .Release.Namespace }}.svc
            - --internal-url=http://router-internal.{{ .Release.Namespace }}.svc:8889
            {{- if .Values.fissionCli.unsignedStorage }}
            - --unsigned-storage
            {{- end }}
            {{- include "fissile.lastArgs" (list . $control) | nindent 12 }}
          env:
            {{- include "fissile.credential" (list "FISSILE_TOKEN" "secret") | nindent 12 }}
            {{- with $control.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          {{- if $persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ $persistence.existingClaim | default "fissile-archives" | quote }}
          {{- else }}
          emptyDir: {sizeLimit: {{ $persistence.size }}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: storagesvc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fissile.labels" (list . "storagesvc") | nindent 4 }}
    {{- include "fissile.fissionLabels" "storagesvc" | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "storagesvc") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8000}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fissile-archives
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "storagesvc") | nindent 4 }}
  # Packages outlive the release, and so must their code.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $persistence.size }}}
{{- end }}
