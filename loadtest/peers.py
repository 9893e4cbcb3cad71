"""The proxies: each has one thread, the same core, the same certificate and the same origin."""

import resource
from dataclasses import dataclass
from pathlib import Path

from tests.harness.ports import accepts, free_ports
from tests.harness.servers import binary, fetch, wait_until

from . import apiserver, estate, nginx, origin, tls, tools
from .origin import Origin
from .scenario import Scenario
from .scope import Scope

FISSILE, BEFORE, DIRECT = "fissile", "before", "no proxy"
NGINX, HAPROXY, TRAEFIK, GO = "nginx", "haproxy", "traefik", "go"
RIVALS = (NGINX, HAPROXY, TRAEFIK, GO)
PLAIN_ONLY = (HAPROXY, TRAEFIK, GO)


@dataclass(frozen=True)
class Proxy:
    pid: int
    url: str
    tls_url: str = ""
    identity: tls.Identity | None = None
    access_log: Path | None = None

    def client_env(self, protocol: str) -> dict[str, str]:
        """For a TLS client, once the listener has agreed to the ALPN `protocol`."""
        if not self.identity:
            raise tools.Failure(f"{self.url} has no TLS listener")
        self.identity.check(self.tls_url, protocol)
        return self.identity.client_env


class Testbed:
    """The origin, and proxies in front of it."""

    def __init__(
        self, scope: Scope, scenario: Scenario = Scenario.PLAIN, before: Path | None = None
    ) -> None:
        self.scenario = scenario
        self.before = before
        self.origin = origin.start_with_route(scope, scenario)
        self.identity = tls.new_identity(scope.folder("tls"))

    def proxy(self, name: str, scope: Scope) -> Proxy:
        """A new one, with no freed memory from earlier load in which growth could hide."""
        if name == DIRECT:
            return Proxy(self.origin.pid, f"http://{self.origin.address}")
        folder = scope.folder(name)
        log = folder / "access.log" if self.scenario is Scenario.ACCESS_LOG else None
        if name == FISSILE:
            return self._router(scope, self.origin, log)
        if name == BEFORE:
            # With a `serve` and an origin of its own: two versions need not understand each other.
            with tools.using_binary(self.before or binary()):
                return self._router(scope, origin.start_with_route(scope, self.scenario), log)
        return self._rival(nginx.USUAL if name == NGINX else name, scope, folder, log)

    def _rival(self, name: str, scope: Scope, folder: Path, log: Path | None) -> Proxy:
        port, tls_port = free_ports(2)
        command = [*tools.on_proxy_core(), *self._command(name, folder, port, tls_port, log)]
        process = scope.spawn(command, folder / "log", {"GOMAXPROCS": "1"})
        url = f"http://127.0.0.1:{port}"

        def serves() -> bool:
            if process.poll() is not None:
                raise tools.Failure(f"{name} ended:\n{(folder / 'log').read_text()}")
            # Traefik listens before it has read its routes.
            return accepts(port) and fetch(url, origin.SMALL, timeout=5)[0] != 404

        wait_until(serves, f"{name} to serve")
        return Proxy(process.pid, url, f"https://127.0.0.1:{tls_port}", self.identity, log)

    def _router(self, scope: Scope, backend: Origin, log: Path | None) -> Proxy:
        flags = ["--router-threads", "1", *self.identity.router_flags]
        env = {}
        if log:
            flags += ["--access-log", str(log)]
        if self.scenario is Scenario.TLS_BACKEND:
            # Only an Ingress leads to one. The executor is there because readiness waits for it.
            objects = estate.https_backend(origin.PREFIX, backend.address)
            env["KUBECONFIG"] = str(apiserver.start(scope, objects))
            flags += ["--kubernetes", "--ingress-class", estate.CLASS]
            flags += ["--executor-url", backend.server.addresses["control"]]
        router = scope.router(backend.server, *flags, prefix=tools.on_proxy_core(), env=env)
        tls_url = f"https://127.0.0.1:{router.port('tls')}"
        return Proxy(router.pid, router.url, tls_url, self.identity, log)

    def _command(
        self, name: str, folder: Path, port: int, tls_port: int, log: Path | None
    ) -> list[str]:
        values = {
            "port": port,
            "tls_port": tls_port,
            "origin": self.origin.address,
            "prefix": origin.PREFIX,
            "certificate": self.identity.certificate,
            "key": self.identity.key,
            "bundle": self.identity.bundle,
            "max_connections": min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 500, 12_000),
        }

        def config(template: str) -> str:
            return str(tools.render(template, folder, folder=folder, **values))

        if nginx.is_variant(name):
            return nginx.command(name, folder, values | nginx.settings(name, self.scenario, log))
        program = tools.find(name)
        if name == HAPROXY:
            return [program, "-db", "-f", config("haproxy.cfg")]
        if name == TRAEFIK:
            config("traefik-routes.yml")
            return [program, "--configFile", config("traefik.yml")]
        built = str(tools.build_go("goproxy", folder))
        return [
            *(built, "-addr", f"127.0.0.1:{port}", "-tls-addr", f"127.0.0.1:{tls_port}"),
            *("-cert", str(self.identity.certificate), "-key", str(self.identity.key)),
            *("-origin", self.origin.address, "-prefix", origin.PREFIX),
        ]
