"""With two replicas of the control service and three NATS servers, any one pod may be killed."""

import json
from types import SimpleNamespace

import pytest

from tests.cluster import apiserver, lifecycle
from tests.cluster.at_work import submitting
from tests.cluster.networking import secret
from tests.cluster.owned import await_one, ready_pods
from tests.cluster.user import User
from tests.e2e.building import source_flags
from tests.e2e.deliveries import Recorder
from tests.e2e.fixtures import running
from tests.e2e.install import PROBE
from tests.e2e.traffic import call
from tests.harness.certificates import Authority
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import name_of

pytestmark = pytest.mark.alone

CLAIM = {
    "metadata": {"name": "shared-archives"},
    "spec": {
        "storageClassName": "spare",
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Gi"}},
    },
}
THREE_SERVERS = ["queue.nats.replicas=3", 'queue.nats.persistence.storageClass="spare"']
SHARED = 'control.persistence.accessMode="ReadWriteMany"'


@pytest.fixture(scope="module")
def authority(release, tmp_path_factory):
    """It has issued what is in the Secret `api`."""
    authority = Authority(tmp_path_factory.mktemp("authority"))
    identity = authority.issue(f"storagesvc.{release.namespace}.svc")
    pair = {"tls.crt": identity.certificate.read_text(), "tls.key": identity.key.read_text()}
    release.objects.create("secrets", secret("api", pair))
    yield authority
    release.objects.delete("secrets", "api")


def refusal_of(release, *settings):
    with pytest.raises(RuntimeError) as refused:
        release.upgrade(*settings)
    return str(refused.value)


@pytest.fixture(scope="module")
def moved(release, authority, new_note, tmp_path_factory):
    """An install in use is given its replicas, by the steps that the chart's refusal names."""
    apiserver.need_own()
    folder = tmp_path_factory.mktemp("site")
    if not release.objects.find("persistentvolumeclaims", name_of(CLAIM)):
        release.objects.create("persistentvolumeclaims", CLAIM)
    with lifecycle.installed_anew_afterwards(release), running(release, folder, routers=2) as site:
        site.deploy("warm", "--idletimeout", "3600")
        function = Recorder(site, new_note, "queued", "--async-retry-backoff", "1s")
        dead = function.submit("?status=400")
        function.await_dead_letters(1)
        function.hold()
        waiting = function.submit()
        function.await_calls(1, waiting)

        refusals = [refusal_of(release, *THREE_SERVERS), refusal_of(release, SHARED)]
        site.cli("export", "-A", "-o", folder / "backup.tar")
        release.objects.delete("statefulsets", "queue")
        function.release()
        release.upgrade(
            *THREE_SERVERS,
            SHARED,
            f'control.persistence.existingClaim="{name_of(CLAIM)}"',
            'control.tlsSecret="api"',
            "executor.builderIdleSeconds=3",
        )
        site.cli("import", "--requeue", folder / "backup.tar")
        yield SimpleNamespace(
            site=site, refusals=refusals, function=function, dead=dead, waiting=waiting
        )


@pytest.fixture(scope="module")
def server(moved):
    return moved.site


def test_what_would_lose_data_is_refused_with_steps_that_keep_it(moved):
    queue, archives = moved.refusals
    for step in ("export -A", "delete statefulset queue", "import --requeue"):
        assert step in queue
    assert "fissile-archives is not ReadWriteMany" in archives
    assert [letter["id"] for letter in moved.function.dead_letters()] == [moved.dead]
    moved.function.await_calls(2, moved.waiting)


def test_each_server_has_a_copy_of_each_stream(server):
    assert len(server.release.pods["queue"]) == 3
    for pod in server.release.pods["queue"]:
        state = json.loads(fetch(*server.release.reach(pod, 8222), "/jsz")[2])
        assert (state["streams"], state["meta_cluster"]["cluster_size"]) == (3, 3)


def replicas(release):
    """The URL of each."""
    one, other = (release.reach(pod, 8000)[0] for pod in release.pods["storagesvc"])
    return one, other


def statuses(release, credential):
    headers = {"Authorization": f"Bearer {credential}"}
    return [fetch(url, "/v2/functions", headers=headers)[0] for url in replicas(release)]


