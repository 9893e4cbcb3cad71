"""What `/metrics` says: Fission's names, the histograms, and which series come and go."""

import contextlib
import socket
import time

import pytest

from tests.e2e.building import FAIL, await_build, source, submit
from tests.e2e.canaries import Canary, add_functions
from tests.e2e.deliveries import await_metric
from tests.e2e.install import BROKEN
from tests.e2e.prometheus import Scrape
from tests.e2e.traffic import call, send
from tests.harness.brokers.jetstream import JetStream
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("tests/cluster/test_monitoring.py scrapes the components")

FUNCTION = {"function_name", "function_namespace"}
CALL = {*FUNCTION, "function_version", "path", "method", "code"}
TRIGGER = {"trigger_name", "trigger_namespace"}
FAILURES = "fission_invocation_failures_total"
FISSIONS = {
    "fission_function_calls_total": ("counter", CALL),
    "fission_function_errors_total": ("counter", CALL),
    "fission_function_overhead_seconds": ("histogram", CALL),
    FAILURES: ("counter", {*FUNCTION, "component", "reason"}),
    "http_requests_total": ("counter", {"path", "method", "code"}),
    "http_requests_duration_seconds": ("histogram", {"path", "method"}),
    "http_requests_in_flight": ("gauge", {"path", "method"}),
    "fission_function_cold_starts_total": ("counter", FUNCTION),
    "fission_function_cold_start_errors_total": ("counter", FUNCTION),
    "fission_executor_specializations_rejected_total": ("counter", FUNCTION),
    "fission_function_running_seconds": ("histogram", FUNCTION),
    "fission_archives": ("gauge", set()),
    "fission_archive_memory_bytes": ("gauge", set()),
    "fission_mqt_subscriptions": ("gauge", set()),
    "fission_mqt_inprocess": ("gauge", set()),
    "fission_mqt_messages_processed_total": ("counter", TRIGGER),
    "fission_mqt_status": ("gauge", TRIGGER),
    "fission_mqt_message_lag": ("gauge", {*TRIGGER, "topic", "partition"}),
}
PARTS = ["request", "function", "queue", "cold_start"]
WHILE = 0.4


def scrape(server):
    return Scrape(server.scrape())


def times(server, name):
    """The count and the sum of each of a function's four histograms."""
    found = scrape(server)
    return [
        {part: found.total(f"fissile_{part}_seconds_{end}", function_name=name) for part in PARTS}
        for end in ("count", "sum")
    ]


def await_value(server, value, metric, **labels):
    def has_it():
        return [found for _, found in scrape(server).series(metric, **labels)] == [value]

    wait_until(has_it, f"{metric}{labels} to be {value}")


def raw(server, head):
    """Sends a request that `http.client` would refuse to, and waits for the answer."""
    with socket.create_connection(("127.0.0.1", server.port()), timeout=30) as connection:
        connection.sendall(head + b"\r\nConnection: close\r\n\r\n")
        return int(connection.makefile("rb").read().split()[1])


def test_each_of_fissions_metrics_has_its_type_and_its_labels(server, name, tmp_path):
    server.deploy(name)
    assert send(server, name, "POST", exit=1).status == 502
    await_metric(server, 1, "fission_function_running_seconds_count", function_name=name)
    with contextlib.closing(JetStream(tmp_path)) as broker:
        broker.start()
        broker.create(name)
        flags = ["--mqtype", broker.mqtype, "--topic", name, f"--metadata=natsServer={broker.url}"]
        server.cli("mqt", "create", "--name", name, "--function", name, *flags)
        await_value(server, 0, "fission_mqt_message_lag", trigger_name=name)
        found = scrape(server)
        server.cli("mqt", "delete", "--name", name)

    def shape(metric):
        series = found.series(metric) or found.series(f"{metric}_count")
        return found.types.get(metric), {key for labels, _ in series for key in labels}

    assert {metric: shape(metric) for metric in FISSIONS} == FISSIONS
    request = {"path": f"/{name}", "method": "POST", "code": "502"}
    for metric in ("fission_function_errors_total", "http_requests_total"):
        assert found.total(metric, **request) == 1


