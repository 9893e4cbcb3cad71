# The install that the cluster tests run against.
image: {registry: fissile, tag: test}
watchNamespaces: []

# Small requests leave a two-core node room for function pods.
router:
  resources:
    requests: {cpu: 50m}
executor:
  resources:
    requests: {cpu: 20m}
control:
  resources:
    requests: {cpu: 20m}
