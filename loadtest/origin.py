"""The origin: nginx or a WebSocket echo as a container function, on the load generator's core."""

import os
import select
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path

from tests.harness.servers import Server

from . import credentials, tls, tools
from .procfs import MIB
from .scenario import REQUESTS_A_SECOND, Scenario
from .scope import Scope

FUNCTION = "origin"
PREFIX = "/bench"
SMALL, UPLOAD, LARGE, HUGE, GRPC = (
    f"{PREFIX}/{name}" for name in ("small", "upload", "large", "huge", "grpc")
)
# All by the size of the body in KiB. The chunks are as `templates/origin.conf` makes them.
CHUNK_KIB = {16: 4, 256: 16}
SIZED = {kib: f"{PREFIX}/{kib}k" for kib in (4, 16, 64, 256)}
CHUNKED = {kib: f"{PREFIX}/chunked-{kib}k" for kib in CHUNK_KIB}
# Not compressed, 16 bytes long, and a string in the first field.
GRPC_MESSAGE = b"\0\0\0\0\x10\x0a\x0eHello, world!\n"
SIZES = {
    SMALL: len("Hello, world!\n"),
    UPLOAD: len("Received\n"),
    LARGE: MIB,
    HUGE: 2048 * MIB,
    GRPC: len(GRPC_MESSAGE),
    **{path: 1024 * kib for kib, path in (*SIZED.items(), *CHUNKED.items())},
}


@dataclass(frozen=True)
class Origin:
    server: Server
    address: str
    pid: int


def start(scope: Scope, scenario: Scenario = Scenario.PLAIN) -> Origin:
    """A `serve` with the function, and no route yet."""
    folder = scope.folder("origin")
    if scenario is Scenario.WEBSOCKET:
        command = [str(tools.build_go("websocket", folder)), "-echo"]
    else:
        command = _nginx(folder, scenario)

    server = scope.server("--router-threads", "1", prefix=tools.on_load_core())
    scale = ("--minscale", "1", "--maxscale", "1", "--fntimeout", "300")
    program = ["--command", shlex.join(command), "--mount", f"{folder}:{folder}"]
    if scenario is Scenario.H2C:
        program += ["--annotation", "fissile/protocol=h2c"]
    server.cli("fn", "run-container", "--name", FUNCTION, *program, *scale)
    (instance,) = server.api("GET", f"/v2/functions/{FUNCTION}/pods")[1]
    if scenario is Scenario.PLAIN:
        _check_that_it_reads(instance["address"])
    return Origin(server, instance["address"], instance["pid"])


def start_with_route(scope: Scope, scenario: Scenario) -> Origin:
    origin = start(scope, scenario)
    rules = ["--prefix", PREFIX, "--keepprefix", "--method", "GET", "--method", "POST"]
    if scenario is Scenario.JWT:
        key = f"jwt-key={credentials.KEY}"
        origin.server.cli("secret", "create", "--name", "bench", "--from-literal", key)
        rules += ["--jwt-secret", "bench"]
    elif scenario is Scenario.RATE_LIMIT:
        rules += ["--limit-rps", str(REQUESTS_A_SECOND)]
    origin.server.cli("route", "create", "--name", "bench", "--function", FUNCTION, *rules)
    return origin


def _nginx(folder: Path, scenario: Scenario) -> list[str]:
    """Writes its files, and returns its command."""
    for path in (LARGE, *SIZED.values(), *CHUNKED.values()):
        (folder / Path(path).name).write_bytes(os.urandom(SIZES[path]))
    (folder / "message").write_bytes(GRPC_MESSAGE)
    with (folder / "huge").open("wb") as sparse:
        sparse.truncate(SIZES[HUGE])
    bundle = tls.new_identity(folder).bundle
    protocol = {Scenario.H2C: "http2", Scenario.TLS_BACKEND: "ssl"}.get(scenario, "")
    listener = {"protocol": protocol, "bundle": bundle, "cipher": tls.CIPHER}
    tools.render("origin.conf", folder, folder=folder, **listener)
    script = tools.render("origin.sh", folder)
    return ["sh", str(script), tools.find("nginx"), str(folder)]


def _check_that_it_reads(address: str) -> None:
    """An origin that answers early would let a proxy skip the upload."""
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=5) as client:
        client.sendall(f"POST {UPLOAD} HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n1".encode())
        early = select.select([client], [], [], 0.1)[0]
        client.sendall(b"2")
        if early or not client.recv(4096).startswith(b"HTTP/1.1 200"):
            raise tools.Failure("the origin does not wait for the whole of an upload")
