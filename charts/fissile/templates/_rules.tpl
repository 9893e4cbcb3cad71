{{/* Sets of rights. rbac.yaml says who has each, and where. */}}

{{- define "fissile.rules.router" -}}
- apiGroups: [fission.io]
  resources: [functions, functionversions, functionaliases, httptriggers, canaryconfigs]
  verbs: [list, watch]
{{- if .Values.router.readSecrets }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "fissile.rules.router-ingresses" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services, secrets]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}

{{/* The ledger of which namespace served a path first. */}}
{{- define "fissile.rules.router-tenure" -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
{{- end }}

{{- define "fissile.rules.storagesvc-tenure" -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch, create, update, delete]
{{- end }}

{{- define "fissile.rules.router-classes" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
{{- end }}

{{- define "fissile.rules.executor" -}}
- apiGroups: [fission.io]
  resources: [environments, packages, functions, functionversions, functionaliases, canaryconfigs]
  verbs: [get, list, watch]
- apiGroups: [fission.io]
  resources: [functions/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [secrets, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}

{{- define "fissile.rules.storagesvc" -}}
- apiGroups: [fission.io]
  resources: {{ include "fissile.kinds" . }}
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [fission.io]
  resources:
  {{- range include "fissile.kinds" . | fromJsonArray }}
    - {{ . }}/status
  {{- end }}
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch, create, update, delete]
{{- end }}

{{/* What a trigger's createingress and routeConfig ask for. */}}
{{- define "fissile.rules.storagesvc-exposure" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch, create, update, delete]
{{- if .Values.gatewayRoutes.enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, list, watch, create, update, delete]
{{- end }}
{{- end }}

{{- define "fissile.rules.storagesvc-ingresses" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "fissile.rules.storagesvc-classes" -}}
{{ include "fissile.rules.router-classes" . }}
{{- end }}

{{- define "fissile.rules.triggers" -}}
- apiGroups: [fission.io]
  resources: [functions]
  verbs: [list, watch]
- apiGroups: [fission.io]
  resources: [functionversions, functionaliases]
  verbs: [get, list, watch]
- apiGroups: [fission.io]
  resources: [timetriggers, messagequeuetriggers, kuberneteswatchtriggers]
  verbs: [get, list, watch]
- apiGroups: [fission.io]
  resources: [timetriggers/status, messagequeuetriggers/status, kuberneteswatchtriggers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- /* What watch triggers may watch. */}}
- apiGroups: [""]
  resources: [pods, services, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
{{- range .Values.triggers.extraWatchRules }}
{{- if and (or (has "" .apiGroups) (has "*" .apiGroups)) (or (has "secrets" .resources) (has "*" .resources)) }}
{{- fail "triggers.extraWatchRules must not cover Secrets; name the kinds of the core group one by one" }}
{{- end }}
- apiGroups: {{ toJson .apiGroups }}
  resources: {{ toJson .resources }}
  verbs: [list, watch]
{{- end }}
{{- end }}

{{/* To learn whose files are whose. It reads the lines from the node. */}}
{{- define "fissile.rules.logger" -}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
{{- end }}

{{/* Takes the Lease's name. Kubernetes cannot limit a create to a name. */}}
{{- define "fissile.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}

{{- define "fissile.rules.triggers-leader" -}}
{{ include "fissile.leaseRules" "fissile-triggers" }}
{{- end }}

{{/* The ConfigMap has the hashes of sessions and named tokens, for all replicas. */}}
{{- define "fissile.rules.storagesvc-replicas" -}}
{{ include "fissile.leaseRules" "fissile-control" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [fissile-credentials]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
{{- end }}

{{- define "fissile.rules.leader" -}}
{{ include "fissile.leaseRules" "fissile-executor" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [fission-internal-auth]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}

{{/*
A role and its binding. Takes the root context, the component, the name of the rules, and a
namespace, which is empty for the whole cluster.
*/}}
{{- define "fissile.grant" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $rules := index . 2 }}
{{- $namespace := index . 3 }}
{{- $kind := ternary "Role" "ClusterRole" (ne $namespace "") }}
{{- $name := printf "fissile-%s-%s" $root.Release.Namespace $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "fissile.labels" (list $root $component) | nindent 4 }}
rules: {{- include (print "fissile.rules." $rules) $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "fissile.labels" (list $root $component) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: fissile-{{ $component }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
