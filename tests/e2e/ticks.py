"""The time of a timer's tick, and where the install tells what became of it."""

from datetime import datetime

from tests.e2e.deliveries import await_metric
from tests.harness.clients import wait_until

DELIVERIES = "fissile_trigger_deliveries_total"


def seconds(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def tick(call):
    return seconds(call.headers["x-fissile-tick-time"])


def await_outcome(server, timer, outcome, count=1):
    labels = {"source": "timer", "trigger_namespace": server.namespace, "trigger_name": timer}
    await_metric(server, count, DELIVERIES, outcome=outcome, **labels)


def logs_a_skip(server, timer):
    return any("skipped" in line and timer in line for line in server.log().splitlines())


def await_last_run(server, timer, outcome):
    def found():
        run = server.read(f"triggers/time/{timer}").get("status", {}).get("lastRun", {})
        return run.get("outcome") == outcome and run

    return wait_until(found, f"a last run of {timer} that is {outcome}")
