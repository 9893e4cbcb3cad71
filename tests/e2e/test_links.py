"""The built-in runtimes and the link: who can reach an instance, and calls that are sent ahead."""

import contextlib
import itertools
import stat
from collections import Counter
from pathlib import Path
from urllib.parse import urlencode

import pytest
from mux_client import request

from tests.e2e.fixtures import running
from tests.e2e.traffic import call, connect
from tests.harness.clients import wait_until

AHEAD, RETURNED = (f"fissile_router_{what}_total" for what in ("sent_ahead", "returned"))
BURST = 32
# Each notes `entry` in the file `ledger`, computes until the file `until` exists, or dies.
FUNCTIONS = {
    "python": (
        "ledger.py",
        """
import os
from flask import request

def main():
    with open(request.args["ledger"], "a") as ledger:
        ledger.write(request.args["entry"] + "\\n")
    while not os.path.exists(request.args.get("until", "/")):
        pass
    if "die" in request.args:
        os._exit(1)
    return request.args["entry"]
""",
    ),
    "nodejs": (
        "ledger.js",
        """
const fs = require("node:fs");
module.exports = async ({ request: { query } }) => {
  fs.appendFileSync(query.ledger, `${query.entry}\\n`);
  while (!fs.existsSync(query.until ?? "/"));
  if (query.die) process.reallyExit(1);
  return { status: 200, body: query.entry };
};
""",
    ),
}


def address_of(listed):
    host, _, port = listed["address"].rpartition(":")
    return (host, int(port)) if host else listed["address"]


@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy"])
def test_who_reaches_an_instance_without_a_router_is_refused(server, name, kind):
    server.deploy(name, kind=kind)
    call(server, name)
    (listed,) = server.read(f"functions/{name}/pods")
    assert request(address_of(listed), "GET", "/")[0] == 403


@pytest.mark.one_machine("pods have addresses")
def test_an_instances_socket_is_in_a_folder_that_others_cannot_enter(server, name):
    server.deploy(name)
    socket = Path(server.read(f"functions/{name}/pods")[0]["address"])
    assert socket.is_socket() and stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    server.cli("fn", "delete", "--name", name)
    wait_until(lambda: not socket.exists(), "the socket to go")


@pytest.mark.one_machine("pods have addresses")
def test_under_a_folder_too_long_for_a_socket_an_instance_has_a_port_and_its_key(tmp_path, name):
    with running(None, tmp_path / ("long" * 30)) as server:
        server.deploy(name)
        call(server, name)
        address = address_of(server.read(f"functions/{name}/pods")[0])
        assert (address[0], request(address, "GET", "/")[0]) == ("127.0.0.1", 403)


@pytest.mark.one_machine("a pod is reached by its port")
def test_a_container_function_may_listen_on_its_socket_in_place_of_its_port(server, name):
    code = """
import os, socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if self.rfile.readline():
            while self.rfile.readline() != b"\\r\\n":
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nlocal")
socketserver.UnixStreamServer(os.environ["FISSILE_SOCKET"], Handler).serve_forever()
"""
    server.deploy(name, kind="container", code=server.write("local.py", code))
    assert server.get(f"/{name}")[::2] == (200, b"local")


class Bursts:
    """Sends a request on each of its connections before it reads any answer."""

    def __init__(self, server, name, ledger):
        self.server, self.name, self.ledger = server, name, ledger
        self.connections = [connect(server) for _ in range(BURST)]
        self.entries = map(str, itertools.count())

    def close(self):
        for connection in self.connections:
            connection.close()

    def send(self, method, **odd):
        """The request in the middle gets `odd`. Returns the entries and their connections."""
        sent = dict(zip(self.entries, self.connections, strict=False))
        for index, (entry, connection) in enumerate(sent.items()):
            query = {"ledger": self.ledger, "entry": entry, **(odd if index == BURST // 2 else {})}
            connection.request(method, f"/{self.name}?{urlencode(query)}", b"")
        return sent

    def answered(self, sent):
        responses = {entry: connection.getresponse() for entry, connection in sent.items()}
        return {entry for entry, it in responses.items() if it.read() == entry.encode()}

    def warm_up(self, method):
        def goes_ahead():
            before = self.server.metric(AHEAD)
            for _ in range(20):
                assert len(self.answered(self.send(method))) == BURST
            return self.server.metric(AHEAD) - before >= BURST

        wait_until(goes_ahead, "calls to be sent ahead")

    def runs(self):
        return Counter(self.ledger.read_text().split())


@pytest.fixture(params=FUNCTIONS)
def bursts(request, server, name, tmp_path):
    server.add_environment(name, image=request.param)
    code = server.write(*FUNCTIONS[request.param])
    server.deploy(name, f"--mount={tmp_path}:{tmp_path}", env=name, code=code)
    with contextlib.closing(Bursts(server, name, tmp_path / "ledger")) as bursts:
        yield bursts


@pytest.mark.one_machine("its ledger is a file, since a call to a witness would not be quick")
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_calls_behind_one_that_computes_are_served_elsewhere_and_run_once(bursts, tmp_path, method):
    before, gate = bursts.server.metric(RETURNED), tmp_path / "gate"

    def some_were_returned():
        bursts.warm_up(method)
        others = bursts.send(method, until=gate)
        entry = list(others)[BURST // 2]
        slow = {entry: others.pop(entry)}
        assert bursts.answered(others) == set(others)
        gate.touch()
        assert bursts.answered(slow) == {entry}
        gate.unlink()
        return bursts.server.metric(RETURNED) > before

    wait_until(some_were_returned, "a call to be returned")
    assert set(bursts.runs().values()) == {1}


@pytest.mark.one_machine("its ledger is a file, since a call to a witness would not be quick")
def test_a_post_that_kills_its_instance_fails_alone_and_none_runs_twice(bursts):
    for _ in range(5):
        bursts.warm_up("POST")
        sent = bursts.send("POST", die=1)
        assert set(sent) - bursts.answered(sent) == {list(sent)[BURST // 2]}
    assert set(bursts.runs().values()) == {1}
