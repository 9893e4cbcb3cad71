image:
  # Required: the REGISTRY given to `make images`. The chart runs <registry>/fissile,
  # <registry>/fetcher and <registry>/nats.
  registry: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The name of a Secret, which must be in the release's namespace and in each one with functions.
  pullSecret: ""

# The namespaces whose functions are served; they must exist. An empty list means every namespace,
# and gives the components their rights, Secrets included, in all of them.
watchNamespaces: [default]

# Ed25519 public keys, each in PEM. With any, only packages that one has signed are built or loaded.
trustedKeys: []

# These apply to the pods of all components. The logger has its own nodeSelector, tolerations and
# podSecurityContext.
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
# Leave runAsUser, runAsGroup and fsGroup out of that, for a cluster that assigns them itself.
openShift: false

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
    # For those two types as well. With 0, Kubernetes chooses.
    nodePorts: {http: 0, https: 0}
    # SingleStack, PreferDualStack or RequireDualStack, and a list of IPv4 and IPv6, the primary one
    # first. Empty means the cluster's primary family alone.
    ipFamilyPolicy: ""
    ipFamilies: []
  # Ports of its node on which each router is reached; 0 means none. A node then has room for one
  # router, so an upgrade stops each before it starts the next.
  hostPorts: {http: 0, https: 0}
  # Names of kubernetes.io/tls Secrets. With any, the Service has port 443. The first is the default.
  tlsSecrets: []
  # Networks, as CIDRs, of load balancers that may name the client in a PROXY protocol header.
  proxyProtocolFrom: []
  # Let the router read the Secrets of the watched namespaces, as a function route with basic or JWT
  # authentication needs. ingress.enabled implies it.
  readSecrets: false
  # Let a route take requests that an older route of another namespace serves. Otherwise the older one
  # must allow it, by the annotation fissile/share-with.
  shareRoutes: false
  # Authorities, in PEM, that an https auth-url is checked against besides the system's.
  authCa:
    # In the release's namespace. Routers read it when they start.
    configMap: ""
    key: ca.crt
  # Want a JWT from clients. The password is in the Secret fission-internal-auth.
  auth:
    enabled: false
    username: admin
  # Whether a route may let public clients send X-Fission-Invoke-Mode: async. Routes that are async
  # themselves work either way.
  asyncHeader: true
  # Let them send it to every route, and not only to those that allow it. It needs asyncHeader.
  asyncHeaderOnAllRoutes: false
  # A line of JSON for each request, on standard output.
  accessLog: false
  tracing:
    # Where spans go by OTLP over HTTP, such as http://collector.monitoring:4318.
    endpoint: ""
    # The share of requests that are traced, of those whose caller has not decided.
    ratio: 1
    # A Secret in the release's namespace, whose key `headers` is like name=value,name=value.
    headersSecret: ""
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
  serviceAccountAnnotations: {}

# The router as an Ingress controller, for the watched namespaces and the release's own. It can then
# read every Secret in them, and its Service has port 443.
ingress:
  enabled: false
  className: fissile
  # Make the IngressClass of that name.
  createClass: true
  # Make it the class of the Ingresses that name none.
  isDefaultClass: false
  # Other classes to serve, such as nginx when Fissile takes over from that controller.
  extraClasses: []
  # With this, whoever can write an Ingress and a Service can publish anything that the router reaches.
  allowExternalName: false
  # The name of a kubernetes.io/tls Secret in the release's namespace, for hosts without their own.
  defaultCertificate: ""
  # IP addresses or host names for the Ingresses' status. Empty means those of the router's Service.
  addresses: []
  # The Strict-Transport-Security of hosts under an Ingress's tls. Empty leaves it to the back end.
  hsts: max-age=31536000; includeSubDomains

# A trigger's Ingress or HTTPRoute is made in the release's namespace. These say what a trigger of
# another namespace may use there.
triggerIngresses:
  # Names of that namespace's Secrets, such as a wildcard certificate.
  sharedSecrets: []
  # Keys of annotations that are otherwise refused. One may end in *.
  sharedAnnotations: []

# Make an HTTPRoute for each trigger whose routeConfig asks for one. It needs the Gateway API's CRDs.
gatewayRoutes:
  enabled: false

canaries:
  # Where a canary's PromQL gate is evaluated. Its other gates need no Prometheus.
  prometheusUrl: ""

executor:
  # One leads, and the others stand by.
  replicas: 1
  # A builder's pod stops when it has had no build for this long, and its cache goes with it. With
  # 0 it never stops.
  builderIdleSeconds: 600
  # A Helm hook removes function and builder pods before an uninstall removes their NetworkPolicies.
  # If you apply the output of `helm template`, give that --no-hooks or turn this off.
  dismantleOnUninstall: true
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  serviceAccountAnnotations: {}

# The Deployment and the Service are named storagesvc, which is what Fission's CLI looks for.
control:
  # Each serves the API, and one leads. Unset, it is 2 where they can share the archives: with S3,
  # with none, or on a ReadWriteMany volume. Otherwise it is 1, and more are refused.
  replicas: null
  # The name of a kubernetes.io/tls Secret. With it, the Service also has the API on port 443.
  tlsSecret: ""
  # Where archives are kept: disk; s3://BUCKET/PREFIX, with the AWS_* variables in extraEnv; or none,
  # which limits code to 256 KiB.
  storage: disk
  # Between removals of the archives that nothing needs. 0 leaves that to `fissile archive gc`.
  gcIntervalSeconds: 3600
  builds:
    # In all builders together.
    atOnce: 4
    timeoutSeconds: 900
  # The volume for `storage: disk`. Without it archives are lost with the pod.
  persistence:
    enabled: true
    existingClaim: ""
    # Empty means the cluster's default.
    storageClass: ""
    size: 8Gi
    # Or ReadWriteMany, which replicas need. With an existingClaim, say which that has.
    accessMode: ReadWriteOnce
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  serviceAccountAnnotations: {}

