"""What idle connections and slow readers cost in memory. Each proxy is started afresh."""

import http.client
import resource
import select
import socket
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

from tests.harness.servers import fetch

from .. import origin, procfs
from ..peers import FISSILE, NGINX, Proxy
from ..plan import Plan
from ..procfs import MIB
from ..report import Report, Row
from ..scope import new_scope
from ..tools import Failure

CONNECTIONS = 10_000
READ_MIB_A_SECOND = 256
STALL_SECONDS = 1


def idle(plan: Plan) -> Report:
    """10,000 idle keep-alive connections: RSS growth for each"""
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < CONNECTIONS + 1000:
        raise Failure(f"raise the limit on open files (`ulimit -n`) to {CONNECTIONS + 1000}")
    report = Report(
        f"{CONNECTIONS:,} plaintext connections that have each made one request. Kernel memory is "
        "not counted, nor is the connection table that nginx allocates when it starts."
    )
    rows: list[Row] = []
    for name in plan.proxies(NGINX):
        with new_scope() as scope:
            proxy = plan.testbed.proxy(name, scope)
            before = _warm_rss(proxy)
            after, closed = _hold_connections(proxy)
        each = (after - before) / 1024 / CONNECTIONS
        rows.append({**_growth(name, before, after), "KiB each": each, "Closed early": closed})
        if name == FISSILE:
            report.at_most("RSS growth a connection", each, 4, " KiB")
            report.none("connections closed early", closed)
    report.tables.append(rows)
    return report


def slow(plan: Plan) -> Report:
    """2 GiB to a slow reader: peak RSS growth"""
    report = Report(
        f"One download of 2 GiB. The reader stalls for {STALL_SECONDS} s and then takes "
        f"{READ_MIB_A_SECOND} MiB/s. The peak is the kernel's high-water mark; pipes and socket "
        "buffers are kernel memory, and not counted."
    )
    rows: list[Row] = []
    for name in plan.proxies():
        with new_scope() as scope:
            proxy = plan.testbed.proxy(name, scope)
            before = _warm_rss(proxy)
            procfs.reset_peak_rss(proxy.pid)
            missing = origin.SIZES[origin.HUGE] - _read_slowly(proxy)
            peak = procfs.peak_rss(proxy.pid)
        growth = (peak - before) / MIB
        rows.append({**_growth(name, before, peak), "Growth MiB": growth, "Missing bytes": missing})
        if name == FISSILE:
            report.at_most("Peak RSS growth", growth, 8, " MiB")
            report.none("bytes missing", missing)
    report.tables.append(rows)
    return report


def _growth(name: str, before: int, after: int) -> Row:
    return {"Proxy": name, "RSS MiB before": before / MIB, "RSS MiB under load": after / MIB}


def _warm_rss(proxy: Proxy) -> int:
    for _ in range(20):
        fetch(proxy.url, origin.SMALL)
    return procfs.rss(proxy.pid)


def _hold_connections(proxy: Proxy) -> tuple[int, int]:
    """The RSS while they are all open, and how many the proxy had closed by then."""
    address = ("127.0.0.1", urlsplit(proxy.url).port or 0)
    hangups = select.poll()
    with ExitStack() as held:
        for _ in range(CONNECTIONS):
            client = held.enter_context(socket.create_connection(address, timeout=10))
            client.sendall(f"GET {origin.SMALL} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            with http.client.HTTPResponse(client) as response:
                response.begin()
                body = response.read()
            if response.status != 200:
                raise Failure(f"{proxy.url} gave {response.status} and {body!r}")
            hangups.register(client, select.POLLIN)
        time.sleep(1)
        return procfs.rss(proxy.pid), len(hangups.poll(0))


def _read_slowly(proxy: Proxy) -> int:
    with closing(http.client.HTTPConnection(urlsplit(proxy.url).netloc, timeout=30)) as client:
        client.request("GET", origin.HUGE)
        response = client.getresponse()
        if response.status != 200:
            raise Failure(f"{proxy.url} gave {response.status}")
        time.sleep(STALL_SECONDS)
        buffer, received, started = bytearray(MIB), 0, time.monotonic()
        while count := response.readinto(buffer):
            received += count
            time.sleep(max(started + received / MIB / READ_MIB_A_SECOND - time.monotonic(), 0))
        return received
