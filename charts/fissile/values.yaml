image:
  # Required: the REGISTRY given to `make images`. The chart runs <registry>/fissile and
  # <registry>/fetcher.
  registry: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The name of a Secret, which must be in the release's namespace and in each one with functions.
  pullSecret: ""

# The namespaces whose functions are served; they must exist. An empty list means every namespace,
# and gives the executor and the control service their rights, Secrets included, in all of them.
watchNamespaces: [default]

# These apply to the pods of all three components.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

router:
  # Not used while autoscaling is enabled.
  replicas: 2
  # Threads that serve requests. 0 means one for each core of the node, or of the CPU limit.
  threads: 2
  # A router that is told to stop goes on accepting for this long, so it must be longer than
  # kube-proxy and any load balancer take to drop the pod.
  drainDelaySeconds: 5
  # After that, the longest that requests in flight are waited for.
  drainTimeoutSeconds: 60
  service:
    type: ClusterIP
    annotations: {}
    # For a NodePort or a LoadBalancer. Local keeps the clients' addresses.
    externalTrafficPolicy: Cluster
  # Names of kubernetes.io/tls Secrets. With any, the Service has port 443. The first is the default.
  tlsSecrets: []
  # Want a JWT from clients. The password is in the Secret fission-internal-auth.
  auth:
    enabled: false
    username: admin
  # Needs a metrics server.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Of the CPU request.
    targetCPUPercent: 80
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 500m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

executor:
  # One leads, and the others stand by.
  replicas: 1
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

# The Deployment and the Service are named storagesvc, which is what Fission's CLI looks for.
control:
  # Where archives are kept. Without it they are lost with the pod.
  persistence:
    enabled: true
    existingClaim: ""
    # Empty means the cluster's default.
    storageClass: ""
    size: 8Gi
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

networkPolicy:
  enabled: true
  # Where function pods get their policy when watchNamespaces is empty. In a namespace without it,
  # any pod can load code into a warm runtime.
  functionNamespaces: [default]
  # Lists of NetworkPolicy peers: who may scrape /metrics, and who besides Fissile itself may call
  # the control service and the router's internal port. A port-forward needs no entry.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  apiFrom: []

# For Fission's Go CLI. Each opens something to callers with no credential.
fissionCli:
  # Accept unsigned calls to /v1/archive: whoever reaches storagesvc, function code included, can
  # list, read and delete every archive.
  unsignedStorage: false
  # Serve /fission-function/... on the public port: any client can call any function, with or
  # without a route.
  publicFunctionPaths: false
