{{/*
What the three components' objects share. A template that takes a list wants the root context and
then the component's name: router, executor or storagesvc.
*/}}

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

{{/* The labels by which Fission's clients find a component's pods and its one Service. */}}
{{- define "fissile.fissionLabels" -}}
svc: {{ . }}
application: {{ get (dict "router" "fission-router" "executor" "fission-executor" "storagesvc" "fission-storage") . }}
{{- end }}

{{/* Takes the root context and the image's name. */}}
{{- define "fissile.image" -}}
{{- $root := first . -}}
{{- $registry := required "set image.registry to where `make images` pushed the images" $root.Values.image.registry -}}
{{ trimSuffix "/" $registry }}/{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "fissile.podMetadata" -}}
{{- $values := (first .).Values -}}
{{- $own := merge (include "fissile.labels" . | fromYaml) (include "fissile.fissionLabels" (last .) | fromYaml) -}}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" -}}
labels: {{- merge $own ($values.podLabels | default dict) | toYaml | nindent 2 }}
annotations: {{- merge dict ($values.podAnnotations | default dict) $scrape | toYaml | nindent 2 }}
{{- end }}

{{- define "fissile.podSettings" -}}
{{- $values := (first .).Values -}}
serviceAccountName: fissile-{{ last . }}
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "fissile.selector" . | nindent 8 }}
{{- with $values.image.pullSecret }}
imagePullSecrets: [{name: {{ quote . }}}]
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "fissile.containerSettings" -}}
{{- $root := first . -}}
image: {{ include "fissile.image" (list $root "fissile") | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{- toYaml (last .).resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "fissile.lastArgs" -}}
- --metrics-addr=0.0.0.0:8080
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
