"""The command line: runs the workloads and prints their reports."""

import argparse
import http.client
import json
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from tests.harness.servers import ROOT, binary

from . import nginx, tools
from .calls.cases import CASES, PLAIN
from .calls.lineup import SETTINGS
from .peers import FISSILE, NGINX, RIVALS
from .plan import Plan
from .report import Report, Row, Target, table, verdict
from .scope import new_scope
from .workloads import CALLS, ROUTER_COSTS, USUAL, WORKLOADS

DESCRIPTION = """\
Measures Fissile beside other proxies, on loopback, and prints Markdown.

A proxy has one thread and one core; the load generator and the origin (nginx, run as a
container function) share another. After a warm-up, every proxy runs once in each round, in a
shuffled order. Figures are medians over rounds, and ratios are medians of each round's ratio.
CPU is user and system time of all the proxy's processes and threads.

nginx runs as the system's build and as conda-forge's, each with several buffer settings. After
three rounds the three cheapest go on, and Fissile is judged against the cheapest of those.

The `call-` workloads put the function on the proxy's core too, and count the CPU of both. Their
lines have two figures in a cell: with default settings / with `--rpp 64`. With `--quick`, one round
chooses the peer for all cases, and a server is warmed up only once.

Use a quiet machine. The default workloads take about an hour."""

EPILOG = """\
FISSILE_BIN names the binary; the default is target/release/fissile.
The exit status is 1 if a workload could not be measured, as when a request of a round fails.
A missed target is only reported, and so are the failed requests of a `call-` workload."""

BOTH_SETTINGS = " / ".join(SETTINGS)
PEERS = f"{', '.join(RIVALS)}, or one variant of nginx such as {nginx.USUAL}"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1")
    return int(text)


def _peers(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    for name in names:
        if name not in (FISSILE, *RIVALS) and not nginx.is_variant(name):
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {PEERS}")
    return names


def _cases(text: str) -> list[str]:
    names = list(CASES) if text == "all" else text.split(",")
    for name in names:
        if name not in CASES:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(CASES)}")
    return [name for name in CASES if name in names]


def _program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file")
    return Path(text).resolve()


def _workload(name: str) -> str:
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(WORKLOADS)}")
    return name


def _arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:14}{run.__doc__}" for name, run in WORKLOADS.items())
    cases = "\n".join(f"  {name:14}{case.description}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        prog="python -m loadtest",
        description=DESCRIPTION,
        epilog=f"workloads:\n{listing}\n\ncases:\n{cases}\n\n{EPILOG}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=_workload,
        metavar="WORKLOAD",
        help="default: all that need no cluster",
    )
    add(
        "--quick",
        action="store_true",
        help="for tuning: compare with nginx alone, and print one line a workload or case "
        "(default workloads: `get` to `rate-limit`)",
    )
    add(
        "--cases",
        type=_cases,
        default=[PLAIN],
        metavar="A,B",
        help=f"of the `call-` workloads, or `all` (default: {PLAIN})",
    )
    add(
        "--before",
        type=_program,
        metavar="FILE",
        help="another fissile, to run beside the first, or in `reload` to change to",
    )
    add("--rounds", type=_positive, metavar="N", help="of a comparison (default: 15; quick: 5)")
    add("--seconds", type=_positive, default=1, metavar="N", help="a proxy a round (default: 1)")
    add(
        "--peers",
        type=_peers,
        metavar="A,B",
        help=f"whom to compare with, in place of each workload's own choice: {PEERS}. "
        "Only nginx takes part where the back end or the route is not the plain one",
    )
    add("--ingresses", type=_positive, default=5000, metavar="N", help="how many (default: 5000)")
    add(
        "--messages",
        type=_positive,
        default=1_000_000,
        metavar="N",
        help="in a backlog; a rate is taken over a tenth (default: 1000000)",
    )
    add(
        "--functions",
        type=_positive,
        default=10_000,
        metavar="N",
        help="scraped, applied, or at the larger scale (default: 10000)",
    )
    add("--kills", type=_positive, default=200, metavar="N", help="in `crashes` (default: 200)")
    add("--reloads", type=_positive, default=20, metavar="N", help="in `reload` (default: 20)")
    add(
        "--log-size",
        type=_positive,
        default=1024,
        metavar="MIB",
        help="of the text that `log-search` searches (default: 1024)",
    )
    add("--seed", type=int, default=1, metavar="N", help="of all random choices (default: 1)")
    add("--json", type=Path, metavar="FILE", help="also write the reports and every sample here")
    arguments = parser.parse_args()
    arguments.rounds = arguments.rounds or (5 if arguments.quick else 15)
    arguments.workloads = arguments.workloads or list(ROUTER_COSTS if arguments.quick else USUAL)
    if arguments.quick and arguments.peers is None:
        arguments.peers = [NGINX]
    return arguments


