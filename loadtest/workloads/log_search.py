"""Finding one request's lines in a large log."""

import random
import time
import uuid
from contextlib import closing

from tests.harness.servers import Server, wait_until

from .. import functions, procfs, tools
from ..client import Client
from ..plan import Plan
from ..procfs import MIB
from ..report import Report, Row
from ..scope import new_scope
from ..stats import percentile

LINE_BYTES = 200
LINES_A_CALL = 50
LINES_A_SECOND = 50_000
SEARCHES = 100
SCANS = 3
LOGS = "/v2/functions/logger/logs"


def log_search(plan: Plan) -> Report:
    """a search by request id, by level and by text in 1 GiB of one function's log"""
    calls = plan.log_size * MIB // (LINE_BYTES * LINES_A_CALL)
    with new_scope() as scope:
        # The bound is on the file, which is larger than the text in it.
        server = scope.server("--max-log-size", str(4 * plan.log_size))
        functions.add_environment(server, "python")
        code = tools.render("logger.py", scope.folder("logger"), width=LINE_BYTES - 1)
        ids = _fill(server, functions.deploy(server, "logger", code), calls)
        procfs.wait_for_quiet(server.pid, timeout=60)
        on_disk = sum(file.stat().st_size for file in server.data.glob("logs.db*")) / MIB
        dropped = int(server.metric("fissile_function_log_dropped_lines_total"))
        sought = [ids[0], ids[-1], *random.Random(plan.seed).choices(ids, k=SEARCHES - 2)]
        searches = {
            "A request's lines": [_search(server, f"requestId={id}") for id in sought],
            "An unknown request": [_search(server, f"requestId={n}") for n in range(SEARCHES)],
            "The last 20 lines": [_search(server, "count=20") for _ in range(SEARCHES)],
            "A level that no line has": [_search(server, "level=error") for _ in range(SCANS)],
            "Text that no line has": [_search(server, "filter=absent") for _ in range(SCANS)],
        }

    report = Report(
        f"A Python function prints {LINES_A_CALL} lines of {LINE_BYTES} bytes in each of {calls:,} "
        f"calls, at up to {LINES_A_SECOND:,} lines a second. Then the API is asked, each time on a "
        f"new connection, for the lines of {SEARCHES} of those calls: the first, the last and "
        "random ones. The file has just been written, so it may be in the page cache."
    )
    size: Row = {"MiB of text": plan.log_size, "Lines": calls * LINES_A_CALL}
    times = {name: [ms for ms, _ in results] for name, results in searches.items()}
    report.tables = [
        [size | {"Dropped": dropped, "MiB on disk": on_disk}],
        [
            {"Search": name, "p50 ms": percentile(each, 50), "Slowest ms": max(each)}
            for name, each in times.items()
        ],
    ]
    report.samples = times
    slowest = max(times["A request's lines"] + times["An unknown request"])
    report.at_most("The slowest search by request id", slowest, 100, " ms")
    found = [count for _, count in searches["A request's lines"]]
    report.none("searches that miss lines", sum(count != LINES_A_CALL for count in found))
    report.none("dropped lines", dropped)
    return report


def _fill(server: Server, path: str, calls: int) -> list[str]:
    """Gives the calls' request ids."""
    ids, began = [str(uuid.uuid4()) for _ in range(calls)], time.monotonic()
    with closing(Client(server.url)) as client:
        for number, id in enumerate(ids):
            time.sleep(max(began + number * LINES_A_CALL / LINES_A_SECOND - time.monotonic(), 0))
            headers = {"X-Fission-Request-Id": id}
            answer = client.request(f"{path}?lines={LINES_A_CALL}", headers=headers)
            if answer.status != 200:
                raise tools.Failure(f"the function that prints gave {answer}")
    wait_until(lambda: _search(server, f"requestId={ids[-1]}")[1], "the last call's lines")
    return ids


def _search(server: Server, query: str) -> tuple[float, int]:
    """Milliseconds, and the number of records."""
    limit = "" if "count=" in query else f"&count={2 * LINES_A_CALL}"
    began = time.monotonic()
    status, records = server.api("GET", f"{LOGS}?{query}{limit}")
    if status != 200:
        raise tools.Failure(f"the search for {query} gave {status} and {records}")
    return 1000 * (time.monotonic() - began), len(records)
