"""Starts the Python runtime as the executor does, and talks to it."""

import atexit
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.ports import accepts, free_ports
from tests.harness.sources import write_source

# A copy runs, so that no bytecode appears in the folder that the binary embeds.
_COPY = tempfile.TemporaryDirectory()
atexit.register(_COPY.cleanup)
shutil.copytree(Path(__file__).parents[1] / "runtime", _COPY.name, dirs_exist_ok=True)

FLASK = Path(_COPY.name) / "main.py"
FASTAPI = Path(_COPY.name) / "fastapi_main.py"
EXAMPLES = Path(__file__).parents[3] / "examples"
PATIENCE_SECONDS = 60


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def read_until(client, marker):
    received = b""
    while not received.endswith(marker):
        byte = client.recv(1)
        assert byte, f"the connection closed after {received!r}"
        received += byte
    return received


def check_both_families(start):
    """`start` makes an instance from variables. Returns one that listens on a port of its own."""
    (port,) = free_ports(1)
    instance = start(FISSILE_LISTEN_FD="", RUNTIME_PORT=str(port))
    instance.port = port
    wait_until(lambda: accepts(port))
    # A caller who may specialize gets as far as being told that the method is wrong.
    for host, caller, status in [
        ("::1", "::1", 405),
        ("127.0.0.1", "127.0.0.1", 405),
        ("127.0.0.1", "127.0.0.2", 403),
    ]:
        client = http.client.HTTPConnection(host, port, PATIENCE_SECONDS, (caller, 0))
        client.request("GET", "/specialize")
        assert client.getresponse().status == status, caller
        client.close()
    return instance


class Instance:
    def __init__(self, script=FLASK, **variables):
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        with (
            socket.create_server(("127.0.0.1", 0), backlog=1024) as listener,
            open(self.folder / "log", "ab") as log,
        ):
            self.port = listener.getsockname()[1]
            self._start(script, listener, log, {"USERFUNCVOL": str(self.folder), **variables})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        self._temporary.cleanup()

    def _start(self, script, listener, log, variables):
        self.process = subprocess.Popen(
            [sys.executable, script],
            env={
                "PATH": os.environ["PATH"],
                "FISSILE_LISTEN_FD": str(listener.fileno()),
                **variables,
            },
            pass_fds=[listener.fileno()],
            cwd=self.folder,
            stdout=log,
            stderr=log,
        )

    def _stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        """Without the marks that start its lines."""
        return re.sub(r"(?m)^\[fissile \S+ \S+\] ", "", (self.folder / "log").read_text())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_SECONDS)

    def refuses_connections(self):
        return not accepts(self.port)

    def send_raw(self, data):
        """All that the runtime sends before it closes the connection."""
        with self.connect() as client, client.makefile("rb") as received:
            client.sendall(data)
            return received.read()

    def request(self, path="/", method="GET", body=None, headers=None):
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        try:
            client.request(method, path, body, headers or {})
            response = client.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            client.close()

    def write(self, code):
        """Stores a package: the text or bytes of one file, or a dict of them by path."""
        package = Path(tempfile.mkdtemp(dir=self.folder)) / "deployarchive"
        write_source(package, code, dedent=True)
        return package

    def specialize(self, code, entry="", uid="", headers=None, **members):
        request = {
            "filepath": str(code if isinstance(code, Path) else self.write(code)),
            "functionName": entry,
            "FunctionMetadata": {"uid": uid},
            "fileName": "hello.py",
            "logMarks": True,
            **members,
        }
        return self.request("/v2/specialize", "POST", json.dumps(request), headers)

    def load(self, code, entry="", **members):
        answer = self.specialize(code, entry, **members)
        assert answer.status == 200, answer.text
