# Traefik adds six forwarding headers unasked, so it is given no more to add.
http:
  routers:
    plain:
      entryPoints: [plain]
      rule: PathPrefix(`@prefix`)
      service: origin
    secure:
      entryPoints: [secure]
      rule: PathPrefix(`@prefix`)
      service: origin
      tls: {}
  services:
    origin:
      loadBalancer:
        servers:
          - url: "http://@origin"
tls:
  stores:
    default:
      defaultCertificate:
        certFile: "@certificate"
        keyFile: "@key"
