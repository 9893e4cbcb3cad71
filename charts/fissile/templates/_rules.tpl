{{/* What each component may do where functions are, and the executor in the release's namespace. */}}

{{- define "fissile.rules.router" -}}
- apiGroups: [fission.io]
  resources: [functions, httptriggers]
  verbs: [list, watch]
{{- end }}

{{- define "fissile.rules.executor" -}}
- apiGroups: [fission.io]
  resources: [environments, packages, functions]
  verbs: [get, list, watch]
- apiGroups: [fission.io]
  resources: [functions/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [secrets, services]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch, create, update, delete]
{{- end }}

{{- define "fissile.rules.storagesvc" -}}
- apiGroups: [fission.io]
  resources: [environments, packages, functions, httptriggers]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [fission.io]
  resources: [environments/status, packages/status, functions/status, httptriggers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch, create, update, delete]
{{- end }}

{{- define "fissile.rules.leader" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [fissile-executor]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [fission-internal-auth]
  verbs: [get]
{{- /* Kubernetes cannot limit a create to a name. */}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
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
