"""The proxies: each has one thread, the same core, the same certificate and the same origin."""

import resource
import socket
from dataclasses import dataclass
from pathlib import Path

from harness.servers import fetch, wait_until

from . import origin, tls, tools
from .scope import Scope

FISSILE, GENERAL = "fissile", "no-fast-path"
NGINX, HAPROXY, TRAEFIK, GO = "nginx", "haproxy", "traefik", "go"
RIVALS = (NGINX, HAPROXY, TRAEFIK, GO, GENERAL)


@dataclass(frozen=True)
class Proxy:
    pid: int
    url: str
    tls_url: str = ""


class Testbed:
    """The origin, and proxies in front of it."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.origin = origin.start_with_route(scope)
        self.identity = tls.new_identity(scope.folder("tls"))
        self._shared: dict[str, Proxy] = {}

    def proxy(self, name: str) -> Proxy:
        """One that is started once, for all workloads."""
        if name not in self._shared:
            self._shared[name] = self.fresh_proxy(name, self.scope)
        return self._shared[name]

    def fresh_proxy(self, name: str, scope: Scope) -> Proxy:
        """One with no freed memory from earlier load, in which growth could hide."""
        if name in (FISSILE, GENERAL):
            return self._router(scope, *(["--no-fast-path"] if name == GENERAL else []))
        folder = scope.folder(name)
        port, tls_port = _free_ports()
        command = [*tools.on_proxy_core(), *self._command(name, folder, port, tls_port)]
        process = scope.spawn(command, folder / "log", {"GOMAXPROCS": "1"})
        proxy = Proxy(process.pid, f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}")

        def serves() -> bool:
            if process.poll() is not None:
                raise tools.Failure(f"{name} ended:\n{(folder / 'log').read_text()}")
            try:
                return fetch(proxy.url, origin.SMALL, timeout=5)[0] == 200
            except OSError:
                return False

        wait_until(serves, f"{name} to serve")
        return proxy

    def _router(self, scope: Scope, *flags: str) -> Proxy:
        router = scope.router(
            self.origin.server,
            *("--router-threads", "1", "--tls-addr", "127.0.0.1:0"),
            *("--tls-cert", str(self.identity.certificate), "--tls-key", str(self.identity.key)),
            *flags,
            prefix=tools.on_proxy_core(),
        )
        return Proxy(router.pid, router.url, f"https://127.0.0.1:{router.port('tls')}")

    def _command(self, name: str, folder: Path, port: int, tls_port: int) -> list[str]:
        def config(template: str) -> str:
            path = tools.render(
                template,
                folder,
                folder=folder,
                port=port,
                tls_port=tls_port,
                origin=self.origin.address,
                prefix=origin.PREFIX,
                certificate=self.identity.certificate,
                key=self.identity.key,
                bundle=self.identity.bundle,
                max_connections=min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 500, 12_000),
            )
            return str(path)

        program = tools.find(name)
        if name == NGINX:
            return [program, "-e", "stderr", "-p", str(folder), "-c", config("nginx.conf")]
        if name == HAPROXY:
            return [program, "-db", "-f", config("haproxy.cfg")]
        if name == TRAEFIK:
            config("traefik-routes.yml")
            return [program, "--configFile", config("traefik.yml")]
        built = str(folder / "goproxy")
        tools.run([program, "build", "-o", built, tools.HERE / "goproxy/main.go"], timeout=600)
        return [
            *(built, "-addr", f"127.0.0.1:{port}", "-tls-addr", f"127.0.0.1:{tls_port}"),
            *("-cert", str(self.identity.certificate), "-key", str(self.identity.key)),
            *("-origin", self.origin.address, "-prefix", origin.PREFIX),
        ]


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]
