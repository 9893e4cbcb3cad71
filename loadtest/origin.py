"""The origin: nginx as a container function, on the load generator's core."""

import os
import select
import shlex
import socket
from dataclasses import dataclass

from harness.servers import Server

from . import tools
from .procfs import MIB
from .scope import Scope

FUNCTION = "origin"
PREFIX = "/bench"
SMALL, UPLOAD, LARGE, HUGE = (f"{PREFIX}/{name}" for name in ("small", "upload", "large", "huge"))
SIZES = {SMALL: len("Hello, world!\n"), UPLOAD: len("Received\n"), LARGE: MIB, HUGE: 2048 * MIB}


@dataclass(frozen=True)
class Origin:
    server: Server
    address: str
    pid: int


def start(scope: Scope) -> Origin:
    """A `serve` with the function, and no route yet."""
    folder = scope.folder("origin")
    (folder / "large").write_bytes(os.urandom(SIZES[LARGE]))
    with (folder / "huge").open("wb") as sparse:
        sparse.truncate(SIZES[HUGE])
    tools.render("origin.conf", folder, folder=folder)
    script = tools.render("origin.sh", folder)
    command = shlex.join(["sh", str(script), tools.find("nginx"), str(folder)])

    server = scope.server("--router-threads", "1", prefix=tools.on_load_core())
    scale = ("--minscale", "1", "--maxscale", "1", "--fntimeout", "300")
    program = ("--command", command, "--mount", f"{folder}:{folder}")
    server.cli("fn", "run-container", "--name", FUNCTION, *program, *scale)
    (instance,) = server.api("GET", f"/v2/functions/{FUNCTION}/pods")[1]
    _check_that_it_reads(instance["address"])
    return Origin(server, instance["address"], instance["pid"])


def start_with_route(scope: Scope) -> Origin:
    origin = start(scope)
    match = ("--prefix", PREFIX, "--keepprefix", "--method", "GET", "--method", "POST")
    origin.server.cli("route", "create", "--name", "bench", "--function", FUNCTION, *match)
    return origin


def _check_that_it_reads(address: str) -> None:
    """An origin that answers early would let a proxy skip the upload."""
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=5) as client:
        client.sendall(f"POST {UPLOAD} HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n1".encode())
        early = select.select([client], [], [], 0.1)[0]
        client.sendall(b"2")
        if early or not client.recv(4096).startswith(b"HTTP/1.1 200"):
            raise tools.Failure("the origin does not wait for the whole of an upload")
