{{- /* Only where the cluster's kinds are known, which they are not to `helm template`. */}}
{{- $kinds := .Capabilities.APIVersions }}
{{- if and .Release.IsUpgrade ($kinds.Has "fission.io/v1/Function") }}
{{- range include "fissile.kindNames" . | fromJsonArray }}
{{- if not ($kinds.Has (print "fission.io/v1/" .)) }}
{{- fail (printf "the cluster lacks the kind %s, and Helm adds no CRD in an upgrade; first run: kubectl apply --server-side --force-conflicts -f charts/fissile/crds" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Kubernetes would refuse these two as well, but only after Helm had changed the rest. */}}
{{- if include "fissile.hasNats" . }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace "queue" }}
{{- if ne .spec.serviceName (include "fissile.natsService" $) }}
{{- fail (printf "NATS cannot take its data along to queue.nats.replicas=%v. To move the queue, stop sending async calls and run: fissile export -A -o backup.tar && kubectl --namespace %s delete statefulset queue. Then upgrade again, and run: fissile import --requeue backup.tar" $.Values.queue.nats.replicas $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and (eq .Values.control.storage "disk") (include "fissile.sharesArchives" .) }}
{{- with .Values.control.persistence.existingClaim | default "fissile-archives" | lookup "v1" "PersistentVolumeClaim" .Release.Namespace }}
{{- if not (has "ReadWriteMany" .spec.accessModes) }}
{{- fail (printf "the claim %s is not ReadWriteMany, and cannot be changed. Copy its files to a claim that is, and name that in control.persistence.existingClaim" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
