"""The receiving end of triggers: a function that records its calls, and the dead letters."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from tests.harness.clients import fetch, wait_until

RECORDING = Path(__file__).with_name("recording.py")
ASYNC = {"X-Fission-Invoke-Mode": "async"}
QUICK_RETRIES = ("--async-retry-backoff", "20ms")


@dataclass
class Delivery:
    """A request as the function saw it. The names of its headers are in lower case."""

    method: str
    target: str
    headers: dict
    content: str
    time: float

    @property
    def body(self):
        return base64.b64decode(self.content)

    @property
    def id(self):
        return self.headers.get("x-fission-invocation-id")

    @property
    def attempt(self):
        return int(self.headers["x-fission-invocation-attempt"])

    @property
    def depth(self):
        return int(self.headers["x-fission-invocation-depth"])


class Recorder:
    """A function, made with these flags, whose calls the test can read and steer."""

    def __init__(self, install, new_note, name, *flags, namespace=None):
        self.install, self.name, self.namespace = install, name, namespace or install.namespace
        self._new_note, self._calls, self._plan = new_note, new_note(), new_note()
        self._gate, self._answer = None, {}
        self._calls.write()
        self.answer(200)
        notes = f"CALLS, PLAN = {self._calls.url!r}, {self._plan.url!r}"
        source = RECORDING.read_text().replace('CALLS = PLAN = ""', notes)
        code = ["--env", "python", "--code", install.write("recording.py", source), "--rpp", "64"]
        install.cli("fn", "create", "--name", name, "-n", self.namespace, *code, *flags)
        install.soon(self._is_known, f"the function {name}")

    @property
    def path(self):
        """Its path on the internal listener."""
        namespace = "" if self.namespace == "default" else f"/{self.namespace}"
        return f"/fission-function{namespace}/{self.name}"

    def _is_known(self):
        """A runtime's control path is refused without a call, and is no miss of the table."""
        return "X-Fission-Route-Miss" not in internal(self.install, f"{self.path}/specialize")[1]

    def add_route(self, *flags):
        """A route at or under its name, on which public clients may send the async header."""
        names = ["--name", self.name, "--function", self.name]
        self.install.cli("route", "create", *names, "--async-header", *flags)

    def route(self):
        """Such a route for GET and POST, which every router serves. Gives its path."""
        path = f"/{self.name}"
        self.add_route("--url", path, "--method", "GET", "--method", "POST")
        self.install.await_route(path)
        return path

    def answer(self, *statuses, body="done", headers=None):
        """A status for each attempt, and the last for all later ones. `?status=` overrides them."""
        self._answer = {"statuses": statuses, "body": body, "headers": headers or {}}
        self._write_plan()

    def hold(self):
        """Calls are recorded, and get no answer before `release`."""
        self._gate = self._new_note()
        self._write_plan()

    def release(self):
        if self._gate:
            self._gate.write()

    def _write_plan(self):
        plan = self._answer | {"gate": self._gate and self._gate.url}
        self._plan.write(json.dumps(plan).encode())

    def calls(self, id=None):
        calls = (Delivery(**json.loads(line)) for line in self._calls.read().splitlines())
        return [call for call in calls if id is None or call.id == id]

    def await_calls(self, count, id=None):
        """All calls so far, once there are this many."""
        wait_until(lambda: len(self.calls(id)) >= count, f"{count} calls of {self.name}")
        return self.calls(id)

    def offer(self, suffix="", body=b"", headers=None, method="POST"):
        """An async call, whatever its outcome."""
        return internal(self.install, self.path + suffix, method, body, ASYNC | (headers or {}))

    def submit(self, *args, **options):
        """An async call that must be accepted, and its id."""
        return accepted(self.offer(*args, **options))

    def dead_letters(self, **query):
        letters = dead_letters(self.install, namespace=self.namespace, limit=1000, **query)
        return [letter for letter in letters["messages"] if letter["function"] == self.name]

    def await_dead_letters(self, count):
        wait_until(lambda: len(self.dead_letters()) >= count, f"{count} dead letters")
        return self.dead_letters()


def internal(install, path, method="GET", body=None, headers=None):
    headers = {"X-Fissile-Token": install.token, **(headers or {})}
    return fetch(install.addresses["internal"], path, method, body, headers)


def accepted(answer):
    """The id in the answer to an async call, which must be 202."""
    status, headers, body = answer
    assert status == 202, body
    assert json.loads(body) == {"invocationId": headers["X-Fission-Invocation-Id"]}
    return headers["X-Fission-Invocation-Id"]


def dlq(install, method, verb, content=None, **query):
    """A call to the API of the dead letters: the status and the parsed answer."""
    body = None if content is None else json.dumps(content).encode()
    path = f"/v1/async/dlq/{verb}?{urlencode(query)}"
    status, _, answer = internal(install, path, method, body)
    return status, json.loads(answer)


def dead_letters(install, **query):
    status, page = dlq(install, "GET", "list", **query)
    assert status == 200, page
    return page


def await_metric(install, value, name, **labels):
    wait_until(lambda: install.metric(name, **labels) >= value, f"{name}{labels} to reach {value}")


def await_condition(install, path, kind, status, reason):
    def found():
        condition = install.condition(path, kind)
        return (condition.get("status"), condition.get("reason")) == (status, reason) and condition

    return wait_until(found, f"{kind}={status} ({reason}) on {path}")
