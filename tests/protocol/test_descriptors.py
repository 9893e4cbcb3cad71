"""A router that has no descriptor for a new connection says so, waits, and then serves it."""

import resource
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from tests.harness.servers import Router, wait_until
from tests.protocol.tools import tool
from tests.protocol.wire import PATIENCE, Wire, request

# A loop without a pause makes tens of thousands.
MOST_ATTEMPTS_A_SECOND = 200


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "failing_accept.so"
    tool("cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("failing_accept.c"))
    return library


@pytest.fixture
def router(site, shim, tmp_path):
    env = {
        "LD_PRELOAD": str(shim),
        "ACCEPT_FAILS_WHILE": str(tmp_path / "failing"),
        "ACCEPT_FAILURES": str(tmp_path / "failures"),
    }
    flags = ["--router-threads=1", "--drain-delay=0s", "--drain-timeout=1s"]
    router = Router(tmp_path, site.server, *flags, env=env)
    yield router
    site.hang_up()
    router.stop()
    assert "panicked" not in router.log()


@contextmanager
def process_exhausted(router):
    """Its standard streams fill the limit."""
    usual = resource.prlimit(router.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(router.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(router.pid, resource.RLIMIT_NOFILE, usual)


@contextmanager
def system_exhausted(router):
    (flag := router.folder / "failing").touch()
    try:
        yield
    finally:
        flag.unlink()


@pytest.mark.parametrize(
    "exhausted", [process_exhausted, system_exhausted], ids=["EMFILE", "ENFILE"]
)
def test_without_descriptors_it_logs_once_does_not_spin_and_then_serves(site, router, exhausted):
    def connect():
        return closing(Wire(socket.create_connection(("127.0.0.1", router.port()), PATIENCE)))

    def attempts():
        return (router.folder / "failures").stat().st_size

    def complaints():
        return [line for line in router.log()[logged:].splitlines() if "accept" in line.lower()]

    logged, began = len(router.log()), time.monotonic()
    with ExitStack() as clients:
        with exhausted(router):
            waiting = clients.enter_context(connect())
            waiting.send(request("GET /origin"))
            wait_until(lambda: attempts() >= 3, "further attempts to accept", PATIENCE)
            assert not waiting.is_readable(within=0.2)
            assert attempts() <= 10 + MOST_ATTEMPTS_A_SECOND * (time.monotonic() - began)
            lines = wait_until(complaints, "a line in the log", PATIENCE)
            assert len(lines) <= 2, lines
            assert "too many open files" in lines[0].lower()
        with site.origin.serving():
            assert waiting.response().body == b"ok"
            assert clients.enter_context(connect()).ask(request("GET /origin")).body == b"ok"