def test_a_slow_load_is_cold_start_time_and_a_slow_call_is_function_time(server, name):
    server.deploy(name, "--no-wait", code=server.probe(on_load=f"time.sleep({WHILE})"))
    began = time.monotonic()
    call(server, name, sleep=WHILE)
    call(server, name, sleep=WHILE)
    elapsed = time.monotonic() - began
    counts, sums = times(server, name)
    assert counts == {"request": 2, "function": 2, "queue": 0, "cold_start": 1}
    assert (sums["cold_start"] >= WHILE, sums["function"] >= 2 * WHILE) == (True, True)
    assert sums["cold_start"] + sums["function"] <= sums["request"] + 0.001 <= elapsed + 0.001
    for part in ("request", "function", "cold_start"):
        buckets = scrape(server).series(f"fissile_{part}_seconds_bucket", function_name=name)
        assert min(float(labels["le"]) for labels, _ in buckets) == 0.0001
        assert {count for labels, count in buckets if float(labels["le"]) < WHILE} == {0}


def test_waiting_for_a_busy_instance_is_backlog_and_queue_time(server, name, gate):
    server.deploy(name, "--concurrency", "1")
    call(server, name)
    before, _ = times(server, name)
    gate.send([server], name)
    gate.await_inside(1)
    gate.send([server], name, 3)
    await_value(server, 3, "fissile_function_backlog", function_name=name)
    await_value(server, 4, "http_requests_in_flight", path=f"/{name}", method="GET")
    await_metric(server, 1, "fission_executor_specializations_rejected_total", function_name=name)
    time.sleep(WHILE)
    assert {answer.status for answer in gate.open()} == {200}

    counts, sums = times(server, name)
    added = {part: counts[part] - before[part] for part in PARTS}
    assert added == {"request": 4, "function": 4, "queue": 3, "cold_start": 0}
    assert sums["queue"] >= 3 * WHILE
    assert sums["queue"] + sums["function"] <= sums["request"] + 0.001
    await_value(server, 0, "fissile_function_backlog", function_name=name)
    await_value(server, 0, "http_requests_in_flight", path=f"/{name}", method="GET")


