"""A cluster's worth of Ingresses, with their Services, EndpointSlices and TLS Secrets."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tests.harness.kubernetes import Object, Objects
from tests.harness.release import Tenant

from .tls import Identity

CLASS = "fissile"
PORT = 8888
NAMESPACES = 10
INGRESSES_A_SERVICE = 5
# One Ingress in this many has a certificate, and another one has regular expressions.
UNUSUAL = 10
API_CONNECTIONS = 4
NGINX = "nginx.ingress.kubernetes.io/"
KINDS = ("ingresses", "endpointslices", "services", "secrets")


def service(name: str) -> Object:
    """Headless and without a selector, so that Kubernetes neither routes it nor fills it."""
    ports = [{"name": "http", "port": 80, "targetPort": PORT}]
    return {"metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": ports}}


def endpoint_slice(name: str, pods: Sequence[Object]) -> Object:
    """With all that Kubernetes' own controller would write."""
    endpoints = [
        {
            "addresses": [pod["status"]["podIP"]],
            "conditions": {"ready": True, "serving": True, "terminating": False},
            "nodeName": pod["spec"]["nodeName"],
            "targetRef": {
                "kind": "Pod",
                **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")},
            },
        }
        for pod in pods
    ]
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": PORT, "protocol": "TCP"}],
        "endpoints": endpoints,
    }


def ingress(
    name: str, host: str, backend: str, paths: Sequence[str], path_type: str = "Prefix"
) -> Object:
    target = {"service": {"name": backend, "port": {"name": "http"}}}
    rules = [{"path": path, "pathType": path_type, "backend": target} for path in paths]
    spec = {"ingressClassName": CLASS, "rules": [{"host": host, "http": {"paths": rules}}]}
    return {"metadata": {"name": name}, "spec": spec}


def https_backend(prefix: str, address: str) -> dict[str, Object]:
    """An Ingress for any host that leads to one TLS server, with what it needs, by collection."""
    name = "origin"
    host, port = address.split(":")
    route, endpoints = ingress(name, "", name, [prefix]), endpoint_slice(name, [])
    del route["spec"]["rules"][0]["host"]
    route["metadata"]["annotations"] = {f"{NGINX}backend-protocol": "HTTPS"}
    endpoints["ports"][0]["port"] = int(port)
    endpoints["endpoints"] = [{"addresses": [host], "conditions": {"ready": True}}]
    return {"ingresses": route, "services": service(name), "endpointslices": endpoints}


def _as_applied(new: Object) -> Object:
    """`kubectl apply` leaves a copy of the object in it."""
    copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(new)}
    new["metadata"]["annotations"] = new["metadata"].get("annotations", {}) | copy
    return new


class Estate:
    """Each Ingress has a host of its own and two paths. Every Service leads to the same pods."""

    PATHS_AN_INGRESS = 2

    def __init__(self, tenant: Tenant, size: int, pods: Sequence[Object], tls: Identity) -> None:
        self.size = size
        self.services = math.ceil(size / INGRESSES_A_SERVICE)
        self._domain = f"{tenant.namespace}.example.com"
        self._pods = pods
        self._pair = {"tls.crt": tls.certificate.read_text(), "tls.key": tls.key.read_text()}
        names = [tenant.add_namespace("fissile-team") for _ in range(NAMESPACES)]
        self._namespaces = [tenant.release.kubernetes.objects(name) for name in names]

    def host(self, number: int) -> str:
        return f"site{number:05}.{self._domain}"

    def create(self) -> None:
        pool = ThreadPoolExecutor(API_CONNECTIONS)
        try:
            list(pool.map(self._add_service, range(self.services)))
            list(pool.map(self._add_site, range(self.size)))
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        """Deleting the namespaces would leave this work to Kubernetes, long after the run."""

        def clear(objects: Objects) -> None:
            for kind in KINDS:
                objects.delete_all(kind)

        with ThreadPoolExecutor(API_CONNECTIONS) as pool:
            list(pool.map(clear, self._namespaces))

    def add(self, number: int) -> None:
        """An Ingress of the usual kind, in one call."""
        self._home(number).create("ingresses", _as_applied(self._site(number)))

    def move(self, number: int, host_number: int) -> None:
        """Gives an Ingress of the usual kind another host, in one call."""
        spec = self._site(number)["spec"]
        spec["rules"][0]["host"] = self.host(host_number)
        self._home(number).patch("ingresses", f"site-{number}", {"spec": spec})

    def remove(self, number: int) -> None:
        self._home(number).delete("ingresses", f"site-{number}")

    def _home(self, number: int) -> Objects:
        return self._namespaces[number % self.services % NAMESPACES]

    def _site(
        self, number: int, paths: Sequence[str] = ("/", "/api/v1"), path_type: str = "Prefix"
    ) -> Object:
        backend = f"app-{number % self.services}"
        site = ingress(f"site-{number}", self.host(number), backend, paths, path_type)
        site["metadata"]["labels"] = {"app.kubernetes.io/name": backend}
        site["metadata"]["annotations"] = {f"{NGINX}proxy-body-size": "8m"}
        return site

    def _add_service(self, number: int) -> None:
        name, objects = f"app-{number}", self._home(number)
        objects.create("services", _as_applied(service(name)))
        objects.create("endpointslices", endpoint_slice(name, self._pods))

    def _add_site(self, number: int) -> None:
        objects, site = self._home(number), self._site(number)
        if number % UNUSUAL == 0:
            name = f"site-{number}-tls"
            secret = {"type": "kubernetes.io/tls", "stringData": self._pair}
            objects.create("secrets", {"metadata": {"name": name}, **secret})
            site["spec"]["tls"] = [{"hosts": [self.host(number)], "secretName": name}]
            site["metadata"]["annotations"][f"{NGINX}ssl-redirect"] = "false"
        elif number % UNUSUAL == 1:
            site = self._site(number, ("/()(.*)", "/api/v1(/|$)(.*)"), "ImplementationSpecific")
            site["metadata"]["annotations"][f"{NGINX}rewrite-target"] = "/$2"
        objects.create("ingresses", _as_applied(site))
