apiVersion: v1
kind: Config
current-context: loadtest
contexts:
  - name: loadtest
    context: { cluster: loadtest, user: loadtest, namespace: default }
clusters:
  - name: loadtest
    cluster: { server: "http://127.0.0.1:@port" }
users:
  - name: loadtest
    user: {}
