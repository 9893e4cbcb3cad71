# The install that the cluster tests run against.
image: {registry: fissile, tag: test}
watchNamespaces: []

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
