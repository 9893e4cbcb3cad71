global:
  checkNewVersion: false
  sendAnonymousUsage: false
log:
  level: ERROR
entryPoints:
  plain:
    address: "127.0.0.1:@port"
  secure:
    address: "127.0.0.1:@tls_port"
serversTransport:
  maxIdleConnsPerHost: 256
providers:
  file:
    filename: "@folder/traefik-routes.yml"
    watch: false
