"""What functions cost while nobody calls them."""

import re
import time
from statistics import mean

from .. import fleet, functions, procfs
from ..plan import Plan
from ..report import Report, Row
from ..scope import new_scope
from ..tools import Failure

INSTANCES = 20
CALLS = 20
FUNCTIONS = 1000
WATCH_SECONDS = 10


def footprint(_plan: Plan) -> Report:
    """the memory of an idle Python instance, with 20 running"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        paths = fleet.deploy(server, INSTANCES)
        fleet.wait_for_rest(server, "python", INSTANCES)
        failed = sum(server.get(path)[0] != 200 for path in paths for _ in range(CALLS))
        procfs.wait_for_quiet(server.pid, timeout=10)
        instances = fleet.loaded(server, "python")
        if len(instances) != INSTANCES:
            raise Failure(f"{INSTANCES} functions have {len(instances)} instances")
        # An instance is an init and a server.
        sizes = [sum(_mib(pid, "Pss") for pid in procfs.family(init)) for init in instances]
        others = set(procfs.family(server.pid)) - {server.pid, *procfs.family(*instances)}
        row: Row = {
            "Mean PSS MiB": mean(sizes),
            "Largest PSS MiB": max(sizes),
            "Mean RSS MiB": mean(_mib(procfs.family(pid)[-1], "Rss") for pid in instances),
            "Other processes": len(others),
            "Their PSS MiB, together": sum(_mib(pid, "Pss") for pid in others),
        }
    report = Report(
        f"{INSTANCES} hello-world functions have one instance each, which has answered {CALLS} "
        "requests. The other processes, the pool and the parent that instances are forked from, "
        "carry a share of the common pages.",
        [[row]],
    )
    report.samples["PSS MiB"] = sizes
    report.at_most("PSS of an idle Python instance, mean", mean(sizes), 6, " MiB")
    report.none("failed requests", failed)
    return report


def dormant(_plan: Plan) -> Report:
    """1,000 deployed, idle functions: processes, RSS and CPU"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        fleet.wait_for_rest(server, "python", 0)
        empty_children, empty_rss = len(procfs.family(server.pid)) - 1, _mib(server.pid, "Rss")
        paths = fleet.deploy(server, FUNCTIONS)
        fleet.wait_for_rest(server, "python", FUNCTIONS)
        before = procfs.cpu_times(server.pid)
        time.sleep(WATCH_SECONDS)
        spent = procfs.cpu_spent(before, procfs.cpu_times(server.pid))
        children, rss = len(procfs.family(server.pid)) - 1, _mib(server.pid, "Rss")
        processes = max(children - empty_children, len(fleet.loaded(server, "python")))
        failed = sum(server.get(path)[0] != 200 for path in (paths[0], paths[-1]))
    percent = 100 * sum(spent.values()) / (WATCH_SECONDS * 1e9)
    report = Report(
        f"{FUNCTIONS:,} Python functions, each with a package and a route, are created and then "
        f"left alone for {WATCH_SECONDS} s. RSS is that of `serve` itself. CPU is a share of one "
        "core, and includes the default pool. Afterwards the first and the last are called."
    )
    rows: list[Row] = [
        {"Functions": 0, "Child processes": empty_children, "RSS MiB": empty_rss},
        {"Functions": FUNCTIONS, "Child processes": children, "RSS MiB": rss, "CPU %": percent},
    ]
    report.tables.append(rows)
    report.none("processes for the functions", processes)
    report.at_most("RSS of `serve`", rss, 60, " MiB")
    report.at_most("CPU", percent, 1, "%")
    report.none("failed requests", failed)
    return report


def _mib(pid: int, field: str) -> float:
    """Of this process alone, without its descendants."""
    text = (procfs.PROC / str(pid) / "smaps_rollup").read_text()
    if not (found := re.search(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE)):
        raise Failure(f"process {pid} reports no {field}")
    return int(found[1]) / 1024
