{{- $control := .Values.control }}
{{- $persistence := deepCopy $control.persistence }}
{{- $_ := set $persistence "enabled" (and $persistence.enabled (eq $control.storage "disk")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storagesvc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "storagesvc") | nindent 4 }}
spec:
  # The volume has one writer, and builds one manager.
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
            - --addr=:8000
            - --data-dir=/data
            - {{ print "--storage=" $control.storage | quote }}
            - --gc-interval={{ $control.gcIntervalSeconds | int }}
            - --max-builds={{ $control.builds.atOnce | int }}
            - --build-timeout={{ $control.builds.timeoutSeconds | int }}
            - --own-url=http://storagesvc.{{ .Release.Namespace }}.svc
            {{- range .Values.trustedKeys }}
            - {{ print "--trusted-key=" . | quote }}
            {{- end }}
            - {{ print "--runtime-image=" (include "fissile.image" (list . "{}-env")) | quote }}
            - --executor-url=http://executor.{{ .Release.Namespace }}.svc
            - --router-url=http://router.{{ .Release.Namespace }}.svc
            - --internal-url=http://router-internal.{{ .Release.Namespace }}.svc:8889
            {{- range include "fissile.routingArgs" . | fromJsonArray }}
            - {{ . }}
            {{- end }}
            {{- if .Values.ingress.enabled }}
            {{- range .Values.ingress.addresses }}
            - {{ print "--ingress-address=" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.triggerIngresses.sharedSecrets }}
            - --shared-secret={{ . }}
            {{- end }}
            {{- range .Values.triggerIngresses.sharedAnnotations }}
            - {{ print "--shared-annotation=" . | quote }}
            {{- end }}
            {{- if .Values.gatewayRoutes.enabled }}
            - --gateway-routes
            {{- end }}
            {{- with .Values.canaries.prometheusUrl }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- end }}
            {{- if .Values.logger.enabled }}
            {{- include "fissile.influxArgs" . | nindent 12 }}
            {{- end }}
            {{- if not .Values.triggers.enabled }}
            - --without-triggers
            {{- end }}
            {{- if .Values.fissionCli.unsignedStorage }}
            - --unsigned-storage
            {{- end }}
            {{- include "fissile.lastArgs" (list . $control) | nindent 12 }}
          env:
            {{- include "fissile.credential" (list "FISSILE_TOKEN" "secret") | nindent 12 }}
            {{- if .Values.logger.enabled }}
            {{- include "fissile.influxLogin" . | nindent 12 }}
            {{- end }}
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
        {{- include "fissile.dataVolume" (list "fissile-archives" $persistence) | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: storagesvc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labelsWithFissions" (list . "storagesvc") | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "storagesvc") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8000}
{{- include "fissile.claim" (list . "storagesvc" "fissile-archives" $persistence) }}
