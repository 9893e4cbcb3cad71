"""A deploying token does all within its namespaces, and nothing that leads out of them."""

import contextlib
import json

import pytest

from tests.e2e.archiving import answer, archive_id, request, saying
from tests.e2e.backups import EVERY_COLLECTION, stored_objects
from tests.e2e.deliveries import Recorder
from tests.e2e.install import EXAMPLES, assert_refused
from tests.e2e.tokens import Holder
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster's tokens are of the whole release")

IN_SHOP = ("--role", "deploy", "--namespaces", "shop,spare")
OWN_RUNTIME = EXAMPLES / "own-environment/runtime"


@pytest.fixture(scope="module")
def ci(server):
    """It has the function `ours` in `shop`. `default` has `theirs`, with all that one can have."""
    server.cli("secret", "create", "--name", "theirs", "--from-literal", "password=hush")
    extras = ["--secret", "theirs", "--volume", "theirs:/data"]
    server.deploy("theirs", *extras, code=server.large_zip(saying("theirs")))
    for name, flags in {
        "theirs-api": ["--prefix", "/theirs/api"],
        "theirs-host": ["--prefix", "/", "--host", "theirs.test"],
    }.items():
        server.cli("route", "create", "--name", name, "--function", "theirs", *flags)
    ci = Holder(server, "ci", *IN_SHOP, namespace="shop")
    ci.cli("env", "create", "--name", "python", "--image", "python", "--poolsize", "0")
    code = ["--env", "python", "--code", server.probe()]
    ci.cli("fn", "create", "--name", "ours", *code, "--url", "/ours")
    return ci


@contextlib.contextmanager
def unchanged(server):
    def specs():
        objects = stored_objects(server).items()
        return {key: (it.get("spec"), it["metadata"].get("annotations")) for key, it in objects}

    before = specs()
    yield
    assert specs() == before


@pytest.mark.slow
def test_it_deploys_a_project_and_looks_after_it(server, ci):
    project = server.write("main.py", saying("first")).parent
    ci.cli("secret", "create", "--name", "key", "--from-literal", "a=1")
    deploy = ["deploy", project, "--name", "app", "-n", "shop"]
    ci.cli(*deploy, "--secret", "key", "--volume", "data:/data")
    assert answer(server, "app") == "first"
    (project / "main.py").write_text("print('loaded')\n" + saying("second"))
    ci.cli(*deploy)
    assert ci.cli("fn", "test", "--name", "app").strip() == "second"
    wait_until(lambda: "loaded" in ci.cli("fn", "log", "--name", "app"), "the log")
    ci.cli("secret", "update", "--name", "key", "--from-literal", "a=2")
    ci.cli("timer", "create", "--name", "app", "--function", "app", "--cron", "@yearly")
    assert "app" in ci.cli("top")
    ci.cli("export", "-n", "shop", "-o", project / "backup.tar")
    ci.cli("import", project / "backup.tar", "--dry-run")
    for kind in ("timer", "route", "fn"):
        ci.cli(kind, "delete", "--name", "app")


def test_it_applies_and_destroys_a_spec_folder(server, ci, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "large.zip").write_bytes(server.large_zip(saying("applied")).read_bytes())
    ci.cli("spec", "init")
    spare = ["--spec", "-n", "spare"]
    ci.cli("env", "create", "--name", "python", "--image", "python", "--poolsize", "0", *spare)
    ci.cli("fn", "create", "--name", "applied", "--env", "python", "--deploy", "large.zip", *spare)
    ci.cli("route", "create", "--function", "applied", "--url", "/applied", *spare)
    ci.cli("spec", "apply", "--wait", "--delete")
    assert answer(server, "applied") == "applied"
    assert "up to date" in ci.cli("spec", "apply")
    ci.cli("spec", "destroy")
    assert server.read("functions?namespace=spare") == []


