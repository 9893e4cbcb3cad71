"""`fissile check` on files and on one machine: what would not carry over, and the fix."""

import contextlib
import copy
import re

import pytest
import yaml

from tests.cluster.networking import NGINX
from tests.e2e.archiving import inline, saying
from tests.e2e.commandline import Offline
from tests.e2e.install import assert_refused
from tests.e2e.overlaps import SHARE_WITH, SPARING, TAKING, TRIGGER, among, as_files

pytestmark = pytest.mark.one_machine("it reads files, or the install of `serve`")


def resource(kind, name, **spec):
    metadata = {"name": name, "namespace": "shop"}
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def within(name, namespace="shop"):
    return {"name": name, "namespace": namespace}


def changed(original, **spec):
    """A second object, named `odd`."""
    return resource(original["kind"], "odd", **original["spec"] | spec)


REFERENCE = {"type": "name", "name": "hello"}
RUNTIME = {"image": "ghcr.io/fission/python-env"}
ENVIRONMENT = resource("Environment", "python", version=3, runtime=RUNTIME)
PACKAGE = resource(
    "Package", "hello", environment=within("python"), deployment=inline(saying("hi").encode())
)
FUNCTION = resource(
    "Function",
    "hello",
    environment=within("python"),
    package={"packageref": within("hello")},
    InvokeStrategy={"ExecutionStrategy": {"ExecutorType": "poolmgr"}},
)
ROUTE = resource("HTTPTrigger", "hello", relativeurl="/hi", methods=["GET"], functionref=REFERENCE)
TIMER = resource("TimeTrigger", "hello", cron="@daily", functionref=REFERENCE)
QUEUE = resource("MessageQueueTrigger", "hello", topic="orders", functionref=REFERENCE)
WATCH = resource(
    "KubernetesWatchTrigger", "hello", namespace="shop", type="pod", functionref=REFERENCE
)
SOUND = [ENVIRONMENT, PACKAGE, FUNCTION, ROUTE, TIMER, QUEUE, WATCH]

ON_THE_HOST = RUNTIME | {"podspec": {"hostNetwork": True, "containers": []}}
IN_FISSION = {
    "type": "url",
    "url": "http://storagesvc.fission/v1/archive?id=%2Ffission%2Ffission-functions%2F1f0c",
    "checksum": {"type": "sha256", "sum": "a" * 64},
}
# By a word that its finding has.
TROUBLE = {
    "spec.environment.namespace": changed(FUNCTION, environment=within("python", "shared")),
    "spec.secrets[0].namespace": changed(FUNCTION, secrets=[within("vault", "shared")]),
    "spec.namespace": changed(WATCH, namespace="shared"),
    "hostNetwork": changed(ENVIRONMENT, runtime=ON_THE_HOST),
    "spec.cron": changed(TIMER, cron="61 * * * *"),
    "oci": changed(PACKAGE, deployment={"type": "oci", "oci": {"image": "shop/hello:1"}}),
    "spec.tool": changed(FUNCTION, tool={"description": "Greets"}),
    "spec.state": changed(FUNCTION, state={"keyspace": "carts"}),
    "rabbitmq": changed(QUEUE, messageQueueType="rabbitmq"),
    "same requests": changed(ROUTE, methods=["POST", "GET"]),
    "from-fission": changed(PACKAGE, deployment=IN_FISSION),
    "Workflow": resource("Workflow", "odd", startAt="a", states={"a": {"type": "Succeed"}}),
    "FissionTenant": resource("FissionTenant", "odd", namespace="shop"),
}


@pytest.fixture
def offline(tmp_path):
    with contextlib.closing(Offline(tmp_path)) as offline:
        yield offline


@pytest.fixture
def check(offline):
    def check(objects, *flags):
        (offline.folder / "all.yaml").write_text(yaml.safe_dump_all(objects))
        return offline.run("check", "all.yaml", *flags)

    return check


def failures(done):
    """The text of each failed check, which ends with its fix. Any of them gives exit status 1."""
    checks = re.findall(r"^[√\N{MULTIPLICATION SIGN}] .*\n(?:  .*\n)*", done.stdout, re.MULTILINE)
    assert checks, done.stdout
    failed = [text for text in checks if not text.startswith("√")]
    assert all(re.search(r"^  Fix: \S", text, re.MULTILINE) for text in failed), done.stdout
    assert done.returncode == (1 if failed else 0), done.stdout + done.stderr
    return failed


def test_sound_objects_pass_without_a_server(check):
    assert failures(check(SOUND)) == []


def test_versions_aliases_and_provisioning_carry_over(check):
    version = resource(
        "FunctionVersion",
        "hello-v1",
        functionName="hello",
        functionUID="0b7c1f52-3d1e-4a86-9f04-6c2a5e8d7b19",
        functionGeneration=1,
        sequence=1,
        snapshot=copy.deepcopy(FUNCTION["spec"]),
        packageDigest=f"sha256:{'a' * 64}",
        publishedAt="2026-08-01T00:00:00Z",
    )
    alias = resource("FunctionAlias", "live", functionName="hello", version="hello-v1")
    timer = changed(TIMER, functionref=REFERENCE | {"alias": "live"})
    warm = changed(FUNCTION, provisionedConcurrency={"target": 2}, versioning={"mode": "auto"})
    assert failures(check([*SOUND, version, alias, timer, warm])) == []


@pytest.mark.parametrize("word", TROUBLE)
def test_what_would_not_carry_over_is_named_with_a_fix(check, word):
    found = failures(check([*SOUND, TROUBLE[word]]))
    assert any(word in text for text in found), found
    assert all("odd" in text for text in found), found


