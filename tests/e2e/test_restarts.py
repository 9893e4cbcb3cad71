"""What survives the end of `serve` or of a router, and what must not."""

import pytest

from tests.e2e.install import EXAMPLES, EXECUTOR_TYPES, PROBE
from tests.e2e.traffic import Load, call, send
from tests.harness.clients import wait_until
from tests.harness.ports import HOST, free_ports

pytestmark = pytest.mark.alone

GIVEN_TO_INSTANCES = {"PATH", "LANG", "HOME", "TMPDIR", "PORT", "USERFUNCVOL"}
GIVEN_TO_INSTANCES |= {"FISSILE_SECRETS_DIR", "FISSILE_CONFIGS_DIR", "FISSILE_ROUTER_URL"}
# Only if the data folder has a short path.
GIVEN_TO_INSTANCES |= {"FISSILE_SOCKET"}
# Python's runtime sets these for a function's child processes.
GIVEN_TO_INSTANCES |= {"PYTHONPATH", "FUNCTION_PYTHONPATH"}


def processes_of_every_sort(server):
    """Warm and loaded instances, and processes that those have started."""
    instances = set()
    for kind in EXECUTOR_TYPES:
        server.deploy(kind, kind=kind)
        facts = call(server, kind, child=1)
        instances |= {facts["instance"], facts["child"]}
    server.add_environment("node", "--poolsize", "1", image="nodejs")
    server.deploy("node", env="node", code=EXAMPLES / "nodejs/hello.js")
    return (
        instances
        | server.instances("node")
        | server.await_pool("node", 1)
        | server.await_pool("python", 2)
    )


@pytest.mark.one_machine("instances end with `serve`, whereas pods outlive an executor")
def test_after_a_kill_no_process_is_left_and_all_data_is_there(start):
    server = start()
    instances = processes_of_every_sort(server)
    server.cli("secret", "create", "--name", "key", "--from-literal", "a=1")
    server.deploy("large", "--secret", "key", code=server.large_zip(PROBE.read_text()))
    contents, token = server.contents(), server.token
    last = server.create("configmaps", {"metadata": {"name": "last"}, "data": {"b": "2"}})
    server.kill()
    server.await_end(*instances)

    server.start()
    assert server.token == token
    assert server.read("configmaps/last")["metadata"] == last
    server.cli("configmap", "delete", "--name", "last")
    assert server.contents() == contents
    for name in [*EXECUTOR_TYPES, "large"]:
        assert call(server, name)["version"] == "v1"
    later = server.create("configmaps", {"metadata": {"name": "later"}})
    assert int(later["resourceVersion"]) > int(last["resourceVersion"])


def assert_drains(router, name, gate):
    """After SIGTERM it stops listening, answers the call in flight, and ends with status 0."""

    def has_stopped_listening():
        try:
            router.get("/readyz", timeout=5)
        except OSError:
            return True
        return False

    gate.send([router], name, method="POST")
    gate.await_inside(1)
    router.terminate()
    wait_until(has_stopped_listening, "the listener to close")
    assert gate.open()[0].status == 200
    assert router.wait(60) == 0


@pytest.mark.one_machine("instances end with `serve`, whereas pods outlive an executor")
def test_sigterm_lets_a_call_finish_and_leaves_no_process(start, gate):
    server = start()
    instances = processes_of_every_sort(server)
    assert_drains(server, "poolmgr", gate)
    server.await_end(*instances)


def test_a_router_that_stops_gracefully_hands_back_its_slot(start, gate):
    server = start(routers=2)
    server.deploy("hello", "--concurrency", "1")
    assert_drains(server.routers[1], "hello", gate)
    assert call(server, "hello")["instance"] in gate.inside()


@pytest.mark.one_machine("a pod inherits no variables")
def test_instances_get_none_of_the_servers_variables_but_path(start):
    server = start(env={"FISSILE_TOKEN": "the-platform-token", "CLOUD_KEY": "private"})
    for kind in EXECUTOR_TYPES:
        server.deploy(kind, kind=kind)
        facts = call(server, kind, inspect=1)
        assert facts["variables"].keys() <= GIVEN_TO_INSTANCES
        assert server.token not in str(facts)


def test_without_the_executor_warm_functions_serve_and_cold_ones_get_503(start):
    server = start(routers=2)
    router = server.routers[1]
    server.deploy("warm", "--concurrency", "1")
    server.deploy("cold", "--no-wait")
    with Load([router], "warm", clients=2, pause=0.01) as load:
        load.await_more(10)
        with server.executor_paused():
            refused = send(router, "cold")
            load.await_more(20)
            assert router.get("/readyz")[0] == 200
        wait_until(lambda: send(router, "cold").status == 200, "the cold function to answer")
        server.update("warm", code=server.probe("v2"))
        assert call(router, "warm")["version"] == "v2"
    assert refused.refusal == (503, "executor_unavailable")
    assert "Retry-After" in refused.headers
    assert load.failures() == []
    assert {sent.answer.facts["calls"] for sent in load.sent} == {1}


def test_a_cold_request_waits_out_a_short_absence_of_the_executor(start, gate):
    server = start(routers=2)
    server.deploy("warm")
    server.deploy("cold", "--no-wait")
    call(server.routers[1], "warm")
    with server.executor_paused():
        gate.send(server.routers[1:], "cold", method="POST")
        with pytest.raises(TimeoutError):
            wait_until(gate.answered, "an early answer", 1)
    assert gate.open()[0].status == 200


@pytest.mark.one_machine("instances end with `serve`, whereas pods outlive an executor")
def test_a_router_finds_its_way_back_to_a_server_that_was_killed(start):
    server = start("--control-addr", f"{HOST}:{free_ports(1)[0]}", routers=2)
    router = server.routers[1]
    server.deploy("hello")
    old = call(router, "hello")["instance"]
    server.kill()
    server.await_end(old)
    server.start()
    assert call(router, "hello")["instance"] != old
    server.deploy("later")
    assert call(router, "later")["version"] == "v1"


def test_a_slot_that_a_killed_router_held_is_not_given_to_another(start, gate):
    server = start(routers=2)
    server.deploy("hello", "--concurrency", "1", "--fntimeout", "5")
    gate.send(server.routers[1:], "hello")
    (abandoned,) = gate.await_inside(1)
    server.routers[1].kill()
    facts = call(server, "hello")
    assert facts["calls"] == 1
    assert facts["instance"] != abandoned
    server.await_end(abandoned)
