"""The compiled functions and plain servers. Slow builds are kept in the user's cache folder."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.harness.servers import ROOT, binary

from .. import functions, tools
from ..scope import new_scope

PROGRAMS = tools.HERE / "programs"
LONGEST_BUILD_SECONDS = 1200


def source(runtime: str) -> Path:
    (found,) = (PROGRAMS / runtime).glob("function.*")
    return found


def package(runtime: str) -> Path:
    """What this `fissile` makes of the function, on a `serve` that has every core."""

    def build(folder: Path) -> None:
        with new_scope() as scope:
            server = scope.server()
            functions.add_environment(server, runtime, "--poolsize", "0")
            shutil.copy(functions.built(scope, server, runtime, source(runtime)), folder / "zip")

    # Each binary has a runtime of its own to compile in, and `--before` uses two.
    owner = hashlib.sha256(bytes(binary().resolve())).hexdigest()[:8]
    return _kept(f"{runtime}-function-{owner}", [source(runtime), binary()], build) / "zip"


def net_http() -> Path:
    """Go has a cache of its own."""
    return tools.build_go("programs/go", _cache())


def hyper() -> Path:
    lock = ROOT / "environments/rust/builder/fission-rust/Cargo.lock"
    files = [PROGRAMS / "rust/Cargo.toml", PROGRAMS / "rust/server.rs", lock]

    def build(folder: Path) -> None:
        for file in files:
            shutil.copy(file, folder)
        project = ("--manifest-path", folder / "Cargo.toml", "--target-dir", folder / "target")
        tools.run([tools.find("cargo"), "build", "--release", *project], LONGEST_BUILD_SECONDS)

    return _kept("hyper", files, build) / "target/release/server"


def kestrel() -> Path:
    files = [PROGRAMS / "csharp/server.csproj", PROGRAMS / "csharp/server.cs"]

    def build(folder: Path) -> None:
        for file in files:
            shutil.copy(file, folder)
        command = [tools.find("dotnet"), "publish", "--disable-build-servers"]
        env = {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
        tools.run([*command, folder, "--output", folder / "out"], LONGEST_BUILD_SECONDS, env)

    return _kept("kestrel", files, build) / "out/server.dll"


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fissile-loadtest"


def _kept(name: str, inputs: Sequence[Path], build: Callable[[Path], None]) -> Path:
    """The folder in which `build` has succeeded since the inputs last changed."""
    folder, digest = _cache() / name, hashlib.sha256()
    for file in inputs:
        digest.update(file.read_bytes())
    stamp = folder / "stamp"
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        folder.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        build(folder)
        stamp.write_text(digest.hexdigest())
    return folder
