{{- $control := .Values.control }}
{{- $persistence := deepCopy $control.persistence }}
{{- $_ := set $persistence "enabled" (and $persistence.enabled (eq $control.storage "disk")) }}
{{- $shares := include "fissile.sharesArchives" . }}
{{- $replicas := $control.replicas }}
{{- if kindIs "invalid" $replicas }}
{{- $replicas = empty $shares | ternary 1 2 }}
{{- else if and (gt (int $replicas) 1) (not $shares) }}
{{- fail "control.replicas above 1 must share the archives: set control.storage to s3://BUCKET/PREFIX or none, or use a volume with control.persistence.accessMode=ReadWriteMany" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storagesvc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "storagesvc") | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  {{- if $shares }}
  # An old pod stops only when a new one has had time to enter the Service.
  minReadySeconds: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  # The volume is on one node at a time.
  strategy: {type: Recreate}
  {{- end }}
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
            - --advertise-addr=$(POD_IP):8000
            {{- if $control.tlsSecret }}
            - --control-tls-addr=:8443
            - --control-tls-cert=/tls/tls.crt
            - --control-tls-key=/tls/tls.key
            {{- end }}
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
            {{- if include "fissile.hasInflux" . }}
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
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if include "fissile.hasInflux" . }}
            {{- include "fissile.influxLogin" . | nindent 12 }}
            {{- end }}
            {{- with $control.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 8080}
            {{- if $control.tlsSecret }}
            - {name: https, containerPort: 8443}
            {{- end }}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            {{- if $control.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            - {name: data, mountPath: /data}
      volumes:
        {{- with $control.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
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
  # Fission's CLI takes the last port.
  ports:
    {{- if $control.tlsSecret }}
    - {name: https, port: 443, targetPort: 8443}
    {{- end }}
    - {name: http, port: 80, targetPort: 8000}
{{- include "fissile.claim" (list . "storagesvc" "fissile-archives" $persistence) }}
