"""A function with versions, an alias and a history, and ways to ask which code answers."""

import json
import re

from tests.e2e.deliveries import internal
from tests.e2e.install import table
from tests.e2e.traffic import call
from tests.harness.clients import wait_until


class Versioned:
    """The probe. Its Nth code says `vN`, and so does its Nth version if each code is published.

    The live function is served at `/<name>`, and its alias, once made, at `/<alias>`.
    """

    def __init__(self, install, name, *flags, kind="poolmgr", on_load=""):
        self.install, self.name, self.kind = install, name, kind
        self.alias = f"{name}-prod"
        self.codes = 1
        install.deploy(name, *flags, kind=kind, code=install.probe("v1", on_load))

    def run(self, verb, *flags):
        return self.install.run("fn", verb, "--name", self.name, *flags)

    def cli(self, verb, *flags):
        return self.install.cli("fn", verb, "--name", self.name, *flags)

    def try_update(self, *flags, on_load=""):
        self.codes += 1
        code = self.install.probe(f"v{self.codes}", on_load)
        return self.install.try_update(self.name, *flags, kind=self.kind, code=code)

    def update(self, *flags, **options):
        done = self.try_update(*flags, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def publish(self, *flags):
        return self.cli("publish", "-o", "name", *flags).strip()

    def with_versions(self, count):
        self.publish()
        for _ in range(count - 1):
            self.update()
            self.publish()
        return self

    def version(self, number):
        return f"{self.name}-v{number}"

    def numbers(self):
        """Of the versions that exist."""
        return [
            int(name.rpartition("-v")[2]) for name in self.cli("versions", "-o", "name").split()
        ]

    def with_alias(self, number, *flags):
        self.on_alias("create", "--function", self.name, "--version", f"v{number}", *flags)
        self.add_route(self.alias, "--function", f"{self.name}:{self.alias}")
        return self

    def add_route(self, name, *flags):
        methods = ["--method", "GET", "--method", "POST"]
        self.install.cli("route", "create", "--name", name, "--url", f"/{name}", *methods, *flags)
        self.install.await_route(f"/{name}")

    def on_alias(self, verb, *flags):
        return self.install.cli("alias", verb, "--name", self.alias, *flags)

    def try_on_alias(self, verb, *flags):
        return self.install.run("alias", verb, "--name", self.alias, *flags)

    def move(self, number, *flags):
        return self.on_alias("update", "--version", f"v{number}", *flags)

    def read_alias(self):
        return self.install.read(f"functionaliases/{self.alias}")

    def served(self, route=None, calls=1):
        """The codes that answer a route on any router; the live function's by default."""
        routers = self.install.routers * calls
        return {call(router, route or self.name)["version"] for router in routers}

    def call_inside(self, target, query=""):
        """The answer to `name:target` on the internal listener."""
        path = f"/fission-function/{self.install.namespace}/{self.name}:{target}"
        return internal(self.install, path + query)

    def code_of(self, target):
        status, _, body = self.call_inside(target)
        assert status == 200, body
        return json.loads(body)["version"]

    def pods(self, *flags):
        return table(self.cli("pods", *flags))

    def await_pods(self, count, *flags):
        wait_until(lambda: len(self.pods(*flags)) == count, f"{count} instances of {flags}")

    def cold_calls(self):
        """How many calls have waited for an instance to start."""
        metric = "fissile_cold_start_seconds_count"
        return sum(it.metric(metric, function_name=self.name) for it in self.install.routers)


def history(client, name):
    return table(client.cli("fn", "history", "--name", name))


def revisions(client, name):
    """The numbers in the history, as in `1 2 3*`."""
    return " ".join(
        re.sub(r"^\*\s*(\d+)|\s", r"\1*", it["REVISION"]) for it in history(client, name)
    )


def needing(note):
    """For `on_load`: code that loads only while this note exists."""
    return f"witness({note.url!r})"


def awaiting(note):
    """For `on_load`: code whose load goes on until this note exists."""
    return f"witness({note.url + '?wait'!r})"


def collect_archives(install):
    install.cli("archive", "gc", "--grace", "0", "--packages")