def _attempt(name: str, plan: Plan) -> Report | None:
    started = time.monotonic()
    try:
        report = WORKLOADS[name](plan)
    except (RuntimeError, OSError, http.client.HTTPException, subprocess.SubprocessError) as error:
        print(f"{name} could not be measured: {error}", file=sys.stderr)
        return None
    if plan.quick and name in CALLS:
        print(f"\n## {name} ({BOTH_SETTINGS})\n\n{table(report.summary)}", flush=True)
    elif not (plan.quick and report.summary):
        print(f"\n## {name}\n\n{report.markdown()}", flush=True)
    print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    return report


def _run(arguments: argparse.Namespace) -> int:
    if not binary().is_file():
        raise tools.Failure(f"{binary()} is missing: `make loadtest` builds it")
    settings = {name: getattr(arguments, name) for name in ("rounds", "seconds", "seed")}
    facts = {**tools.machine(), **settings}
    if not arguments.quick:
        items: list[Row] = [{"Item": item, "Value": value} for item, value in facts.items()]
        print(f"# Load test\n\n{table(items)}", flush=True)

    reports: dict[str, Report | None] = {}
    with new_scope() as scope:
        sizes = ("ingresses", "messages", "functions", "kills", "reloads", "log_size")
        options = {name: getattr(arguments, name) for name in (*sizes, "quick", "cases", "before")}
        plan = Plan(**settings, **options, chosen_peers=arguments.peers, scope=scope)
        for name in dict.fromkeys(arguments.workloads):
            reports[name] = _attempt(name, plan)
            if arguments.json:
                _save(arguments.json, facts, reports)
    if len(reports) > 1 and not arguments.quick:
        print(f"\n## All targets\n\n{table(_verdicts(reports))}")
    if not arguments.quick and (summaries := _summaries(reports, calls=True)):
        print(f"\n## A call, the whole path ({BOTH_SETTINGS})\n\n{table(summaries)}")
    if summaries := _summaries(reports, calls=False):
        print(f"\n## CPU a request beside nginx\n\n{table(summaries)}")
    return int(None in reports.values())


def _summaries(reports: dict[str, Report | None], calls: bool) -> list[Row]:
    """The lines of the `call-` workloads, or else those of the others."""
    rows: list[Row] = []
    for name, report in reports.items():
        if (name in CALLS) != calls:
            continue
        if report:
            rows += [{"Workload": name, **line} for line in report.summary]
        elif name in CALLS or name in ROUTER_COSTS:
            rows.append({"Workload": name, "Met": "FAILED"})
    return rows


def _verdicts(reports: dict[str, Report | None]) -> list[Row]:
    unmeasured = [Target("It can be measured", "-", met=False)]
    return [
        {"Workload": name, **verdict(target)}
        for name, report in reports.items()
        for target in (report.targets if report else unmeasured)
    ]


def _save(path: Path, facts: Row, reports: dict[str, Report | None]) -> None:
    workloads = {name: report and asdict(report) for name, report in reports.items()}
    text = json.dumps({"setting": facts, "workloads": workloads})
    # JSON has no NaN.
    path.write_text(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=1) + "\n")


def main() -> int:
    arguments = _arguments()
    os.environ["FISSILE_BIN"] = os.environ.get("FISSILE_BIN") or str(
        ROOT / "target/release/fissile"
    )
    os.environ.pop("FISSION_DEFAULT_NAMESPACE", None)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # These unwind as Ctrl-C does, which ends every process that was started.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return _run(arguments)
    except (tools.Failure, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
