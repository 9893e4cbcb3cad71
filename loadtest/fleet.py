"""Many Python functions, made through the API, and calling them all at once."""

import base64
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from tests.harness.servers import Server, wait_until

from . import functions, procfs
from .client import Answer, Client
from .tools import Failure

API_CONNECTIONS = 4
# What a pool of the default size holds after a quiet minute.
DEFAULT_POOL = 2


def deploy(server: Server, count: int) -> list[str]:
    """Creates functions with a package and a route each, loads none, and returns their paths."""
    with ThreadPoolExecutor(API_CONNECTIONS) as pool:
        return list(pool.map(partial(_create, server), range(count)))


def _create(server: Server, number: int) -> str:
    name = f"hello-{number}"
    # The same bytes would come from the fetcher's cache.
    code = f"{functions.HELLO['python'].read_text()}# {name}\n".encode()
    environment = {"environment": {"name": "python"}}
    specs = {
        "packages": {**environment, "deployment": {"literal": base64.b64encode(code).decode()}},
        "functions": {**environment, "package": {"packageref": {"name": name}}},
        "triggers/http": {
            "relativeurl": f"/{name}",
            "methods": ["GET"],
            "functionref": {"type": "name", "name": name},
        },
    }
    for kind, spec in specs.items():
        resource = {"metadata": {"name": name}, "spec": spec}
        status, answer = server.api("POST", f"/v2/{kind}", resource)
        if status != 201:
            raise Failure(f"{name} was not created in {kind}: {answer}")
    return f"/{name}"


def wait_for_rest(server: Server, runtime: str, routes: int) -> None:
    """Until the routes are live, the default pool is full, and nothing is at work."""
    wait_until(lambda: server.metric("fissile_router_routes") >= routes, f"{routes} routes")
    wait_until(lambda: functions.pooled(server, runtime) >= DEFAULT_POOL, f"the {runtime} pool")
    procfs.wait_for_quiet(server.pid, timeout=10)


def loaded(server: Server, runtime: str) -> list[int]:
    """The process ids of the environment's instances that hold a function."""
    pods = server.api("GET", f"/v2/environments/{runtime}/pods")[1]
    return [pod["pid"] for pod in pods if pod["function"]]


def call_at_once(server: Server, paths: Sequence[str]) -> list[Answer]:
    """A request to each path, on connections that were opened beforehand."""
    ready = threading.Barrier(len(paths), timeout=60)

    def call(path: str) -> Answer:
        with closing(Client(server.url)) as client:
            client.request("/readyz")
            ready.wait()
            return client.request(path)

    with ThreadPoolExecutor(len(paths)) as pool:
        return list(pool.map(call, paths))