def test_a_client_that_leaves_is_neither_in_flight_nor_waiting(server, name, gate):
    server.deploy(name, "--concurrency", "1")
    gate.send([server], name)
    gate.await_inside(1)
    with socket.create_connection(("127.0.0.1", server.port())) as connection:
        connection.sendall(f"GET /{name} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        await_value(server, 1, "fissile_function_backlog", function_name=name)
    gate.open()
    await_value(server, 0, "fissile_function_backlog", function_name=name)
    await_value(server, 0, "http_requests_in_flight", path=f"/{name}", method="GET")


def test_a_function_that_does_not_load_has_start_errors_and_no_function_time(server, name):
    server.deploy(name, "--no-wait", code=server.probe(on_load=BROKEN))
    assert send(server, name).refusal == (503, "specialization_failed")
    counts, _ = times(server, name)
    assert (counts["request"], counts["function"]) == (1, 0)
    ((labels, count),) = scrape(server).series(FAILURES, function_name=name)
    found = (labels["function_namespace"], labels["reason"], count)
    assert found == (server.namespace, "specialization_failed", 1)
    await_metric(server, 1, "fission_function_cold_start_errors_total", function_name=name)
    await_value(server, 0, "fissile_function_instances", function_name=name)


def test_nothing_that_a_client_makes_up_becomes_a_label(server, name):
    server.deploy(name)
    for suffix, where in (("id", f"--url=/{name}/{{id}}"), ("tree", f"--prefix=/{name}-tree")):
        server.cli("route", "create", "--name", f"{name}-{suffix}", "--function", name, where)
    server.await_route(f"/{name}-tree")

    def visit(word):
        targets = [f"/{word}", f"/{name}/{word}", f"/{name}-tree/{word}", f"/{name}?{word}"]
        targets += [f"/{word}%22%5C%0A%FF", f"/fission-function/{word}", f"http://{word}/{word}"]
        heads = [f"{m} {t} HTTP/1.1\r\nHost: {word}" for m in ("GET", word) for t in targets]
        heads += [f"GET /{word} HTTP/1.1\r\n{word}", f"GET /readyz HTTP/1.1\r\nHost: {word}"]
        return {raw(server, head.encode()) for head in heads}

    def requests():
        return {str(labels) for labels, _ in scrape(server).series("http_requests_total")}

    assert visit("madeup") >= {200, 400, 404, 405}
    before = requests()
    for number in range(10):
        visit(f"madeup{number}")
    assert requests() == before
    found = scrape(server)
    assert found.mentions("madeup") == set()
    for path, method, code, least in [
        (f"/{name}/{{id}}", "GET", "200", 11),
        (f"/{name}-tree", "GET", "200", 11),
        ("/readyz", "GET", "200", 11),
        ("<not found>", "GET", "404", 33),
        ("<not found>", "OTHER", "404", 33),
        ("<method not allowed>", "OTHER", "405", 33),
    ]:
        assert found.total("http_requests_total", path=path, method=method, code=code) >= least


def test_quotes_and_backslashes_in_a_pattern_are_escaped(server, name):
    pattern = rf'/{name}/{{id:\d+"?\\?}}/é'
    server.deploy(name)
    server.cli("route", "create", "--name", f"{name}-odd", "--function", name, "--url", pattern)
    server.expect(200, f"/{name}/7%22/%C3%A9")
    found = scrape(server)
    found.assert_valid()
    for metric in ("fission_function_calls_total", "http_requests_total"):
        assert found.total(metric, path=pattern) == 1


def test_two_functions_behind_one_path_share_its_series_and_two_paths_a_functions(server, name):
    for suffix in ("a", "b"):
        server.deploy(f"{name}-{suffix}")
        flags = ["--function", f"{name}-{suffix}", "--url", f"/{name}", "--host", suffix]
        server.cli("route", "create", "--name", f"{name}-{suffix}-host", *flags)
        server.expect(200, f"/{name}", headers={"Host": suffix})
    call(server, f"{name}-a")
    found = scrape(server)
    found.assert_valid()
    assert found.total("http_requests_total", path=f"/{name}") == 2
    assert found.total("fissile_request_seconds_count", function_name=f"{name}-a") == 2


def test_counts_outlast_an_update_and_go_with_what_is_deleted(server, name):
    server.add_environment(name, "--poolsize", "1")
    server.deploy(name, env=name)
    assert send(server, name, "POST", exit=1).status == 502
    server.update(name, code=server.probe("v2"))
    assert call(server, name)["version"] == "v2"
    assert times(server, name)[0]["request"] == 2
    await_value(server, 1, "fissile_instance_crashes_total", function_name=name)
    await_value(server, 1, "fissile_function_instances", function_name=name)
    await_value(server, 1, "fissile_pool_ready", environment_name=name)

    (instance,) = server.instances(name)
    server.cli("route", "delete", "--name", name)
    wait_until(lambda: not scrape(server).mentions(f"/{name}"), "the route's series to go")
    server.cli("fn", "delete", "--name", name)
    server.cli("env", "delete", "--name", name)
    server.await_end(instance)
    wait_until(lambda: not scrape(server).mentions(name), "the other series to go")


def test_builds_are_counted_by_their_outcome(server, name):
    for outcome, steps in (("succeeded", []), ("failed", [FAIL])):
        await_value(server, 0, "fissile_builds_total", outcome=outcome)
        submit(server, f"{name}-{outcome}", source(server, *steps))
        await_build(server, f"{name}-{outcome}", outcome)
        await_value(server, 1, "fissile_builds_total", outcome=outcome)
    await_value(server, 2, "fissile_build_seconds_count")
    await_value(server, 0, "fissile_builds_active")


def test_a_canary_has_its_weight_and_one_state_until_it_is_deleted(server, name):
    add_functions(server)
    canary = Canary(server, name).create(step=40, interval="1h")
    await_value(server, 40, "fissile_canary_weight", canary_name=name)
    await_value(server, 1, "fissile_canary_state", canary_name=name, state="pending")
    canary.command("abort")
    await_value(server, 1, "fissile_canary_state", canary_name=name, state="aborted")
    await_value(server, 1, "fissile_canary_state", canary_name=name)
    await_value(server, 0, "fissile_canary_weight", canary_name=name)
    canary.command("delete")
    wait_until(lambda: f'canary_name="{name}"' not in server.scrape(), "its series to go")
