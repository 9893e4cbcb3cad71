"""A running platform with an origin behind it, and the ways to connect to it."""

import shlex
import socket
import ssl
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tests.harness.servers import Server, wait_until
from tests.protocol.certificates import Certificate
from tests.protocol.http2 import Http2
from tests.protocol.origin import Origin
from tests.protocol.wire import HOST, PATIENCE, Http10, Wire

FUNCTIONS = Path(__file__).parent / "functions"
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"]
PROTOCOLS = ("http1", "http1-tls", "h2c", "h2")
# A pair is one of each. TLS makes no difference to what a back end gets.
CLIENTS = ("http1", "http1.0", "h2c")
BACK_ENDS = ("http1", "h2c")
H2C = "--annotation=fissile/protocol=h2c"

# A function, or the weights of several.
Target = str | dict[str, int]
# A trigger's annotations, without their prefix.
Settings = Mapping[str, str]


def trigger(to: Target, settings: Settings, **spec: Any) -> dict[str, Any]:
    annotations = {f"fissile/{key}": value for key, value in settings.items()}
    metadata = {"name": f"r{uuid.uuid4().hex}", "namespace": "default", "annotations": annotations}
    by_name = {"type": "name", "name": to}
    by_weight = {"type": "function-weights", "functionweights": to}
    usual = {"methods": ["GET"], "functionref": by_name if isinstance(to, str) else by_weight}
    return {"metadata": metadata, "spec": usual | spec}


class Site:
    """It starts with the function `origin` on the prefix `/origin`, for every method."""

    def __init__(self, folder: Path, back_end: str, *flags: str, env: Mapping[str, str]) -> None:
        self.back_end = back_end
        self.folder = folder
        self.certificate = Certificate(folder, HOST)
        self.origin = Origin()
        self._clients: list[Wire | Http2] = []
        tls = ["--tls-addr", "127.0.0.1:0", *self.certificate.flags]
        threads = [] if "--router-threads" in flags else ["--router-threads", "2"]
        self.server = Server(folder, *threads, *tls, *flags, env=env)

    def container(self, name: str, *command: str | Path, flags: tuple[str, ...] = ()) -> None:
        """A function that runs a Python script, on the prefix `/<name>`."""
        words = shlex.join(map(str, [sys.executable, *command]))
        scale = ["--minscale", "1"] if "--minscale" not in flags else []
        self.server.cli("fn", "run-container", "--name", name, "--command", words, *scale, *flags)
        if "--namespace" not in flags:
            self.route(name, prefix=f"/{name}", methods=METHODS)

    def function(self, name: str, *flags: str) -> None:
        """A function whose requests come to `self.origin`, in the protocol `self.back_end`."""
        flags = (*flags, H2C) if self.back_end == "h2c" else flags
        self.container(name, "-IS", FUNCTIONS / "handover.py", self.origin.path, flags=flags)

    def python(self, name: str, code: str, *flags: str) -> None:
        """A function in the Python runtime, on the prefix `/<name>`."""
        if self.server.run("env", "get", "--name", "python").returncode != 0:
            self.server.cli("env", "create", "--name", "python", "--image", "python")
        (file := self.folder / f"{name}.py").write_text(code)
        self.server.cli("fn", "create", "--name", name, "--env", "python", "--code", file, *flags)
        self.route(name, prefix=f"/{name}", methods=METHODS)

    def route(
        self, to: Target, keep_path: bool = False, settings: Settings | None = None, **spec: Any
    ) -> str:
        """Adds a trigger for a function or for weights, waits until it is live, and names it."""
        settings = {**(settings or {}), **({"keep-path": "true"} if keep_path else {})}
        before = self.server.metric("fissile_router_routes")
        status, answer = self.server.api("POST", "/v2/triggers/http", trigger(to, settings, **spec))
        assert status == 201, answer
        wait_until(lambda: self.server.metric("fissile_router_routes") > before, f"route {spec}")
        return answer["name"]

    def guarded(self, settings: Settings, to: Target = "origin", **spec: Any) -> str:
        """Adds a route with these settings on a prefix of its own, and gives that."""
        prefix = f"/{uuid.uuid4().hex}"
        self.route(to, settings=settings, prefix=prefix, **{"methods": METHODS} | spec)
        return prefix

    def secret(self, name: str, values: Mapping[str, str], namespace: str = "default") -> None:
        """Creates it, or replaces it."""
        body = {"metadata": {"name": name, "namespace": namespace}, "stringData": values}
        status, answer = self.server.api("POST", "/v2/secrets", body)
        if status == 409:
            status, answer = self.server.api("PUT", f"/v2/secrets/{name}", body)
        assert status in (200, 201), answer

    def await_status(self, status: int, sent: bytes) -> None:
        """Repeats a request on one connection, until a change has given it this status."""
        client = self.connect()
        with self.origin.serving():
            wait_until(
                lambda: client.ask(sent).status == status, f"{status} for {sent!r}", PATIENCE
            )

    def dial(
        self, listener: str = "router", source: str = "127.0.0.1", preamble: bytes = b""
    ) -> socket.socket:
        address = ("127.0.0.1", self.server.port(listener))
        connection = socket.create_connection(address, PATIENCE, (source, 0))
        connection.sendall(preamble)
        return connection

    def dial_tls(self, alpn: str, name: str | None = HOST, **where: Any) -> ssl.SSLSocket:
        """Any certificate is accepted: tests that care compare it byte for byte."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([alpn])
        connection = context.wrap_socket(self.dial("tls", **where), server_hostname=name)
        assert connection.selected_alpn_protocol() == alpn
        return connection

    def connect(self, protocol: str = "http1", **where: Any) -> Any:
        """A `Wire` or an `Http2`, which is closed when the test ends."""
        match protocol:
            case "http1":
                client: Wire | Http2 = Wire(self.dial(**where))
            case "http1.0":
                client = Http10(self.dial(**where))
            case "http1-tls":
                client = Wire(self.dial_tls("http/1.1", **where))
            case "h2c":
                client = Http2(self.dial(**where))
            case _:
                client = Http2(self.dial_tls("h2", **where))
        self._clients.append(client)
        return client

    def hang_up(self) -> None:
        while self._clients:
            self._clients.pop().close()
        self.origin.hang_up()

    def close(self) -> None:
        self.hang_up()
        try:
            self.server.stop()
        finally:
            self.origin.close()
