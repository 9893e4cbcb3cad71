"""Instances that an earlier generation started are watched and ended like any other."""

import os
import signal

import pytest

from loadtest import procfs
from tests.e2e.confining import await_fault, confined_by
from tests.e2e.fixtures import running
from tests.e2e.logs import await_line
from tests.e2e.reloading import await_generations
from tests.e2e.traffic import call, send
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("pods outlive an executor by themselves")

KINDS = ["python", "nodejs", "container", "shared"]
NODE_PROBE = """
module.exports = ({ request: { query } }) => {
  if (query.say) console.log(query.say);
  if (query.exit) process.exit(Number(query.exit));
  return { status: 200, body: {} };
};
"""


def deploy(server, name, kind):
    if kind == "nodejs":
        server.deploy(name, env="nodejs", code=server.write("probe.js", NODE_PROBE))
    elif kind == "shared":
        server.add_environment(name, "--poolsize", "1")
        server.edit(f"environments/{name}", allowedFunctionsPerContainer="infinite")
        server.deploy(name, env=name)
    else:
        server.deploy(name, kind="poolmgr" if kind == "python" else kind)
    call(server, name)
    return server.await_instances(name, 1)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(means, marks=pytest.mark.slow) for means in ("default", "landlock", "none")
    ],
)
def adopted(request, tmp_path_factory):
    """An install, and its functions' instances from before its reloads.

    Those that will crash are from the first process, and the others from a later generation.
    """
    flags = ["--no-confinement"] if request.param == "none" else []
    prefix = confined_by("landlock") if request.param == "landlock" else []
    with running(None, tmp_path_factory.mktemp("adopted"), *flags, prefix=prefix) as server:
        server.add_environment("nodejs", "--poolsize", "0", image="nodejs")
        instances = {}
        for fate in ("crash", "idle"):
            for kind in KINDS:
                instances[f"{kind}-{fate}"] = deploy(server, f"{kind}-{fate}", kind)
            server.reload()
        await_generations(server, 1)
        yield server, instances


@pytest.mark.parametrize("kind", KINDS)
def test_it_serves_on_and_what_it_prints_reaches_the_log_once(adopted, kind):
    server, instances = adopted
    for name in (f"{kind}-crash", f"{kind}-idle"):
        call(server, name, say="after the reloads")
        await_line(server, name, "after the reloads")
        assert server.cli("fn", "log", "--name", name).count("after the reloads") == 1
        assert server.instances(name) == instances[name]
        assert server.cold_starts(name) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_its_crash_is_reported_with_its_status(adopted, kind):
    (server, instances), name = adopted, f"{kind}-crash"
    assert server.instances(name) == instances[name]
    assert send(server, name, "POST", say="last words", exit=3).status == 502
    await_fault(server, name, "exited with status 3")
    await_line(server, name, "last words")
    assert send(server, name).status == 200
    wait_until(lambda: server.instances(name).isdisjoint(instances[name]), "a new instance")


def test_it_is_stopped_when_it_is_idle(adopted):
    server, instances = adopted
    names = [f"{kind}-idle" for kind in KINDS]
    for name in names:
        assert server.instances(name) == instances[name]
        server.edit(f"functions/{name}", idletimeout=1)
    for name in names:
        server.await_instances(name, 0)
    # A shared runtime is its environment's.
    server.cli("fn", "delete", "--name", "shared-idle")
    server.cli("env", "delete", "--name", "shared-idle")
    server.await_end(*(instance for name in names for instance in instances[name]))


@pytest.mark.parametrize(
    ("victim", "sent", "flags"),
    [
        ("first", signal.SIGKILL, []),
        pytest.param("first", signal.SIGKILL, ["--no-confinement"], marks=pytest.mark.slow),
        pytest.param("first", signal.SIGTERM, [], marks=pytest.mark.slow),
        pytest.param("first", signal.SIGTERM, ["--no-confinement"], marks=pytest.mark.slow),
        pytest.param("serving", signal.SIGKILL, [], marks=pytest.mark.slow),
    ],
    ids=["kill", "kill-unconfined", "stop", "stop-unconfined", "kill-of-the-generation"],
)
def test_the_end_of_a_reloaded_server_leaves_no_process(start, victim, sent, flags):
    server = start(*flags)
    for name, kind in (("old", "container"), ("crashing", "python")):
        deploy(server, name, kind)
    server.reload()
    assert send(server, "crashing", "POST", say="last words", exit=3).status == 502
    await_fault(server, "crashing", "exited with status 3")
    await_line(server, "crashing", "last words")
    deploy(server, "new", "python")
    for name in ("old", "new"):
        call(server, name, child=1)
    (serving,) = await_generations(server, 1)
    family = procfs.family(server.pid)
    os.kill(server.pid if victim == "first" else serving, sent)
    assert (server.wait() == 0) == (sent == signal.SIGTERM)
    wait_until(lambda: not any(map(procfs.title, family)), "the end of every process")
