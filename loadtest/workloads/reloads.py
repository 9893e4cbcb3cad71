"""Reloads under load, beside nginx's, and a stop and start with a WebSocket open."""

import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlsplit

from tests.harness.ports import HOST, accepts, free_ports
from tests.harness.servers import Server, wait_until

from .. import functions, nginx, procfs, tls
from ..client import Client
from ..plan import Plan
from ..reloading.builds import Program, another_build
from ..reloading.posts import KEPT, KINDS, NEW
from ..reloading.run import Outcome, changing_builds, reload_under_load
from ..reloading.site import Site
from ..reloading.streams import WebSocket
from ..report import Report, Row
from ..scenario import Scenario
from ..scope import Scope, new_scope
from ..stats import percentile
from ..tools import Failure

# An event stream needs a proxy that does not buffer.
NGINX = "nginx-debian-unbuffered-64k"
RESTARTS = 5


def reload(plan: Plan) -> Report:
    """20 reloads under every kind of traffic, beside nginx's; then SIGTERM and a start"""
    with new_scope() as scope:
        program = Program(scope.folder("program"))
        other = plan.before or another_build(scope.folder("build"))
        server = scope.server("--router-addr", f"{HOST}:{free_ports(1)[0]}", program=program.path)
        functions.add_environment(server, "python")
        site = Site(server, scope.folder("site"))
        with new_scope() as front:
            theirs = reload_under_load(site, *_nginx_before(server, front), plan.reloads)
        reloader = changing_builds(server, program, other)
        ours = reload_under_load(site, server.url, reloader, plan.reloads)
        # The site's functions have a mount, which makes their cold starts unusually slow.
        server.cli("timer", "delete", "--name", "tick")
        functions.deploy(server, "hello", functions.HELLO["python"])
        readies, restarts = zip(*(_restart(server) for _ in range(RESTARTS)), strict=True)

    report = Report(
        f"{plan.reloads} reloads by `fissile upgrade`, of which every second is to another build: "
        f"{plan.before.name if plan.before else 'the same code in another file'}. Four clients "
        "post to a Python function. They never retry, nor look whether a kept connection has been "
        "closed. A timer ticks each second. A download of "
        "32 MiB, an event stream and a WebSocket span each reload, and one more stream and socket "
        "span them all. nginx is reloaded by SIGHUP in front of the same server, which is then "
        f"left alone. Afterwards, {RESTARTS} times, `serve` gets SIGTERM with an idle WebSocket "
        "open and is started at once. The first answer includes a Python function's cold start."
    )
    outcomes = {"Fissile": ours, "nginx": theirs}
    failures: list[Row] = [
        {"Reloaded": name, "Failure": text, "Count": count}
        for name, outcome in outcomes.items()
        for text, count in Counter(outcome.failures()).most_common(5)
    ]
    report.tables = [
        [{"Reloaded": name, **_load(outcome)} for name, outcome in outcomes.items()],
        [{"Reloaded": name, **outcome.faults} for name, outcome in outcomes.items()],
        failures,
        [
            {"From SIGTERM to": name, "p50 ms": percentile(times, 50), "Slowest ms": max(times)}
            for name, times in (("A ready server", readies), ("A function's answer", restarts))
        ],
    ]
    report.samples = {"reload s": ours.reload_seconds, "restart ms": restarts}
    for fault, count in ours.faults.items():
        report.check(f"0 {fault}", str(count), count == 0)
    report.at_most("Serving again after SIGTERM", max(restarts), 1000, " ms")
    return report


def _load(outcome: Outcome) -> Row:
    sent = Counter(post.kind.name for post in outcome.posts)
    quick = [post.answer.ms for post in outcome.posts if post.kind in (NEW, KEPT)]
    return {
        **{kind.name: sent[kind.name] for kind in KINDS},
        "Streams": outcome.streams,
        "Ticks": outcome.ticks,
        "POST p99 ms": percentile(quick, 99),
        "Slowest POST ms": max(quick),
        "Reload p50 s": percentile(outcome.reload_seconds, 50),
    }


def _nginx_before(server: Server, scope: Scope) -> tuple[str, Callable[[], None]]:
    """Its URL, and what reloads it."""
    folder = scope.folder("nginx")
    identity, (port, tls_port) = tls.new_identity(folder), free_ports(2)
    values = {"port": port, "tls_port": tls_port, "origin": urlsplit(server.url).netloc}
    values |= {"prefix": "/", "certificate": identity.certificate, "key": identity.key}
    command = nginx.command(NGINX, folder, values | nginx.settings(NGINX, Scenario.WEBSOCKET))
    master = scope.spawn(command, folder / "log", {})
    wait_until(lambda: accepts(port), "nginx to listen")

    def serving_workers() -> set[int]:
        workers = procfs.family(master.pid)[1:]
        return {pid for pid in workers if procfs.title(pid) == "nginx: worker process"}

    def reload() -> None:
        old = serving_workers()
        master.send_signal(signal.SIGHUP)
        wait_until(lambda: (now := serving_workers()) and now.isdisjoint(old), "a new worker")

    return f"http://{HOST}:{port}", reload


def _restart(server: Server) -> tuple[float, float]:
    """Milliseconds until the new server is ready, and until a function has answered."""
    with closing(WebSocket(server.url)) as socket, closing(Client(server.url)) as client:
        socket.check()
        began = time.monotonic()
        server.restart()
        if (answer := client.request("/hello")).status != 200:
            raise Failure(f"the first call after a restart gave {answer}")
        return 1000 * (answer.started - began), 1000 * (answer.ended - began)
