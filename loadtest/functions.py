"""Functions on a `serve`, and their instances."""

from pathlib import Path

from harness.servers import ROOT, Server

HELLO = {
    "python": ROOT / "examples/python/hello.py",
    "nodejs": ROOT / "examples/nodejs/hello.js",
}


def add_environment(server: Server, runtime: str, *flags: str) -> None:
    server.cli("env", "create", "--name", runtime, "--image", runtime, *flags)


def deploy(server: Server, name: str, code: Path, *flags: str, runtime: str = "python") -> str:
    """Creates a function and a route of the same name, and returns the route's path."""
    server.cli("fn", "create", "--name", name, "--env", runtime, "--code", code, *flags)
    methods = ("--method", "GET", "--method", "POST")
    server.cli("route", "create", "--name", name, "--function", name, "--url", f"/{name}", *methods)
    return f"/{name}"


def instances(server: Server, function: str) -> int:
    return len(server.api("GET", f"/v2/functions/{function}/pods")[1])


def pooled(server: Server, runtime: str) -> int:
    """Instances that are warm, and wait for a function."""
    pods = server.api("GET", f"/v2/environments/{runtime}/pods")[1]
    return sum(pod["state"] == "Warm" for pod in pods)
