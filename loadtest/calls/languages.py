"""Each language's target, and how its plain servers start at their best settings for one core."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.harness.servers import ROOT

from .. import tools
from . import builds
from .apps import EXPRESS_APP, FASTAPI_APP, FLASK_APP, App
from .builds import PROGRAMS
from .cases import Case

BACKLOG = "4096"
PYTHON_ENV = {"PYTHONPATH": str(ROOT)}


@dataclass(frozen=True)
class PlainServer:
    name: str
    command: Callable[[Path, int], list[str]]
    """For a Unix socket and a number of workers."""
    env: Mapping[str, str] = field(default_factory=dict)
    workers: Callable[[Case], int] = lambda _: 1
    """The threads or processes that it needs in a case."""
    script: Path | None = None
    """With one, nginx speaks FastCGI to it."""


@dataclass(frozen=True)
class Language:
    title: str
    runtime: str
    limit: float
    """For Fissile's CPU a plain call, as a share of the peer's."""
    servers: tuple[PlainServer, ...]
    compiled: bool = False
    warm_up_seconds: int = 1
    app: App | None = None
    """With one, Fissile runs the peer's own application, and not a function."""

    @property
    def name(self) -> str:
        return self.app.name if self.app else self.runtime


def _granian(runtime: str, interface: str, socket: Path, threads: int) -> list[str]:
    return [
        *(sys.executable, "-m", "granian", "--interface", interface, "--uds", str(socket)),
        *("--http", "1", "--no-ws", "--backlog", BACKLOG, "--blocking-threads", str(threads)),
        *("--loop", "uvloop", "--log-level", "warning", f"loadtest.programs.{runtime}.server:app"),
    ]


def _uvicorn(socket: Path, _workers: int) -> list[str]:
    return [
        *(sys.executable, "-m", "uvicorn", "--uds", str(socket), "--backlog", BACKLOG),
        *("--loop", "uvloop", "--http", "httptools", "--ws", "none", "--lifespan", "off"),
        *("--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header"),
        *("--timeout-keep-alive", "3600", "loadtest.programs.fastapi.server:app"),
    ]


def _node(program: str, socket: Path, _workers: int) -> list[str]:
    return [tools.find("node"), str(PROGRAMS / program / "server.cjs"), str(socket)]


def _php_fpm(socket: Path, children: int) -> list[str]:
    config = tools.render(
        "php-fpm.conf", socket.parent, socket=socket, backlog=BACKLOG, children=children
    )
    settings = ["zend_extension=opcache", "opcache.validate_timestamps=0", "expose_php=0"]
    # Without it, a script that has just been checked out is compiled for each request.
    settings += ["opcache.file_update_protection=0", "max_execution_time=0"]
    flags = ["--nodaemonize", "--allow-to-run-as-root", "-n", "--fpm-config", str(config)]
    return [tools.find("php-fpm"), *flags, *(f"-d{setting}" for setting in settings)]


def _kestrel(socket: Path, _workers: int) -> list[str]:
    return [tools.find("dotnet-aspnetcore"), str(builds.kestrel()), str(socket)]


FLASK = PlainServer(
    "Granian",
    partial(_granian, "python", "wsgi"),
    PYTHON_ENV,
    # One thread is the cheapest, unless the view blocks.
    workers=lambda case: case.connections if case.waits else 1,
)
FASTAPI = (
    PlainServer("Granian", partial(_granian, "fastapi", "asginl"), PYTHON_ENV),
    PlainServer("uvicorn", _uvicorn, PYTHON_ENV),
)
NODE_HTTP = PlainServer("node:http", partial(_node, "nodejs"))
EXPRESS = PlainServer("node:http", partial(_node, "express"))
NET_HTTP = PlainServer("net/http", lambda socket, _: [str(builds.net_http()), str(socket)])
HYPER = PlainServer("hyper", lambda socket, _: [str(builds.hyper()), str(socket)])
PHP_FPM = PlainServer(
    "php-fpm",
    _php_fpm,
    # A kept connection holds its child, so with fewer children some clients are never answered.
    workers=lambda case: max(case.connections, 64),
    script=PROGRAMS / "php/server.php",
)
KESTREL = PlainServer("Kestrel", _kestrel, {"DOTNET_SYSTEM_NET_SOCKETS_INLINE_COMPLETIONS": "1"})

# A JIT compiles hot code only after some seconds on one core.
LANGUAGES = (
    Language("Python", "python", 0.25, (FLASK,)),
    Language("FastAPI", "fastapi", 0.7, FASTAPI),
    Language("Node.js", "nodejs", 0.5, (NODE_HTTP,), warm_up_seconds=2),
    Language("Go", "go", 0.5, (NET_HTTP,), compiled=True),
    Language("Rust", "rust", 0.7, (HYPER,), compiled=True),
    Language("PHP", "php", 0.7, (PHP_FPM,)),
    Language("C#", "csharp", 0.7, (KESTREL,), compiled=True, warm_up_seconds=6),
    Language("Flask", "python", 1, (FLASK,), app=FLASK_APP),
    Language("FastAPI", "fastapi", 1, FASTAPI, app=FASTAPI_APP),
    Language("Express", "nodejs", 1, (EXPRESS,), warm_up_seconds=2, app=EXPRESS_APP),
)
