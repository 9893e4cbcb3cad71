"""Functions of an install, and their instances."""

import shutil
import zipfile
from pathlib import Path

from tests.harness.clients import ROOT, Client

from .scope import Scope

HELLO = {
    "python": ROOT / "examples/python/hello.py",
    "nodejs": ROOT / "examples/nodejs/hello.js",
    "go": ROOT / "examples/go/hello.go",
    "rust": ROOT / "examples/rust/hello.rs",
    "csharp": ROOT / "examples/csharp/hello.cs",
    "php": ROOT / "examples/php/hello.php",
    "binary": ROOT / "examples/binary/hello.sh",
}
COMMENT_MARKS = {"python": "#", "nodejs": "//", "php": "//", "binary": "#"}


def unique_hello(scope: Scope, name: str, runtime: str = "python") -> Path:
    """The same bytes would come from the fetcher's cache."""
    code = scope.folder(name) / HELLO[runtime].name
    code.write_text(f"{HELLO[runtime].read_text()}{COMMENT_MARKS[runtime]} {name}\n")
    return code


def built(scope: Scope, server: Client, runtime: str, source: Path) -> Path:
    """The zip that the install's builder makes of one file in a compiled language."""
    name, output = f"{runtime}-{source.stem}", scope.folder(runtime) / "built"
    server.cli("pkg", "create", "--name", name, "--env", runtime, "--code", source)
    server.cli("pkg", "getdeploy", "--name", name, "--output", output)
    return output


def unique_copy(scope: Scope, name: str, built: Path) -> Path:
    """The same program under another digest. A comment in its source might not give it one."""
    copy = Path(shutil.copy(built, scope.folder(name)))
    with zipfile.ZipFile(copy, "a") as archive:
        archive.comment = name.encode()
    return copy


def add_environment(server: Client, runtime: str, *flags: str) -> None:
    server.cli("env", "create", "--name", runtime, "--image", runtime, *flags)


def deploy(server: Client, name: str, code: Path, *flags: str, runtime: str = "python") -> str:
    """Creates a function and a route of the same name, and returns the route's path."""
    server.cli("fn", "create", "--name", name, "--env", runtime, "--code", code, *flags)
    methods = ("--method", "GET", "--method", "POST")
    server.cli("route", "create", "--name", name, "--function", name, "--url", f"/{name}", *methods)
    return f"/{name}"


def publish(server: Client, function: str) -> str:
    """Returns the version's name."""
    return server.cli("fn", "publish", "--name", function, "-o", "name").strip()


def add_alias(server: Client, function: str, name: str, version: str, *flags: str) -> None:
    target = ("--function", function, "--version", version)
    server.cli("alias", "create", "--name", name, *target, *flags)


def instances(server: Client, function: str) -> int:
    return len(server.api("GET", f"/v2/functions/{function}/pods")[1])


def pooled(server: Client, runtime: str) -> int:
    """Instances that are warm, and wait for a function."""
    pods = server.api("GET", f"/v2/environments/{runtime}/pods")[1]
    return sum(pod["state"] == "Warm" for pod in pods)
