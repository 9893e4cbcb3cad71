"""The programs that are driven, the files they are given, and the machine they run on."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template

from tests.harness.servers import ROOT, binary

from .report import Row

HERE = Path(__file__).resolve().parent
VERSION_FLAGS = {
    "nginx": "-v",
    "nginx-conda": "-v",
    "haproxy": "-v",
    "traefik": "version",
    "go": "version",
    "wrk": "-v",
    "h2load": "--version",
    "openssl": "version",
    "python3": "--version",
    "node": "--version",
    "nats-server": "-v",
    "java": "-version",
}


class Failure(RuntimeError):
    """A measurement cannot be taken."""


def _locate(name: str) -> str | None:
    folders = [str(ROOT / ".tools/bin"), os.environ.get("PATH", os.defpath), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def find(name: str) -> str:
    if not (path := _locate(name)):
        raise Failure(
            f"{name} is not in .tools/bin, PATH or /usr/sbin: `make loadtest` installs it"
        )
    return path


def run(
    command: Sequence[str | Path], timeout: float = 60, env: Mapping[str, str] | None = None
) -> str:
    """What a program that must succeed prints, on both streams."""
    done = subprocess.run(
        command,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
    return done.stdout


def build_go(name: str, folder: Path) -> Path:
    """Compiles the program in the folder `name` beside this file into `folder`."""
    built = folder / name
    run([find("go"), "build", "-C", HERE / name, "-buildvcs=false", "-o", built], timeout=600)
    return built


@contextmanager
def using_binary(program: Path) -> Iterator[None]:
    """Servers that are started meanwhile, and the CLI, are this `fissile`."""
    usual = binary()
    os.environ["FISSILE_BIN"] = str(program)
    try:
        yield
    finally:
        os.environ["FISSILE_BIN"] = str(usual)


class _Template(Template):
    delimiter = "@"  # nginx has its own use for `$`.


def render(name: str, folder: Path, /, **values: object) -> Path:
    """Writes a file of `templates/` to `folder`, with each `@name` filled in."""
    path = folder / name
    path.write_text(_Template((HERE / "templates" / name).read_text()).substitute(values))
    return path


def cores() -> tuple[int, int]:
    """One core for the proxy, and one for the load generator and the origin."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        raise Failure("two cores are needed: one for the proxy, and one for the load")
    return allowed[0], allowed[1]


def on_proxy_core() -> list[str]:
    return [find("taskset"), "-c", str(cores()[0])]


def on_load_core() -> list[str]:
    return [find("taskset"), "-c", str(cores()[1])]


def machine() -> Row:
    """The hardware, and the version of each program that is installed."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts: Row = {
        "CPU": f"{len(os.sched_getaffinity(0))} cores, {model[1] if model else platform.machine()}",
        "Memory": f"{memory / (1 << 30):.0f} GiB",
        "Kernel": platform.release(),
        "Load average at the start": os.getloadavg()[0],
        "fissile": _version(str(binary()), "--version"),
    }
    for name, flag in VERSION_FLAGS.items():
        if path := _locate(name):
            facts[name] = _version(path, flag)
    return facts


def _version(path: str, flag: str) -> str:
    # Not `run`: wrk prints its version and exits with 1.
    done = subprocess.run([path, flag], capture_output=True, text=True, timeout=30, check=False)
    found = re.search(r"\d+\.\d+(\.\d+)?", done.stdout + done.stderr)
    return found[0] if found else "unknown"
