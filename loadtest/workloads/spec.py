"""`spec apply` of a large folder, and of the same folder again."""

import os
import random
import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.servers import Server, binary

from .. import fleet, procfs
from ..plan import Plan
from ..report import Report, Row
from ..scope import new_scope
from ..tools import Failure

MODEL = "model-function"
COLLECTIONS = ("packages", "functions", "triggers/http")
SAMPLED_ROUTES = 10
UNCHANGED = "Everything up to date."


@dataclass(frozen=True)
class Apply:
    seconds: float
    cpu_seconds: float
    output: str


def spec(plan: Plan) -> Report:
    """`spec apply` of 1,000 and 10,000 functions with routes, and a second one"""
    few, many = max(plan.functions // 10, 1), plan.functions
    report = Report(
        "Each function has a Python file, an ArchiveUploadSpec, a package and a route, as `--spec` "
        "writes them. Each size has a new `serve`. An apply is timed once, from the command's "
        "start to its exit, and the second starts when the server is quiet. CPU is the command's "
        f"own. Then the objects are counted, and up to {SAMPLED_ROUTES} routes are called."
    )
    rows: list[Row] = []
    seconds, rewritten, wrong = [], 0, 0
    for count in (few, many):
        with new_scope() as scope:
            server, project = scope.server(), scope.folder("project")
            names = _write_project(server, project, count)
            first = _apply(server, project)
            fleet.wait_for_rest(server, "python", count)
            versions = _versions(server, names)
            second = _apply(server, project)
            rewritten += len(_versions(server, names) - versions)
            sample = random.Random(plan.seed).sample(names, min(SAMPLED_ROUTES, count))
            wrong += sum(server.get(f"/{name}")[2] != name.encode() for name in sample)
        if UNCHANGED not in second.output:
            raise Failure(f"the second apply of {count} functions said: {second.output[:500]}")
        seconds.append((first.seconds, second.seconds))
        row: Row = {"Functions": count, "First s": first.seconds, "Second s": second.seconds}
        rows.append(row | {"First CPU s": first.cpu_seconds, "Second CPU s": second.cpu_seconds})
    report.tables.append(rows)
    for which, limit, small, large in zip(("First", "Second"), (10, 2), *seconds, strict=True):
        report.at_most(f"{which} apply of {few:,}", small, limit, " s")
        report.at_most(f"{which} apply of {many:,} ÷ {few:,}", large / small, 12)
    report.none("objects changed by a second apply", rewritten)
    report.none("routes with a wrong answer", wrong)
    return report


def _run(server: Server, project: Path, *words: str) -> str:
    env = os.environ | server.client_env
    done = subprocess.run(
        [binary().resolve(), *words], cwd=project, env=env, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise Failure(f"fissile {' '.join(words)}: {done.stderr[:2000]}")
    return done.stdout


def _write_project(server: Server, project: Path, count: int) -> list[str]:
    """The CLI writes one function's files, and the others are copies under their own names."""
    (project / "code").mkdir()
    (project / f"code/{MODEL}.py").write_text(f"def main():\n    return {MODEL!r}\n")
    for command in (
        "spec init",
        "env create --spec --name python --image python",
        f"fn create --spec --name {MODEL} --env python --code code/{MODEL}.py",
        f"route create --spec --name {MODEL} --function {MODEL} --url /{MODEL}",
    ):
        _run(server, project, *command.split())
    names = [f"hello-{number}" for number in range(count)]
    for model in list(project.glob(f"*/*{MODEL}*")):
        text = model.read_text()
        model.unlink()
        for name in names:
            model.with_name(model.name.replace(MODEL, name)).write_text(text.replace(MODEL, name))
    # Writing these files back would otherwise hold up the server's own syncs.
    os.sync()
    return names


def _apply(server: Server, project: Path) -> Apply:
    procfs.wait_for_quiet(server.pid, timeout=60)
    cpu, began = _cpu_of_children(), time.monotonic()
    output = _run(server, project, "spec", "apply")
    return Apply(time.monotonic() - began, _cpu_of_children() - cpu, output)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _versions(server: Server, names: list[str]) -> set[tuple[str, int]]:
    """Each object's uid and generation, which a change of its status leaves alone."""
    versions = set()
    for collection in COLLECTIONS:
        found = [each["metadata"] for each in server.api("GET", f"/v2/{collection}")[1]]
        if len(found) != len(names):
            raise Failure(f"there are {len(found)} {collection}, and not {len(names)}")
        versions |= {(metadata["uid"], metadata["generation"]) for metadata in found}
    return versions