def test_a_session_works_on_each_replica_until_it_is_ended_on_one(server):
    first, second = replicas(server.release)
    ticket = server.cli("console", "--no-open").strip().partition("ticket=")[2]
    body = json.dumps({"ticket": ticket}).encode()
    session = json.loads(fetch(second, "/console/session", "POST", body)[2])["session"]
    assert fetch(first, "/console/session", "POST", body)[0] == 401
    assert statuses(server.release, session) == [200, 200]
    headers = {"Authorization": f"Bearer {session}"}
    assert fetch(first, "/console/session", "DELETE", headers=headers)[0] == 204
    wait_until(lambda: statuses(server.release, session) == [401, 401], "both to refuse it")


def test_a_named_token_works_on_each_replica_until_it_is_revoked_on_one(server, name):
    rights = ["--role", "deploy", "--namespaces", server.namespace]
    token = server.cli("token", "create", "--name", name, *rights).strip()
    kept = server.release.objects.get("configmaps", "fissile-credentials")
    assert (name in str(kept), token in str(kept)) == (True, False)
    for index, url in enumerate(replicas(server.release)):
        code = ["--env", "python", "--deploy", server.large_zip(PROBE.read_text())]
        create = ["fn", "create", "--name", f"{name}-{index}", *code]
        done = server.run(*create, FISSILE_URL=url, FISSILE_TOKEN=token)
        assert done.returncode == 0, done.stderr
        elsewhere = server.run(*create, "-n", "default", FISSILE_URL=url, FISSILE_TOKEN=token)
        assert (elsewhere.returncode, name in elsewhere.stderr) == (1, True), elsewhere.stderr
    server.cli("token", "revoke", "--name", name)
    wait_until(lambda: statuses(server.release, token) == [401, 401], "both to refuse it")


def test_the_service_has_the_api_over_tls(server, authority):
    url = f"https://storagesvc.{server.release.namespace}.svc"
    done = server.run("fn", "list", FISSILE_URL=url, SSL_CERT_FILE=str(authority.certificate))
    assert (done.returncode, "warm" in done.stdout) == (0, True), done.stderr


def test_a_builder_stops_when_it_is_idle_and_the_next_build_starts_it(server, name):
    for answer in ("one", "two"):
        flags = ["--name", f"{name}-{answer}"]
        server.cli("fn", "create", *flags, "--env", "python", *source_flags(server, answer=answer))
        assert server.cli("fn", "test", *flags) == answer
        wait_until(lambda: not ready_pods(server, envName="python"), "the builder to stop")
        assert await_one(server, "deployments", envName="python")["spec"]["replicas"] == 0


def control_pod(release, leads):
    """The Lease has the address that its holder advertises."""

    def found():
        holder = release.objects.get("leases", "fissile-control")["spec"].get("holderIdentity")
        pods = {f"{p['status']['podIP']}:8000" == holder: p for p in release.pods["storagesvc"]}
        return True in pods and pods[leads]

    return wait_until(found, "a replica to lead")


VICTIMS = {
    "control-leader": lambda release: control_pod(release, leads=True),
    "control-follower": lambda release: control_pod(release, leads=False),
    "executor": lambda release: release.leader(),
    # The test's own calls go to the first.
    "router": lambda release: release.routers[-1].pod,
    "triggers": lambda release: release.leader("triggers"),
    # Each in turn, since any may lead a stream.
    **{f"queue-{n}": lambda release, n=n: release.pods["queue"][n] for n in range(3)},
}


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_fails_no_command_tried_twice_no_cold_start_and_no_accepted_call(
    server, name, recorder, victim
):
    release, user = server.release, User(server, "warm")
    code = ["--env", "python", "--deploy", server.large_zip(PROBE.read_text())]
    server.cli("fn", "create", "--name", name, *code, "--no-wait")
    server.route(name)
    assert server.instances(name) == set()
    # An instance whose slots a killed router held is retired.
    call(server, "warm")
    pod = VICTIMS[victim](release)
    with submitting(recorder()), user.at_work():
        release.kill(pod)
        call(server, name)
        release.settle()
    print(*user.repeated, sep="\n")