# Timers, message queues, Kubernetes watches and async calls.
triggers:
  enabled: true
  # Each consumes message queues and delivers async calls. One leads, and runs timers and watches.
  replicas: 1
  # Async calls in flight to one function, from each replica.
  asyncConcurrency: 32
  # As for the router. The timeout is for the calls to functions that are in flight.
  drainDelaySeconds: 5
  drainTimeoutSeconds: 60
  # Kinds that may be watched besides Pods, Services, ReplicationControllers and Jobs, but never
  # Secrets. Whoever may write a watch can then read them, in that watch's namespace.
  #   - {apiGroups: [apps], resources: [deployments]}
  extraWatchRules: []
  # For Kafka triggers that name no bootstrapServers, and for async destinations that are topics.
  kafka:
    # Each as HOST:PORT.
    brokers: []
    # A Secret in the release's namespace, with keys such as sasl, username, password, tls and ca.
    secret: ""
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  serviceAccountAnnotations: {}

# Where the triggers keep async calls, watch events, dead letters and the timers' last ticks.
queue:
  # Each bound holds for the calls that wait and, apart, for the dead letters.
  maxCalls: 1000000
  maxSize: 1Gi
  # The start of its streams' names. Installs that share a NATS account need different ones.
  name: fissile
  # Your own NATS with JetStream, in place of the chart's.
  external:
    # nats://HOST:PORT or tls://HOST:PORT; several are separated by commas.
    url: ""
    # A Secret in the release's namespace, with token, username and password, creds or nkey, and
    # perhaps ca, cert and key.
    secret: ""
    # Copies of each stream.
    replicas: 1
  # The chart's NATS.
  nats:
    # 1 or 3. Each of three servers has a copy of the queue on a claim of its own, and any one may be
    # down. The queue's content does not follow a change by itself: see docs/kubernetes.md.
    replicas: 1
    # Empty means <image.registry>/nats.
    image: ""
    # With `always`, a write is on the disk before it is acknowledged. A duration such as 10s is
    # faster, and a crash of the node loses that much. NATS before 2.10 needs this to be empty.
    syncInterval: always
    persistence:
      enabled: true
      existingClaim: ""
      storageClass: ""
      # At least three times maxSize. With an existingClaim, it is how much of that NATS may use.
      size: 8Gi
    # For three servers.
    disruptionBudget:
      enabled: true
      maxUnavailable: 1
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 2Gi}

# A pod on each node that copies functions' logs to an OTLP receiver, to InfluxDB, or to both.
# The release's namespace must allow the `privileged` Pod Security Standard, for the hostPaths.
logger:
  enabled: false
  otlp:
    # The whole URL for OTLP over HTTP, such as http://loki.monitoring:3100/otlp/v1/logs.
    url: ""
    # A Secret in the release's namespace, whose key `headers` is like name=value,name=value.
    headersSecret: ""
  # With a URL here, `fissile fn log` reads from this database.
  influxdb:
    # A server with the 1.x API, such as http://influxdb.monitoring:8086.
    url: ""
    database: fissile
    # A Secret in the release's namespace, with the keys username and password.
    secret: ""
    # For a database that the logger has to make: in hours, up to 8760h, or 0 for ever.
    retention: 168h
  # On the node: the kubelet's logs, and where the logger notes how far it has read.
  logDir: /var/log/pods
  stateDir: /var/lib/fissile-logger
  # It must run on every node that has function pods.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  # Only root may read the kubelet's files. The container has no capabilities.
  podSecurityContext:
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}
  extraArgs: []
  extraEnv: []
  serviceAccountAnnotations: {}

monitoring:
  # This and the alerts need the Prometheus Operator, and the labels that your Prometheus selects.
  podMonitor:
    enabled: false
    labels: {}
    # Empty means that of the Prometheus.
    interval: ""
    # Ask for native histograms, which are finer and smaller, in place of the classic buckets. It
    # needs Prometheus 3.8, and an operator whose PodMonitor has scrapeNativeHistograms.
    nativeHistograms: false
  # A PrometheusRule of monitoring/alerts.yaml.
  alerts:
    enabled: false
    labels: {}
    # The names of those to leave out.
    disabled: []
  # A ConfigMap of monitoring/dashboard.json, for Grafana's sidecar.
  dashboard:
    enabled: false
    # Empty means the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

networkPolicy:
  enabled: true
  # Where function pods get their policy when watchNamespaces is empty. In a namespace without it,
  # any pod can call a function directly, and load code into a warm runtime of Fission's.
  functionNamespaces: [default]
  # Lists of NetworkPolicy peers: who may scrape /metrics, and who besides Fissile itself may call
  # the control service and the router's internal port. A port-forward needs no entry.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  apiFrom: []

# For Fission's Go CLI.
fissionCli:
  # Give pods and Services the labels `application` and `svc`, by which it finds them. Turn this off
  # while Fission is in the same cluster: its CLI wants exactly one storage Service.
  labels: true
  # Each of the next two opens something to callers with no credential.
  # Accept unsigned calls to /v1/archive: whoever reaches storagesvc, function code included, can
  # list, read and delete every archive.
  unsignedStorage: false
  # Serve /fission-function/... on the public port: any client can call any function, with or
  # without a route.
  publicFunctionPaths: false