def test_every_finding_is_listed_and_only_strict_false_exits_0_for_them(check):
    objects = copy.deepcopy(list(TROUBLE.values()))
    for number, each in enumerate(objects):
        each["metadata"]["name"] = f"odd-{number:02}"
    found = failures(check(SOUND + objects))
    assert [each for each in objects if each["metadata"]["name"] not in "".join(found)] == []
    assert failures(check(SOUND + objects, "--strict")) == found
    assert check(SOUND + objects, "--strict=false").returncode == 0


def test_routes_clash_across_namespaces_but_not_across_methods_or_hosts(check):
    assert failures(check([*SOUND, changed(ROUTE, methods=["PUT"])])) == []
    assert failures(check([*SOUND, changed(ROUTE, host="shop.test")])) == []
    rival = ROUTE | {"metadata": within("odd", "stall")}
    assert any("stall/odd" in text for text in failures(check([*SOUND, rival])))


@pytest.mark.parametrize("case", among(TAKING, TRIGGER))
def test_a_route_that_takes_another_namespaces_requests_fails_unless_it_is_allowed(check, case):
    def found(**options):
        return failures(check(as_files(TAKING[case], **options)))

    (finding,) = found()
    for part in ("shop/newer", "stall/older", SHARE_WITH, "--share-routes"):
        assert part in finding
    assert found(annotations={SHARE_WITH: "shop"}) == []
    assert found(namespaces=("shop", "shop")) == []


@pytest.mark.parametrize("case", among(SPARING, TRIGGER))
def test_one_that_takes_nothing_passes(check, case):
    assert failures(check(as_files(SPARING[case]))) == []


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        ({"tls": "wildcard"}, "--shared-secret"),
        ({"annotations": {f"{NGINX}server-snippet": "deny all;"}}, "--shared-annotation"),
    ],
)
def test_a_route_whose_ingress_would_borrow_from_the_release_fails(check, config, setting):
    def found(config):
        exposed = changed(ROUTE, relativeurl="/odd", createingress=True, ingressconfig=config)
        return failures(check([*SOUND, exposed]))

    assert any("odd" in text and setting in text for text in found(config))
    assert found({"annotations": {f"{NGINX}ssl-redirect": "false"}}) == []


def test_a_list_from_kubectl_is_read_with_what_the_cluster_added(check):
    items = copy.deepcopy([*SOUND, TROUBLE["spec.tool"]])
    for item in items:
        item["metadata"] |= {"uid": "1", "resourceVersion": "7", "generation": 2}
        item["metadata"]["finalizers"] = ["fission.io/function-cleanup"]
        item["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
    (found,) = failures(check([{"apiVersion": "v1", "kind": "List", "items": items}]))
    assert "spec.tool" in found


def test_a_spec_folder_passes_and_is_read_with_other_files(offline):
    (offline.folder / "hello.py").write_text(saying("hi"))
    offline.cli("spec", "init")
    offline.cli("env", "create", "--spec", "--name", "python", "--image", "python")
    flags = ["--name", "hello", "--env", "python", "--code", "hello.py", "--url", "/hello"]
    offline.cli("fn", "create", "--spec", *flags)
    assert failures(offline.run("check", "specs")) == []
    (offline.folder / "flow.yaml").write_text(yaml.safe_dump(TROUBLE["Workflow"]))
    (found,) = failures(offline.run("check", "specs", "flow.yaml"))
    assert "Workflow" in found


def test_a_file_that_cannot_be_read_does_not_pass(offline):
    (offline.folder / "torn.yaml").write_text("kind: Function\nspec: [\n")
    assert_refused(offline.run("check", "absent.yaml"), "absent.yaml")
    done = offline.run("check", "torn.yaml")
    assert done.returncode == 1
    assert re.search(r"torn\.yaml:\d", done.stdout + done.stderr)


@pytest.mark.parametrize("objects", [[], [{"kind": "Fucntion"}]], ids=["empty", "other kinds"])
def test_files_without_a_resource_do_not_pass(check, objects):
    assert check(objects).returncode == 1


def test_on_one_machine_a_namespace_may_take_anothers_requests(start):
    server = start(python=False)
    for namespace, where in (("first", "--prefix=/shop"), ("second", "--url=/shop/cart")):
        flags = ["--name", "shop", "--namespace", namespace]
        server.cli("env", "create", *flags, "--image", "python", "--poolsize", "0")
        code = server.write("shop.py", saying(namespace))
        server.cli("fn", "create", *flags, "--env", "shop", "--code", code, "--no-wait")
        server.cli("route", "create", *flags, "--function", "shop", where)
    assert server.get("/shop/cart")[::2] == (200, b"second")
    assert failures(server.run("check")) == []


def test_an_install_is_checked_with_the_objects_of_all_its_namespaces(server):
    server.deploy("hello")
    assert failures(server.run("check")) == []
    server.create("triggers/messagequeue", TROUBLE["rabbitmq"])
    assert any("rabbitmq" in text for text in failures(server.run("check")))


def test_an_object_that_does_not_work_fails_the_check(server, name):
    flags = ["--env", "python", "--code", server.probe(), "--secret", "absent", "--no-wait"]
    server.cli("fn", "create", "--name", name, *flags)
    server.await_phase(name, "Failed")
    assert any(name in text and "absent" in text for text in failures(server.run("check")))


def test_a_server_that_does_not_answer_is_a_failed_check(offline):
    (found,) = failures(offline.run("check"))
    assert offline.url in found
