# The install that the cluster tests run against.
image: {registry: fissile, tag: test}
watchNamespaces: []

ingress:
  enabled: true
  isDefaultClass: true
  allowExternalName: true
  # The test that needs this Secret makes it.
  defaultCertificate: default-certificate
# Tests of triggers' Ingresses use these, and others that are refused.
triggerIngresses:
  sharedSecrets: [shared-certificate]
  sharedAnnotations: ["traefik.ingress.kubernetes.io/router.*"]
# The test that needs the HTTPRoute CRD makes it, so the others show that it may be absent.
gatewayRoutes:
  enabled: true

queue:
  # A test fills it.
  maxSize: 16Mi
  nats:
    resources:
      requests: {cpu: 50m}
triggers:
  replicas: 2
  drainDelaySeconds: 3
  extraWatchRules:
    - {apiGroups: [""], resources: [configmaps]}
    - {apiGroups: [apps], resources: [deployments]}

# Small requests leave a two-core node room for function pods.
router:
  resources:
    requests: {cpu: 150m}
executor:
  resources:
    # Enough to renew its lease while function pods keep the node busy.
    requests: {cpu: 400m}
control:
  resources:
    requests: {cpu: 100m}
