"""The chart's routers as the cluster's ingress: a request's cost, and that of many Ingresses."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from tests.harness.clients import wait_until
from tests.harness.kubernetes import Kubernetes, Object, is_ready
from tests.harness.release import Release, RouterPod, Tenant, runtime_image

from .. import estate, procfs, rounds, stats, tls, tools
from ..client import Client
from ..estate import Estate
from ..generators import wrk
from ..plan import Plan
from ..report import Report, Row
from ..scope import new_scope
from ..tools import Failure

PODS = 3
BODY = "Hello, world!\n"
ORIGIN = f"""
const server = require("http").createServer((_, response) => response.end({BODY!r}));
server.keepAliveTimeout = 60000;
server.listen({estate.PORT});
process.on("SIGTERM", () => process.exit());
"""
PATH = "/api/v1/hello"
FUNCTION, INGRESS = "function route", "Ingress route"
CHANGES_OF_A_KIND = 40
ROUTES = "fissile_router_routes"


def ingress(plan: Plan) -> Report:
    """an Ingress route's CPU beside a function route's, in that cluster"""
    with _install() as (tenant, pods):
        release, router = tenant.release, tenant.release.routers[0]
        hosts = {
            name: f"{name[0].lower()}.{tenant.namespace}.example.com"
            for name in (FUNCTION, INGRESS)
        }
        match = ("--host", hosts[FUNCTION], "--prefix", "/api", "--keepprefix")
        tenant.cli("route", "create", "--name", "origin", "--function", "origin", *match)
        tenant.objects.create("services", estate.service("web"))
        tenant.objects.create("endpointslices", estate.endpoint_slice("web", pods))
        tenant.objects.create("ingresses", estate.ingress("web", hosts[INGRESS], "web", ["/api"]))
        for host in hosts.values():
            wait_until(partial(_serves, router, host), f"a route for {host}", 30)

        pid, (proxy_core, load_core) = release.process(router.pod), tools.cores()
        contenders = {
            name: rounds.Contender(pid, partial(wrk, router.url + PATH, headers={"Host": host}))
            for name, host in hosts.items()
        }
        with (
            procfs.pinned([pid], proxy_core),
            procfs.pinned([release.process(pod) for pod in pods], load_core),
        ):
            procfs.wait_for_quiet_machine()
            results = rounds.play(plan, contenders)

    method = (
        "GET of 14 bytes, 64 connections, to one of the chart's routers, whose threads are held to "
        f"one core. The origin is a container function of {PODS} Node.js pods, which share the "
        "other core with wrk. A trigger and an Ingress, each with a host and a prefix, lead to "
        "those same pods. Kubernetes' own daemons run on both cores."
    )
    report = rounds.summarize(method, results, FUNCTION)
    ratio = stats.paired_ratio(results[INGRESS].cpu_us, results[FUNCTION].cpu_us)
    report.at_most(f"CPU of an {INGRESS} ÷ a {FUNCTION}'s", ratio, 1.0)
    return report


def ingresses(plan: Plan) -> Report:
    """5,000 Ingresses in that cluster: RSS, and the time until a change is live"""
    with _install() as (tenant, pods), new_scope() as scope:
        release, identity = tenant.release, tls.new_identity(scope.root)
        with closing(Estate(tenant, plan.ingresses, pods, identity)) as sites:
            memory = [_memory("Before", release)]
            routes = release.routers[0].metric(ROUTES) + sites.size * sites.PATHS_AN_INGRESS
            sites.create()
            wait_until(
                lambda: all(router.metric(ROUTES) >= routes for router in release.routers),
                f"{routes:.0f} routes",
            )
            procfs.wait_for_quiet_machine(timeout=60)
            memory.append(_memory("Created one by one", release))
            delays = _changes(release, sites)
            memory.append(_memory("After the changes", release))
            unserved = sum(_call_all(router, sites) for router in release.routers)
            memory.append(_memory("Every host called", release))
            for router in release.routers:
                router.scrape()
            memory.append(_memory("Then scraped", release))
            memory.append(_replace_a_router(release))
            unserved += _call_all(release.routers[0], sites)

    report = Report(
        f"{sites.size:,} Ingresses in {estate.NAMESPACES} namespaces, each with a host of its own "
        f"and two paths, lead to {sites.services:,} Services, each with an EndpointSlice of {PODS} "
        f"pods. One in {estate.UNUSUAL} has a TLS Secret of its own, and another has regular "
        f"expressions and a rewrite. RSS is the largest of the chart's {len(release.routers)} "
        "routers, unpinned, and a peak is since the row before. Changes are made singly on a quiet "
        "machine, and timed to a router's first answer that shows them; the routers take turns."
    )
    everything = [delay for each in delays.values() for delay in each]
    report.tables += [memory, [_times(*row) for row in (delays | {"All": everything}).items()]]
    report.samples = {f"{kind} ms": [d.from_answer for d in each] for kind, each in delays.items()}
    report.none("hosts without an answer", unserved)
    largest = max(float(row["RSS MiB"]) for row in memory[1:])
    report.at_most(f"RSS with {sites.size:,} Ingresses, the largest row", largest, 80, " MiB")
    for percent in (50, 99):
        delay = stats.percentile([each.from_answer for each in everything], percent)
        report.at_most(f"A change is live after the API's answer, p{percent}", delay, 50, " ms")
    return report


@contextmanager
def _install() -> Iterator[tuple[Tenant, list[Object]]]:
    """A tenant with the container function `origin`, and that function's pods."""
    with closing(Kubernetes()) as kubernetes:
        release = Release(kubernetes)
        release.need_network()
        if not kubernetes.objects().find("ingressclasses", estate.CLASS):
            raise Failure(f"there is no IngressClass {estate.CLASS}: set ingress.enabled")
        with closing(Tenant(release)) as tenant:
            program = ("--image", runtime_image("nodejs"), "--port", str(estate.PORT))
            command = ("--command", shlex.join(["node", "-e", ORIGIN]))
            scale = ("--minscale", str(PODS), "--maxscale", str(PODS))
            tenant.cli("fn", "run-container", "--name", "origin", *program, *command, *scale)

            def ready() -> list[Object] | None:
                pods = list(filter(is_ready, tenant.objects.select("pods")))
                return pods if len(pods) == PODS else None

            yield tenant, wait_until(ready, f"the origin's {PODS} pods")


