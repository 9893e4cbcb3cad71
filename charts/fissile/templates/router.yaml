{{- $router := .Values.router }}
{{- $hasTls := include "fissile.hasTls" . }}
{{- if and $router.tracing.headersSecret (not $router.tracing.endpoint) }}
{{- fail "router.tracing.headersSecret needs router.tracing.endpoint" }}
{{- end }}
{{- $nodePorts := $router.service.nodePorts }}
{{- $hostPorts := $router.hostPorts }}
{{- if and (or $nodePorts.http $nodePorts.https) (eq $router.service.type "ClusterIP") }}
{{- fail "router.service.nodePorts needs router.service.type to be NodePort or LoadBalancer" }}
{{- end }}
{{- if and (or $nodePorts.https $hostPorts.https) (not $hasTls) }}
{{- fail "an https port in router.hostPorts or router.service.nodePorts needs router.tlsSecrets or ingress.enabled" }}
{{- end }}
{{- if and (gt (len $router.service.ipFamilies) 1) (not (hasSuffix "DualStack" $router.service.ipFamilyPolicy)) }}
{{- fail "two router.service.ipFamilies need ipFamilyPolicy to be PreferDualStack or RequireDualStack" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "router") | nindent 4 }}
spec:
  {{- if not $router.autoscaling.enabled }}
  replicas: {{ $router.replicas }}
  {{- end }}
  # An old router stops only when a new one has its routes and has had time to enter the Service.
  minReadySeconds: 2
  strategy:
    {{- if or $hostPorts.http $hostPorts.https }}
    # With a router on every node, a new one would wait for ever for the old one's ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    {{- end }}
  selector:
    matchLabels: {{- include "fissile.selector" (list . "router") | nindent 6 }}
  template:
    metadata: {{- include "fissile.podMetadata" (list . "router") | nindent 6 }}
    spec:
      {{- include "fissile.podSettings" (list . "router") | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $router.drainDelaySeconds $router.drainTimeoutSeconds 5 }}
      containers:
        - name: router
          {{- include "fissile.containerSettings" (list . $router) | nindent 10 }}
          args:
            - router
            - --kubernetes
            - --executor-url=http://executor.{{ .Release.Namespace }}.svc
            {{- if .Values.triggers.enabled }}
            - --triggers-url=http://triggers.{{ .Release.Namespace }}.svc
            {{- end }}
            - --peers=router-peers.{{ .Release.Namespace }}.svc:8080
            - --router-addr=:8888
            - --internal-addr=:8889
            - --drain-delay={{ $router.drainDelaySeconds }}s
            - --drain-timeout={{ $router.drainTimeoutSeconds }}s
            {{- with $router.threads }}
            - --router-threads={{ . }}
            {{- end }}
            {{- if $hasTls }}
            - --tls-addr=:8443
            {{- end }}
            {{- range $router.tlsSecrets }}
            - --tls-cert=/tls/{{ . }}/tls.crt
            - --tls-key=/tls/{{ . }}/tls.key
            {{- end }}
            {{- range $router.proxyProtocolFrom }}
            - {{ print "--proxy-protocol-from=" . | quote }}
            {{- end }}
            {{- range include "fissile.routingArgs" . | fromJsonArray }}
            - {{ . }}
            {{- end }}
            {{- if and .Values.ingress.enabled .Values.ingress.defaultCertificate }}
            - --default-certificate={{ .Release.Namespace }}/{{ .Values.ingress.defaultCertificate }}
            {{- end }}
            {{- if .Values.ingress.enabled }}
            - {{ .Values.ingress.hsts | default "" | print "--hsts=" | quote }}
            {{- end }}
            {{- if $router.authCa.configMap }}
            - --auth-ca=/auth-ca/{{ $router.authCa.key }}
            {{- end }}
            {{- if $router.auth.enabled }}
            - --auth
            {{- end }}
            {{- if not $router.asyncHeader }}
            - --no-async-header
            {{- else if $router.asyncHeaderOnAllRoutes }}
            - --async-header
            {{- end }}
            {{- if $router.accessLog }}
            - --access-log=-
            {{- end }}
            {{- with $router.tracing.endpoint }}
            - {{ print "--otlp-endpoint=" . | quote }}
            - --trace-ratio={{ $router.tracing.ratio }}
            {{- end }}
            {{- if .Values.fissionCli.publicFunctionPaths }}
            - --public-function-paths
            {{- end }}
            {{- include "fissile.lastArgs" (list . $router) | nindent 12 }}
          env:
            {{- include "fissile.credential" (list "FISSILE_TOKEN" "secret") | nindent 12 }}
            {{- if $router.auth.enabled }}
            - {name: AUTH_USERNAME, value: {{ quote $router.auth.username }}}
            {{- include "fissile.credential" (list "AUTH_PASSWORD" "password") | nindent 12 }}
            {{- include "fissile.credential" (list "JWT_SIGNING_KEY" "jwtSigningKey") | nindent 12 }}
            {{- end }}
            {{- with $router.tracing.headersSecret }}
            {{- include "fissile.otlpHeaders" . | nindent 12 }}
            {{- end }}
            {{- with $router.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8888{{ with $hostPorts.http }}, hostPort: {{ . }}{{ end }}}
            - {name: internal, containerPort: 8889}
            - {name: metrics, containerPort: 8080}
            {{- if $hasTls }}
            - {name: https, containerPort: 8443{{ with $hostPorts.https }}, hostPort: {{ . }}{{ end }}}
            {{- end }}
          # Slow to fail: dropping a busy router would only load the others.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
      {{- if or $router.tlsSecrets $router.authCa.configMap }}
          volumeMounts:
            {{- range $index, $name := $router.tlsSecrets }}
            - {name: tls-{{ $index }}, mountPath: /tls/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if $router.authCa.configMap }}
            - {name: auth-ca, mountPath: /auth-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- range $index, $name := $router.tlsSecrets }}
        - {name: tls-{{ $index }}, secret: {secretName: {{ quote $name }}}}
        {{- end }}
        {{- with $router.authCa.configMap }}
        - {name: auth-ca, configMap: {name: {{ quote . }}}}
        {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: router
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labelsWithFissions" (list . "router") | nindent 4 }}
  {{- with $router.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $router.service.type }}
  {{- if ne $router.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $router.service.externalTrafficPolicy }}
  {{- end }}
  {{- with $router.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with $router.service.ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  selector: {{- include "fissile.selector" (list . "router") | nindent 4 }}
  # Fission's CLI forwards to the last port's target, which must be a number.
  ports:
    {{- if $hasTls }}
    - {name: https, port: 443, targetPort: 8443{{ with $nodePorts.https }}, nodePort: {{ . }}{{ end }}}
    {{- end }}
    - {name: http, port: 80, targetPort: 8888{{ with $nodePorts.http }}, nodePort: {{ . }}{{ end }}}
---
apiVersion: v1
kind: Service
metadata:
  name: router-internal
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "router") | nindent 4 }}
spec:
  selector: {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: http, port: 8889, targetPort: 8889}
---
apiVersion: v1
kind: Service
metadata:
  name: router-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list . "router") | nindent 4 }}
spec:
  clusterIP: None
  # A router that drains, or is not ready, may still hold slots.
  publishNotReadyAddresses: true
  selector: {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: peers, port: 8080, targetPort: 8080}
{{- with $router.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "router.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: router
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $ "router") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: router}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPUPercent }}}
{{- end }}
{{- end }}
