"""What is compared, each with all its processes on the proxy's core: a `serve`, or a peer."""

import os
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.harness.ports import accepts, free_ports
from tests.harness.servers import Server, fetch, wait_until

from .. import functions, generators, nginx, procfs, tls, tools
from ..peers import Proxy
from ..rounds import Contender
from ..scope import Scope
from . import builds
from .cases import FUNCTION, PATH, Case
from .languages import Language, PlainServer


@dataclass(frozen=True)
class Stack:
    name: str
    proxy: Proxy
    proxy_pids: tuple[int, ...]
    """Of `serve` without its instances, or of nginx with its worker."""
    server_pids: tuple[int, ...] = ()
    """Of a server that is not the proxy's descendant."""
    install: Server | None = None

    def contender(self, case: Case) -> Contender:
        """Fails unless it gives the right answer, because the load generators do not look."""
        method, upload = ("POST", b"x" * case.body) if case.body else ("GET", None)
        status, _, answer = fetch(self.proxy.url, case.target, method, upload, case.headers)
        if status != 200 or not case.is_answered_by(answer):
            raise tools.Failure(f"{self.name} gave {status} and {answer[:200]!r} for {case.target}")
        if case.http2:
            url, env = self.proxy.tls_url + case.target, self.proxy.client_env("h2")
            call = generators.H2Call(url, env, len(answer), case.headers)
            if answer.decode() not in (frames := generators.nghttp(call)):
                raise tools.Failure(f"{self.name} gave another answer over HTTP/2:\n{frames}")
            load = partial(generators.h2load, call, connections=8, streams=8)
        else:
            load = partial(
                generators.wrk,
                self.proxy.url + case.target,
                connections=case.connections,
                body=case.body,
                headers=case.headers,
            )
        return Contender(self.proxy.pid, load, self.server_pids)


def fissile(
    scope: Scope, name: str, language: Language, identity: tls.Identity, *function_flags: str
) -> Stack:
    runtime = language.runtime
    if app := language.app:
        code, function_flags = app.copy(scope, FUNCTION), (*app.flags, *function_flags)
    else:
        code = builds.package(runtime) if language.compiled else builds.source(runtime)
    server = scope.server(*identity.router_flags, prefix=tools.on_proxy_core())
    functions.add_environment(server, runtime)
    functions.deploy(server, FUNCTION, code, *function_flags, runtime=runtime)
    proxy = Proxy(server.pid, server.url, f"https://127.0.0.1:{server.port('tls')}", identity)
    return Stack(name, proxy, (server.pid,), install=server)


def peer(
    scope: Scope, name: str, variant: str, plain: PlainServer, workers: int, identity: tls.Identity
) -> Stack:
    """A variant of nginx before a plain server of its own."""
    folder = scope.folder("peer")
    path, (port, tls_port) = folder / "socket", free_ports(2)

    def start(
        program: str, command: list[str], is_ready: Callable[[], bool]
    ) -> subprocess.Popen[bytes]:
        log = folder / f"{program}.log"
        process = scope.spawn([*tools.on_proxy_core(), *command], log, plain.env)

        def listens() -> bool:
            if process.poll() is not None:
                raise tools.Failure(f"the {program} of {name} ended:\n{log.read_text()}")
            return is_ready()

        wait_until(listens, f"the {program} of {name} to listen")
        return process

    server = start("server", plain.command(path, workers), partial(_accepts, path))
    command = nginx.command(
        variant,
        folder,
        {
            **nginx.settings(variant, uid=os.getuid()),
            **({"protocol": "fastcgi", "script": plain.script} if plain.script else {}),
            "port": port,
            "tls_port": tls_port,
            "prefix": PATH,
            "certificate": identity.certificate,
            "key": identity.key,
            "origin": f"unix:{path}",
            "kept_connections": 1024,
        },
    )
    master = start("nginx", command, partial(accepts, port))
    wait_until(lambda: procfs.family(master.pid)[1:], "nginx's worker")
    proxy = Proxy(master.pid, f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}", identity)
    return Stack(name, proxy, tuple(procfs.family(master.pid)), (server.pid,))


def _accepts(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0