def _serves(router: RouterPod, host: str) -> bool:
    # wrk does not look at bodies, and takes a redirect for success.
    status, _, body = router.get(PATH, headers={"Host": host}, timeout=10)
    return (status, body) == (200, BODY.encode())


def _call_all(router: RouterPod, sites: Estate) -> int:
    """How many hosts did not give the origin's answer. It stops at the tenth."""
    failed = 0
    with closing(Client(router.url, timeout=5)) as client:
        for number in range(sites.size):
            answer = client.request(PATH, headers={"Host": sites.host(number)})
            failed += (answer.status, answer.body) != (200, BODY.encode())
            if failed == 10:
                break
    return failed


def _memory(when: str, release: Release, routers: list[RouterPod] | None = None) -> Row:
    pids = [release.process(router.pod) for router in routers or release.routers]
    row: Row = {
        "Router": when,
        "RSS MiB": max(map(procfs.rss, pids)) / procfs.MIB,
        "Peak MiB": max(map(procfs.peak_rss, pids)) / procfs.MIB,
    }
    for pid in pids:
        procfs.reset_peak_rss(pid)
    return row


def _replace_a_router(release: Release) -> Row:
    """A router that starts has the Ingresses as one list, and not as changes."""
    router = release.routers[0]
    router.stop(timeout=30)
    router.start()
    procfs.wait_for_quiet_machine()
    return _memory("A new pod, once ready", release, [router])


@dataclass(frozen=True)
class _Delay:
    """In milliseconds. The watch may be ahead of the answer, so the call's start is the bound."""

    from_call: float
    from_answer: float


def _changes(release: Release, sites: Estate) -> dict[str, list[_Delay]]:
    delays: dict[str, list[_Delay]] = {}
    for turn in range(CHANGES_OF_A_KIND):
        router = release.routers[turn % len(release.routers)]
        first, second = sites.size + 2 * turn, sites.size + 2 * turn + 1
        for kind, change, number, statuses in (
            ("Created", partial(sites.add, first), first, (404, 200)),
            ("Given another host", partial(sites.move, first, second), second, (404, 200)),
            ("Deleted", partial(sites.remove, first), second, (200, 404)),
        ):
            delay = _until_live(router, change, sites.host(number), *statuses)
            delays.setdefault(kind, []).append(delay)
    return delays


def _until_live(
    router: RouterPod, change: Callable[[], None], host: str, before: int, after: int
) -> _Delay:
    procfs.wait_for_quiet_machine(timeout=0.4)
    with closing(Client(router.url, timeout=10)) as client:
        ask = partial(client.request, PATH, headers={"Host": host})
        if (answer := ask()).status != before:
            raise Failure(f"before its change, {host} gave {answer}")
        called = time.monotonic()
        change()
        answered = time.monotonic()
        while (answer := ask()).status != after:
            if answer.status != before or answer.ended - answered > 10:
                raise Failure(f"on its way from {before} to {after}, {host} gave {answer}")
            # Polling without a pause would take the core on which the table is built.
            time.sleep(0.001)
    return _Delay(1000 * (answer.ended - called), 1000 * (answer.ended - answered))


def _times(kind: str, delays: list[_Delay]) -> Row:
    row: Row = {"Ingress": kind, "Changes": len(delays)}
    for start, times in (
        ("answer", [delay.from_answer for delay in delays]),
        ("call", [delay.from_call for delay in delays]),
    ):
        row |= {f"From the {start}, p{p} ms": stats.percentile(times, p) for p in (50, 99)}
    return row
