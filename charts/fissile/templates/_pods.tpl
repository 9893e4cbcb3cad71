{{/*
What the components' objects share. A template that takes a list wants the root context and
then the component's name: router, executor, storagesvc, triggers, logger, queue or dismantle.
*/}}

{{/* A list of the components that run Fissile itself, which is all but the queue. */}}
{{- define "fissile.components" -}}
{{- $triggers := ternary "triggers" "" .Values.triggers.enabled -}}
{{- $logger := ternary "logger" "" .Values.logger.enabled -}}
{{ list "router" "executor" "storagesvc" $triggers $logger | compact | toJson }}
{{- end }}

{{/* Not empty if the chart runs the queue's server. */}}
{{- define "fissile.hasNats" -}}
{{ if and .Values.triggers.enabled (not .Values.queue.external.url) }}true{{ end }}
{{- end }}

{{/* Not empty if it runs several. */}}
{{- define "fissile.hasNatsCluster" -}}
{{ if and (include "fissile.hasNats" .) (gt (int .Values.queue.nats.replicas) 1) }}true{{ end }}
{{- end }}

{{/* The StatefulSet's Service. Only a headless one gives each server a name. */}}
{{- define "fissile.natsService" -}}
{{ if include "fissile.hasNatsCluster" . }}queue-peers{{ else }}queue{{ end }}
{{- end }}

{{- define "fissile.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: fissile
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fissile.labels" -}}
{{- $root := first . -}}
{{ include "fissile.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/*
With them, those by which Fission's clients find a component's pods and its one Service. Nothing of
Fissile's selects by these.
*/}}
{{- define "fissile.labelsWithFissions" -}}
{{ include "fissile.labels" . }}
{{- if (first .).Values.fissionCli.labels }}
svc: {{ last . }}
{{- with get (dict "router" "fission-router" "executor" "fission-executor" "storagesvc" "fission-storage") (last .) }}
application: {{ . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root context and the image's name. */}}
{{- define "fissile.image" -}}
{{- $root := first . -}}
{{- $registry := required "set image.registry to where `make images` pushed the images" $root.Values.image.registry -}}
{{ trimSuffix "/" $registry }}/{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "fissile.podMetadata" -}}
{{- $values := (first .).Values -}}
{{- $own := include "fissile.labelsWithFissions" . | fromYaml -}}
{{- $scrape := has (last .) (list "queue" "dismantle") | ternary dict (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") -}}
labels: {{- merge $own ($values.podLabels | default dict) | toYaml | nindent 2 }}
annotations: {{- merge dict ($values.podAnnotations | default dict) $scrape | toYaml | nindent 2 }}
{{- end }}

{{- define "fissile.podSettings" -}}
{{- $values := (first .).Values -}}
{{- /* The logger has a user of its own, and runs wherever functions do. */ -}}
{{- $own := eq (last .) "logger" | ternary $values.logger $values -}}
{{- if eq (last .) "queue" -}}
automountServiceAccountToken: false
{{- else -}}
serviceAccountName: fissile-{{ eq (last .) "dismantle" | ternary "executor" (last .) }}
{{- end }}
enableServiceLinks: false
{{- $user := $own.podSecurityContext | default dict }}
{{- if and $values.openShift (ne (last .) "logger") }}
{{- $user = omit $user "runAsUser" "runAsGroup" "fsGroup" }}
{{- end }}
securityContext: {{- toYaml $user | nindent 2 }}
{{- if ne (last .) "logger" }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "fissile.selector" . | nindent 8 }}
{{- end }}
{{- with $values.image.pullSecret }}
imagePullSecrets: [{name: {{ quote . }}}]
{{- end }}
{{- with $own.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "fissile.confinement" -}}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
resources: {{- toYaml (last .).resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "fissile.containerSettings" -}}
image: {{ include "fissile.image" (list (first .) "fissile") | quote }}
{{ include "fissile.confinement" . }}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Not empty if the router listens for TLS. */}}
{{- define "fissile.hasTls" -}}
{{ if or .Values.router.tlsSecrets .Values.ingress.enabled }}true{{ end }}
{{- end }}

{{/*
A list, perhaps empty, of what the router and the control service must agree on: the one serves the
routes, and the other reports on them.
*/}}
{{- define "fissile.routingArgs" -}}
{{- $args := list }}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- range prepend .extraClasses .className | uniq }}
{{- $args = append $args (print "--ingress-class=" .) }}
{{- end }}
{{- if .allowExternalName }}
{{- $args = append $args "--allow-external-name" }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.router.readSecrets }}
{{- $args = append $args "--read-secrets" }}
{{- end }}
{{- if .Values.router.shareRoutes }}
{{- $args = append $args "--share-routes" }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "fissile.lastArgs" -}}
- --metrics-addr=:8080
{{- range (first .).Values.watchNamespaces }}
- --watch-namespace={{ . }}
{{- end }}
{{- range (last .).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/*
Takes a variable's name and a key. The executor makes this Secret when it first starts, so no
rendering of the chart holds a credential, and none can change one.
*/}}
{{- define "fissile.credential" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {name: fission-internal-auth, key: {{ last . }}}
{{- end }}

{{/* Takes the name of a Secret. */}}
{{- define "fissile.otlpHeaders" -}}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: headers}
{{- end }}

{{/* Its name in a Lease, or among the servers of NATS. */}}
{{- define "fissile.podName" -}}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
{{- end }}

{{/*
An init container that writes a file into the volume `queue`. Takes the root context, the component's
values, the file's name, and its text with %s for the token of the chart's NATS. That token is a digest
of the install's: it lasts as long, and NATS learns nothing with which to call the other components.
*/}}
{{- define "fissile.queueCredential" -}}
- name: credential
  image: {{ include "fissile.image" (list (first .) "fissile") | quote }}
  {{- include "fissile.confinement" (slice . 0 2) | nindent 2 }}
  command:
    - /bin/sh
    - -ec
    - |
      : "${FISSILE_TOKEN:?}"
      digest=`printf 'queue:%s' "$FISSILE_TOKEN" | sha256sum`
      printf %s "$1" | sed "s/%s/${digest%% *}/g" >"$0"
    - /run/queue/{{ index . 2 }}
    - {{ last . | toYaml | indent 4 | trim }}
  env: {{- include "fissile.credential" (list "FISSILE_TOKEN" "secret") | nindent 4 }}
  volumeMounts:
    - {name: queue, mountPath: /run/queue}
{{- end }}
