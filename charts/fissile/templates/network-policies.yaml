{{/* Takes the root context and a component. */}}
{{- define "fissile.peer" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote (first .).Release.Namespace }}}
  podSelector:
    matchLabels: {{- include "fissile.selector" . | nindent 6 }}
{{- end }}

{{- define "fissile.ingress.router" -}}
- ports:
    - port: 8888
    {{- if include "fissile.hasTls" . }}
    - port: 8443
    {{- end }}
- ports: [{port: 8889}]
  from:
    {{- include "fissile.peer" (list . "storagesvc") | nindent 4 }}
    {{- if .Values.triggers.enabled }}
    {{- include "fissile.peer" (list . "triggers") | nindent 4 }}
    {{- end }}
    {{- with .Values.networkPolicy.apiFrom }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
# While the executor is away, routers hand slots to each other.
- ports: [{port: 8080}]
  from: {{- include "fissile.peer" (list . "router") | nindent 4 }}
{{- end }}

{{- define "fissile.ingress.executor" -}}
- ports: [{port: 8888}]
  from:
    {{- include "fissile.peer" (list . "router") | nindent 4 }}
    {{- include "fissile.peer" (list . "storagesvc") | nindent 4 }}
{{- end }}

{{- define "fissile.ingress.storagesvc" -}}
- ports: [{port: 8000}]
  from:
    {{- include "fissile.peer" (list . "executor") | nindent 4 }}
    # Replicas pass some requests to their leader.
    {{- include "fissile.peer" (list . "storagesvc") | nindent 4 }}
    # Fetchers download archives.
    - podSelector:
        matchLabels: {fissile/owned: "true"}
      {{- with .Values.watchNamespaces }}
      namespaceSelector:
        matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
      {{- else }}
      namespaceSelector: {}
      {{- end }}
    {{- with .Values.networkPolicy.apiFrom }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- with and .Values.control.tlsSecret .Values.networkPolicy.apiFrom }}
- ports: [{port: 8443}]
  from: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "fissile.ingress.triggers" -}}
- ports: [{port: 8000}]
  from: {{- include "fissile.peer" (list . "router") | nindent 4 }}
{{- end }}

{{/* It serves nothing but its metrics. */}}
{{- define "fissile.ingress.logger" }}{{ end }}

{{- define "fissile.ingress.queue" -}}
- ports: [{port: 4222}]
  from: {{- include "fissile.peer" (list . "triggers") | nindent 4 }}
{{- if include "fissile.hasNatsCluster" . }}
- ports: [{port: 6222}]
  from: {{- include "fissile.peer" (list . "queue") | nindent 4 }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $components := include "fissile.components" . | fromJsonArray }}
{{- if include "fissile.hasNats" . }}
{{- $components = append $components "queue" }}
{{- end }}
{{- range $component := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fissile.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "fissile.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- include (print "fissile.ingress." $component) $ | nindent 4 }}
    {{- with and (ne $component "queue") $.Values.networkPolicy.metricsFrom }}
    - ports: [{port: 8080}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- range .Values.watchNamespaces | default .Values.networkPolicy.functionNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fissile-{{ $.Release.Namespace }}-functions
  namespace: {{ quote . }}
  labels: {{- include "fissile.labels" (list $ "functions") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {fissile/owned: "true"}
  policyTypes: [Ingress]
  # On any port, since a container function chooses its own.
  ingress:
    - from:
        {{- include "fissile.peer" (list $ "router") | nindent 8 }}
        {{- include "fissile.peer" (list $ "executor") | nindent 8 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fissile-{{ $.Release.Namespace }}-builders
  namespace: {{ quote . }}
  labels: {{- include "fissile.labels" (list $ "builders") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {fissile/owned: "true", owner: buildermgr}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from: {{- include "fissile.peer" (list $ "storagesvc") | nindent 8 }}
{{- end }}
{{- end }}
