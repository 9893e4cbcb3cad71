{{- /* Only where the cluster's kinds are known, which they are not to `helm template`. */}}
{{- $kinds := .Capabilities.APIVersions }}
{{- if and .Release.IsUpgrade ($kinds.Has "fission.io/v1/Function") }}
{{- range include "fissile.kindNames" . | fromJsonArray }}
{{- if not ($kinds.Has (print "fission.io/v1/" .)) }}
{{- fail (printf "the cluster lacks the kind %s, and Helm adds no CRD in an upgrade; first run: kubectl apply --server-side --force-conflicts -f charts/fissile/crds" .) }}
{{- end }}
{{- end }}
{{- end }}