@pytest.mark.parametrize("role", ["deploy", "read"])
def test_it_sees_nothing_of_another_namespace(server, ci, name, role):
    holder = Holder(server, name, "--role", role, "--namespaces", "shop", namespace="shop")
    assert "ours" in holder.cli("fn", "list", "-A")
    archive = archive_id(server, server.package_of("theirs"), "deployment")
    for path in (*EVERY_COLLECTION, "figures", "volumes", "archives"):
        status, _, listed = request(holder, "GET", f"/v2/{path}")
        assert status in (200, 403), path
        assert b"theirs" not in listed and archive.encode() not in listed, path
    for path in (
        *("functions/theirs", "functions/theirs/logs", "functions/theirs/logs/follow"),
        *("functions/theirs/pods", "environments/python/pods", "secrets/theirs", "volumes/theirs"),
        f"packages/{server.package_of('theirs')}/build",
    ):
        for query in ("", "?namespace=", "?namespace=default", "?namespace=shop&namespace=default"):
            assert holder.status("GET", path + query) in (400, 403), path + query
    assert holder.status("GET", "figures/history?name=theirs") == 403
    assert holder.status("GET", f"archives/{archive}?namespace=shop") in (403, 404)


def test_it_changes_nothing_in_another_namespace(server, ci):
    theirs = server.read("secrets/theirs")
    archive = archive_id(server, server.package_of("theirs"), "deployment")
    new = {"metadata": {"name": "new", "namespace": "default"}}
    with unchanged(server):
        for method, path, body in [
            ("POST", "configmaps", new),
            ("POST", "configmaps", {"metadata": {"name": "new"}}),
            ("POST", "configmaps?namespace=shop", new),
            ("PUT", "secrets/theirs", theirs),
            ("PUT", "secrets/theirs?namespace=shop", theirs),
            ("DELETE", "functions/theirs", None),
            ("DELETE", "volumes/theirs", None),
            ("DELETE", f"archives/{archive}?namespace=shop", None),
            *(("POST", f"functions/theirs/{verb}", None) for verb in ("load", "test", "restore")),
            ("POST", f"packages/{server.package_of('theirs')}/build", None),
            ("POST", "gc?namespace=shop", None),
        ]:
            refusals = (403, 422) if body and "shop" in path else (403,)
            assert ci.status(method, path, body) in refusals, (method, path)


def test_it_reaches_only_its_own_dead_letters(server, ci, new_note):
    theirs, ours = (
        Recorder(server, new_note, "failing", namespace=it) for it in ("default", "shop")
    )
    letters = {function: function.submit("?status=400") for function in (theirs, ours)}
    for function in letters:
        function.await_dead_letters(1)
    assert json.loads(ci.cli("fn", "dlq", "show", "--id", letters[ours]))["namespace"] == "shop"
    for query in ("", "&namespace=shop", "&namespace=default"):
        assert ci.status("GET", f"deadletters/show?id={letters[theirs]}{query}") in (403, 404)
        assert (
            letters[theirs].encode() not in request(ci, "GET", f"/v2/deadletters/list?{query}")[2]
        )
        for verb in ("redrive", "purge"):
            ci.status("POST", f"deadletters/{verb}?{query}", {"ids": [letters[theirs]]})
        ci.status("POST", f"deadletters/purge?{query}", {"all": True})
    page = server.read("queue?namespace=default")
    for query in ("", "?namespace=default"):
        assert (
            ci.status("GET", f"queue{query}") == 403
            or ci.api("GET", f"/v2/queue{query}")[1]["calls"] == []
        )
    for query in ("", "?namespace=shop"):
        assert ci.status("POST", f"queue{query}", page) in (400, 403)
    assert (ours.dead_letters(), len(theirs.dead_letters()), len(theirs.calls())) == ([], 1, 1)


ROUTE = ["route", "create", "--name", "new", "--function", "ours"]
WAYS_OUT = {
    "mount": (["fn", "update", "--name", "ours", "--mount", f"{EXAMPLES}:/mnt:ro"], "mount"),
    "container": (["fn", "run-container", "--name", "new", "--command", "sleep 1"], "container"),
    "runtime": (["env", "create", "--name", "new", "--image", OWN_RUNTIME], "path"),
    "changed-runtime": (["env", "update", "--name", "python", "--image", OWN_RUNTIME], "path"),
    "builder": (["env", "update", "--name", "python", "--builder", OWN_RUNTIME], "path"),
    "under-a-prefix": ([*ROUTE, "--url", "/theirs/api/login"], "namespace"),
    "longer-prefix": ([*ROUTE, "--prefix", "/theirs/api/v2"], "namespace"),
    "their-host": ([*ROUTE, "--url", "/login", "--host", "theirs.test"], "namespace"),
    "their-path-on-a-host": ([*ROUTE, "--url", "/theirs", "--host", "localhost"], "namespace"),
    "ingress": ([*ROUTE, "--url", "/new", "--createingress"], "Ingress"),
    "broker": (["mqt", "create", "--function", "ours", "--topic", "orders"], "broker"),
    "destination": (["fn", "update", "--name", "ours", "--async-on-success-topic", "a"], "broker"),
    "garbage": (["archive", "gc"], "the install's token"),
}


