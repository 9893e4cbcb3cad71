"""What a function's pod is given, and what it is kept from."""

import base64
import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.cluster.owned import await_one, containers
from tests.e2e.install import PROBE, digest
from tests.e2e.traffic import call
from tests.harness.clients import fetch
from tests.harness.kubernetes import command, name_of
from tests.harness.release import CREDENTIALS

INSIDER = Path(__file__).with_name("insider.py")
FETCHER = "http://127.0.0.1:8000"
SECRET = "correct-horse-battery"
KINDS = ["poolmgr", "newdeploy"]


@pytest.fixture(scope="module")
def insiders(site):
    """By executor type, a function that has a secret and a config map."""
    site.cli("secret", "create", "--name", "db", "--from-literal", f"password={SECRET}")
    site.cli("configmap", "create", "--name", "tuning", "--from-literal", "mode=fast")
    names = {kind: f"{site.namespace}-{kind}" for kind in KINDS}
    for kind, name in names.items():
        limit = "--concurrency" if kind == "poolmgr" else "--maxscale"
        given = ["--secret", "db", "--configmap", "tuning", "--env-from-secret", "db/password:PASS"]
        site.deploy(name, *given, limit, "1", kind=kind, code=INSIDER)
    return names


@pytest.fixture(params=KINDS)
def insider(request, insiders):
    return insiders[request.param]


def test_secrets_and_config_maps_are_at_fissions_paths(site, insider):
    assert call(site, insider, read=f"/secrets/{site.namespace}/db/password")["text"] == SECRET
    assert call(site, insider, read=f"/configs/{site.namespace}/tuning/mode")["text"] == "fast"
    assert call(site, insider)["variables"]["PASS"] == SECRET


def test_a_secrets_value_is_in_no_other_object_and_in_no_log(site, insiders):
    kinds = ("functions", "deployments", "pods", "configmaps", "events")
    texts = [json.dumps(site.objects.select(kind)) for kind in kinds]
    pods = [pod for pods in site.release.pods.values() for pod in pods]
    pods += [await_one(site, "pods", functionName=name) for name in insiders.values()]
    for pod in pods:
        where = ["--namespace", pod["metadata"]["namespace"], "--all-containers"]
        texts.append(command("kubectl", "logs", name_of(pod), *where))
    for form in (SECRET, base64.b64encode(SECRET.encode()).decode()):
        assert not any(form in text for text in texts)


def test_a_function_has_no_kubernetes_token_and_no_platform_credential(site, insider):
    token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert call(site, insider, read=token)["text"] is None
    facts = call(site, insider)
    assert facts["user"] != 0
    platform = site.release.objects.get("secrets", CREDENTIALS)
    for secret in (platform, site.objects.get("secrets", "fissile-fetcher")):
        for value in secret["data"].values():
            assert base64.b64decode(value).decode(errors="replace") not in str(facts)

    pod = await_one(site, "pods", functionName=insider)
    spec = pod["spec"]
    assert spec["automountServiceAccountToken"] is False
    assert not spec.get("shareProcessNamespace")
    assert "serviceAccountToken" not in json.dumps(spec)
    assert CREDENTIALS not in json.dumps(spec)
    runtime = containers(pod)["python"]
    mounted = {mount["name"] for mount in runtime["volumeMounts"]}
    seen = [runtime.get("env"), *(each for each in spec["volumes"] if each["name"] in mounted)]
    assert "fissile-fetcher" not in json.dumps(seen)


def test_the_fetcher_refuses_calls_that_the_executor_has_not_sealed(site, insider):
    before = site.instances(insider)
    for path in ("/v1/load", "/v1/holdings", "/v1/release"):
        assert call(site, insider, post=FETCHER + path)["status"] == 401
    assert site.instances(insider) == before


def test_the_fetcher_answers_the_unsigned_calls_of_fissions_runtimes(site, insider):
    for path in ("/wsevent/start", "/wsevent/end", "/healthz", "/readiness-healthz"):
        assert call(site, insider, get=FETCHER + path)["status"] == 200


def test_a_pod_cannot_read_another_namespaces_archive(site, insiders, start):
    owner = start(python=False)
    owner.add_environment("python", "--poolsize", "0")
    code = owner.large_zip(PROBE.read_text())
    owner.cli("pkg", "create", "--name", "private", "--env", "python", "--deploy", code)
    assert digest(code) in owner.archives()

    storage = f"http://storagesvc.{site.release.namespace}.svc"
    for path in (
        "/v2/archives/{}",
        "/v2/downloads/{}",
        "/v2/downloads/{}?grant=00",
        "/v1/archive?id={}",
    ):
        url = storage + path.format(digest(code))
        assert call(site, insiders["poolmgr"], get=url)["status"] in (401, 403), path


def test_internal_services_want_credentials(site, insiders):
    path = f"/fission-function/{site.namespace}/{insiders['poolmgr']}"
    assert site.get(path)[0] == 404
    assert fetch(site.addresses["internal"], path)[0] == 401
    assert fetch(site.addresses["control"], "/v1/archive")[0] == 401
    (executor,) = site.release.reach(site.release.leader(), 8888)
    assert fetch(executor, "/")[0] == 401
    (triggers,) = site.release.reach(site.release.leader("triggers"), 8000)
    assert fetch(triggers, "/v1/async/dlq/list")[0] == 401


def test_a_function_gets_nothing_from_an_internal_service(site, insiders):
    def address(pod, port):
        return f"http://{pod['status']['podIP']}:{port}"

    release, insider = site.release, insiders["poolmgr"]
    itself = f"/fission-function/{site.namespace}/{insider}"
    for url, status in [
        (address(release.pods["router"][0], 8888) + itself, 404),
        (address(release.pods["router"][0], 8889) + itself, 401),
        (address(release.pods["storagesvc"][0], 8000) + "/v2/secrets", 401),
        (address(release.leader(), 8888) + "/", 401),
        (address(release.leader("triggers"), 8000) + "/v1/async/dlq/list", 401),
    ]:
        assert call(site, insider, get=url)["status"] == status, url


def test_the_queue_wants_a_credential(site):
    (url,) = site.release.reach(site.release.pods["queue"][0], 4222)
    address = urlsplit(url).hostname, urlsplit(url).port
    with socket.create_connection(address, timeout=30) as connection:
        lines = connection.makefile("rb")
        assert json.loads(lines.readline().removeprefix(b"INFO "))["auth_required"]
        connection.sendall(b"CONNECT {}\r\nPING\r\n")
        assert b"Authorization Violation" in lines.readline()


def test_the_fetcher_loads_an_archive_of_32_mib_in_5_mib_of_memory(site, name):
    code = site.zip({"main.py": PROBE.read_text(), "ballast": bytes(32 << 20)})
    site.deploy(name, code=code)
    pod = site.objects.get("pods", call(site, name)["instance"])
    status = Path(f"/proc/{site.release.process(pod, 'fetcher')}/status").read_text()
    kib = {field: int(size) for field, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    # The program's own pages depend on how it was built. The load test counts a release's too.
    assert kib["VmHWM"] - kib["RssFile"] <= 5 * 1024
