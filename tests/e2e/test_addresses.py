"""`:PORT` is every address of both families."""

import json
import socket

import pytest

from tests.e2e.archiving import bearer
from tests.harness.clients import fetch

pytestmark = pytest.mark.one_machine("needs the addresses of `serve`")

CLIENT = """
from flask import request

def main():
    return {"client": request.headers["X-Forwarded-For"]}
"""


@pytest.fixture(autouse=True)
def machine_has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"left out on this machine, which has no IPv6: {error}")


def test_a_port_alone_is_served_on_both_families_and_a_client_keeps_its_own(start, name):
    listeners = ("router", "control", "metrics")
    install = start(*(word for each in listeners for word in (f"--{each}-addr", ":0")))
    install.deploy(name, code=install.write("client.py", CLIENT))
    for host in ("127.0.0.1", "[::1]"):
        router, control, metrics = (f"http://{host}:{install.port(each)}" for each in listeners)
        assert json.loads(fetch(router, f"/{name}")[2]) == {"client": host.strip("[]")}
        assert fetch(control, "/v2/functions", headers=bearer(install))[0] == 200
        assert fetch(metrics, "/metrics")[0] == 200


def test_a_server_on_ipv6_alone_is_announced_so_and_its_cli_reaches_it(start):
    install = start("--router-addr", "[::1]:0", "--control-addr", "[::1]:0", python=False)
    assert install.url == f"http://[::1]:{install.port()}"
    assert install.cli("fn", "list").startswith("NAME")
    assert install.get("/readyz")[0] == 200