@pytest.mark.parametrize(("command", "cause"), WAYS_OUT.values(), ids=WAYS_OUT)
def test_a_way_out_is_refused_with_its_cause(server, ci, command, cause):
    with unchanged(server):
        assert_refused(ci.run(*command), cause)


POD = {"containers": [{"name": "a", "image": "a"}], "nodeName": "another"}


@pytest.mark.parametrize(
    ("path", "change", "status"),
    [
        ("environments/python", {"runtime": {"image": "python", "podspec": POD}}, 403),
        ("functions/ours", {"podspec": POD}, 403),
        ("functions/ours", {"secrets": [{"name": "theirs", "namespace": "default"}]}, 422),
        ("functions/ours", {"environment": {"name": "python", "namespace": "default"}}, 422),
    ],
    ids=["environments-pod-spec", "pod-spec", "their-secret", "their-environment"],
)
def test_so_is_one_that_only_the_api_can_ask_for(server, ci, path, change, status):
    resource = server.read(path := f"{path}?namespace=shop")
    resource["spec"].update(change)
    del resource["metadata"]["resourceVersion"]
    with unchanged(server):
        refusal = ci.api("PUT", f"/v2/{path}", resource)
    assert refusal[0] == status, refusal


def test_it_may_neither_make_a_secret_for_a_service_account_nor_turn_one_into_that(
    server, ci, name
):
    plain = {"metadata": {"name": name, "namespace": "shop"}, "data": {"a": "MQ=="}}
    annotations = {"kubernetes.io/service-account.name": "default"}
    for_account = plain | {"metadata": plain["metadata"] | {"annotations": annotations}}
    path = f"secrets/{name}?namespace=shop"

    def assert_forbidden(method, path):
        with unchanged(server):
            status, error = ci.api(method, f"/v2/{path}", for_account)
        assert (status, "service account" in error["message"]) == (403, True), error

    assert_forbidden("POST", "secrets?namespace=shop")
    assert ci.status("POST", "secrets?namespace=shop", plain) == 201
    assert_forbidden("PUT", path)
    assert server.api("PUT", f"/v2/{path}", for_account)[0] == 200
    annotations["kubernetes.io/service-account.name"] = "another"
    assert_forbidden("PUT", path)


def test_it_may_keep_a_mount_that_the_owner_gave_and_not_change_it(server, ci, name, tmp_path):
    function, mount = ["--name", name, "-n", "shop"], f"{tmp_path}:{tmp_path}"
    code = ["--env", "python", "--code", server.probe()]
    server.cli("fn", "create", *function, *code, "--mount", f"{mount}:ro")
    ci.cli("fn", "update", *function, "--code", server.probe("v2"))
    assert "v2" in ci.cli("fn", "test", *function)
    assert_refused(ci.run("fn", "update", *function, "--mount", mount), "mount")


def test_it_runs_an_archive_only_if_it_has_the_content(server, ci):
    theirs = server.read(f"packages/{server.package_of('theirs')}")["spec"]["deployment"]

    def create(part):
        spec = {"environment": {"name": "python", "namespace": "shop"}, part: theirs}
        metadata = {"name": "borrowed", "namespace": "shop"}
        return ci.status("POST", "packages?namespace=shop", {"metadata": metadata, "spec": spec})

    assert (create("deployment"), create("source")) == (403, 403)
    content = server.archive_file(theirs["checksum"]["sum"]).read_bytes()
    assert request(ci, "POST", "/v2/archives?namespace=default", b"other")[0] == 403
    assert request(ci, "POST", "/v2/archives?namespace=shop", content)[0] == 201
    assert create("deployment") == 201


def test_without_confinement_it_may_not_write(start):
    server = start("--no-confinement", python=False)
    ci = Holder(server, "ci", *IN_SHOP, namespace="shop")
    assert_refused(ci.run("env", "create", "--name", "python", "--image", "python"), "confine")
    ci.cli("env", "list")
