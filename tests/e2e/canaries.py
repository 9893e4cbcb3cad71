"""Two functions behind a weighted route, and a canary that moves its traffic."""

import time
from itertools import cycle, islice

from tests.e2e.traffic import Load, send
from tests.harness.clients import wait_until

OLD = """\
from flask import request


def main():
    return "old", int(request.args["status"]) if "both" in request.args else 200
"""
NEW = """\
import time

from flask import request


def main():
    time.sleep(float(request.args.get("sleep", 0)))
    return "new", int(request.args.get("status", 200))
"""
# Several intervals, and several of the canaries' four judgements a second.
A_WHILE = 1.0


def add_functions(install):
    """`old` always answers well. `new` takes its `status` and its `sleep` from the query."""
    for name, source in (("old", OLD), ("new", NEW)):
        code = install.write(f"{name}.py", source)
        install.cli("fn", "create", "--name", name, "--env", "python", "--code", code, "--rpp", "8")


class Canary:
    """The canary, its trigger and the trigger's path all have one name."""

    def __init__(self, install, name, new="new", weight=0):
        self.install, self.name, self.new = install, name, new
        self._route("create", weight, "--url", f"/{name}")
        install.await_route(f"/{name}")

    def _route(self, verb, weight, *flags):
        shares = ["--function", self.new, "--weight", str(weight)]
        shares += ["--function", "old", "--weight", str(100 - weight)]
        self.install.cli("route", verb, "--name", self.name, *shares, *flags)

    def set_weight(self, weight):
        self._route("update", weight)

    def subject(self):
        return ["--httptrigger", self.name, "--newfunction", self.new, "--oldfunction", "old"]

    def command(self, verb, *flags):
        return self.install.cli("canary", verb, "--name", self.name, *flags)

    def create(self, *flags, step=50, interval="300ms"):
        pace = ["--increment-step", str(step), "--increment-interval", interval]
        self.command("create", *self.subject(), *pace, *flags)
        return self

    def read(self):
        return self.install.read(f"canaryconfigs/{self.name}")

    def status(self):
        return self.read().get("status", {})

    def steps(self):
        return [step["weight"] for step in self.status().get("steps", [])]

    def weight(self):
        """The new function's, in the trigger."""
        trigger = self.install.read(f"triggers/http/{self.name}")
        weights = trigger["spec"]["functionref"]["functionweights"]
        assert weights["old"] == 100 - weights[self.new]
        return weights[self.new]

    def conditions(self):
        found = self.status()["conditions"]
        return {one["type"]: (one["status"], one["reason"]) for one in found}

    def _await(self, holds, what):
        try:
            return wait_until(lambda: holds(status := self.status()) and status, what)
        except TimeoutError as error:
            raise AssertionError(f"{error}: {self.status()}") from None

    def await_end(self, outcome):
        """Gives the reason."""
        status = self._await(lambda now: now.get("status", "pending") != "pending", "the end")
        assert status["status"] == outcome, status
        return status["message"]

    def await_message(self, fragment):
        self._await(lambda now: fragment in now.get("message", ""), f"'{fragment}'")

    def await_steps(self, *weights):
        self._await(lambda now: len(now.get("steps", [])) >= len(weights), f"the steps {weights}")
        assert self.steps() == list(weights)

    def assert_holds(self, why, *weights):
        """It says why it waits after these steps, and time alone does not move it."""
        self.await_message(why)
        time.sleep(A_WHILE)
        assert (self.status()["status"], self.steps()) == ("pending", list(weights))
        assert self.weight() == (weights[-1] if weights else 0)

    def load(self, **query):
        return Load(self.install.routers, self.name, clients=2, pause=0.005, **query)

    def call_new(self, calls, **query):
        """Sends requests to the routers in turn, until exactly so many have reached `new`."""
        for router in islice(cycle(self.install.routers), calls):
            wait_until(
                lambda to=router: send(to, self.name, **query).body == b"new", "a new answer"
            )

    def await_only(self, function):
        """Every router sends everything there."""

        def answers():
            routers = self.install.routers
            return {send(router, self.name).body for router in routers for _ in range(12)}

        wait_until(lambda: answers() == {function.encode()}, f"only {function} to answer")
