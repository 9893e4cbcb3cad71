"""The REST API: its token, its errors, what it stores, and its watches."""

import contextlib
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import BROKEN, CLUSTERS_OWN, COLLECTIONS
from tests.e2e.traffic import call, send
from tests.harness.clients import fetch, wait_until


def authorization(server):
    return {"Authorization": f"Bearer {server.token}"}


def raw(server, method, path, body=None):
    return fetch(
        server.addresses["control"], server.scoped(path), method, body, authorization(server)
    )


def config_map(name, value="1", **metadata):
    return {"metadata": {"name": name, **metadata}, "data": {"key": value}}


def function(name, /, **spec):
    references = {"environment": {"name": "python"}, "package": {"packageref": {"name": name}}}
    return {"metadata": {"name": name}, "spec": references | spec}


def trigger(name, target, url):
    spec = {"relativeurl": url, "methods": ["GET"], "functionref": {"type": "name", "name": target}}
    return {"metadata": {"name": name}, "spec": spec}


@contextlib.contextmanager
def watch(server, query):
    """Gives a function that reads the next change of a config map."""
    connection = http.client.HTTPConnection(
        urlsplit(server.addresses["control"]).netloc, timeout=30
    )
    path = server.scoped(f"/v2/configmaps?watch=1&{query}")
    with contextlib.closing(connection):
        connection.request("GET", path, None, authorization(server))
        response = connection.getresponse()
        assert response.status == 200
        events = (json.loads(line) for line in response if line.strip())
        changes = ((event["type"], event["object"]) for event in events)
        yield lambda: next(each for each in changes if each[1]["metadata"]["name"] != CLUSTERS_OWN)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}], ids=["none", "wrong"])
def test_every_route_but_the_health_check_wants_the_token(server, headers):
    control = server.addresses["control"]
    paths = json.loads(raw(server, "GET", "/v2/apidocs.json")[2])["paths"]
    assert {f"/v2/{collection}" for collection in COLLECTIONS} <= paths.keys()
    del paths["/healthz"]
    for path, methods in paths.items():
        for method in methods:
            target = path.replace("{name}", "python").replace("{id}", "0" * 64)
            status, answered, body = fetch(control, target, method.upper(), None, headers)
            assert (status, json.loads(body)["reason"]) == (401, "Unauthorized"), (method, path)
            assert answered["WWW-Authenticate"] == "Bearer"
    assert fetch(control, "/healthz", headers=headers)[0] == 200


@pytest.mark.one_machine("the token is a file of the data folder")
def test_the_token_is_private_to_its_owner_or_comes_from_the_variable(server, start):
    assert (server.data / "token").stat().st_mode & 0o077 == 0
    other = start(python=False, env={"FISSILE_TOKEN": "chosen"})
    assert other.read("functions") == []
    assert fetch(other.addresses["control"], "/", headers=authorization(server))[0] == 401


def test_create_read_replace_and_delete(server, name):
    path = f"/v2/configmaps/{name}"
    created = server.create("configmaps", config_map(name))
    assert (created["name"], created["namespace"]) == (name, server.namespace)
    assert server.api("GET", path)[1]["metadata"] == created
    status, error = server.api("POST", "/v2/configmaps", config_map(name))
    assert (status, error["reason"]) == (409, "AlreadyExists")

    status, replaced = server.api("PUT", path, config_map(name, "2"))
    assert (status, replaced["uid"]) == (200, created["uid"])
    assert int(replaced["resourceVersion"]) > int(created["resourceVersion"])
    assert server.api("GET", path)[1]["data"] == {"key": "2"}

    assert server.api("DELETE", path) == (200, None)
    for method, body in (("GET", None), ("PUT", config_map(name)), ("DELETE", None)):
        status, error = server.api(method, path, body)
        assert (status, error["reason"]) == (404, "NotFound")


@pytest.mark.parametrize(
    ("collection", "resource", "fields"),
    [
        ("configmaps", {"data": {}}, ["metadata"]),
        ("configmaps", config_map("Not_Valid"), ["metadata.name"]),
        ("configmaps", config_map("a") | {"data": {"../key": ""}}, ["data"]),
        ("functions", function("a", concurrency="many"), ["spec.concurrency"]),
        (
            "functions",
            function("a", requestsPerPod=-1, functionTimeout=-1),
            ["spec.functionTimeout", "spec.requestsPerPod"],
        ),
        (
            "functions",
            function("a", secrets=[{"name": "key", "namespace": "other"}]),
            ["spec.secrets[0].namespace"],
        ),
        (
            "environments",
            {"metadata": {"name": "a"}, "spec": {"version": 4}},
            ["spec.runtime.image", "spec.version"],
        ),
        (
            "packages",
            {
                "metadata": {"name": "a"},
                "spec": {"environment": {"name": "python"}, "deployment": {"literal": "%%%"}},
            },
            ["spec.deployment.literal"],
        ),
        ("triggers/http", trigger("a", "a", "/{id:[}"), ["spec.relativeurl"]),
    ],
)
def test_an_invalid_resource_is_refused_with_the_fields_at_fault(
    server, collection, resource, fields
):
    before = server.contents()
    status, error = server.api("POST", f"/v2/{collection}", resource)
    assert (status, error["reason"]) == (422, "Invalid")
    assert sorted(problem["field"] for problem in error["problems"]) == fields
    assert all(field in error["message"] for field in fields)
    assert server.contents() == before


def test_a_replacement_cannot_rename_or_change_an_environments_version(server):
    stored = server.read("environments/python")
    for path, change, field in (
        ("other", {}, "metadata.name"),
        ("python", {"spec": stored["spec"] | {"version": 1}}, "spec.version"),
    ):
        status, error = server.api("PUT", f"/v2/environments/{path}", stored | change)
        assert (status, error["problems"][0]["field"]) == (422, field)


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/v2/functions", b"{", 400),
        ("GET", "/v2/functions?watch=1&resourceVersion=soon", None, 400),
        ("GET", "/v1/functions", None, 400),
        ("GET", "/v2/nothing", None, 404),
        ("PATCH", "/v2/functions/a", None, 405),
    ],
)
def test_other_errors_are_json_too(server, method, path, body, expected):
    status, headers, answer = raw(server, method, path, body)
    assert (status, json.loads(answer)["code"]) == (expected, expected)
    assert headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(
    ("path", "length", "status"),
    [
        ("/v2/archives", 10 << 30, b"413"),
        ("/v2/secrets", 100 << 20, b"413"),
        ("/v2/archives", 100 << 20, b"100"),
    ],
)
def test_a_body_is_asked_for_only_if_its_declared_length_is_within_the_limit(
    server, path, length, status
):
    control = urlsplit(server.addresses["control"])
    head = (
        f"POST {path} HTTP/1.1\r\nHost: control\r\nAuthorization: Bearer {server.token}\r\n"
        f"Content-Length: {length}\r\nExpect: 100-continue\r\n\r\n"
    )
    with socket.create_connection((control.hostname, control.port), timeout=30) as connection:
        connection.sendall(head.encode())
        assert connection.makefile("rb").readline().split()[1] == status


def test_go_zero_values_count_as_unset_and_they_and_unknown_fields_are_kept(server, name):
    server.cli("pkg", "create", "--name", name, "--env", "python", "--code", server.probe())
    strategy = {"ExecutorType": "", "MinScale": 0, "MaxScale": 0, "SpecializationTimeout": 0}
    written = function(
        name,
        InvokeStrategy={"ExecutionStrategy": strategy, "StrategyType": ""},
        concurrency=0,
        requestsPerPod=0,
        functionTimeout=0,
        secrets=None,
        resources={},
        future={"list": [1, None, "three"]},
    )
    written["metadata"]["creationTimestamp"] = None
    server.create("functions", written)
    server.route(name)
    assert call(server, name)["version"] == "v1"
    server.await_phase(name, "Available")
    assert server.read(f"functions/{name}")["spec"] == written["spec"]

    server.update(name, "--fntimeout", "9")
    spec = server.read(f"functions/{name}")["spec"]
    assert (spec["future"], spec["functionTimeout"]) == (written["spec"]["future"], 9)


def test_of_writers_that_read_the_same_version_exactly_one_wins(server, name):
    version = server.create("configmaps", config_map(name))["resourceVersion"]

    def write(index):
        change = config_map(name, f"by {index}", resourceVersion=version)
        return server.api("PUT", f"/v2/configmaps/{name}", change)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(write, range(8)))
    (winner,) = (index for index, (status, _) in enumerate(answers) if status == 200)
    assert [error["reason"] for status, error in answers if status == 409] == ["Conflict"] * 7
    assert server.read(f"configmaps/{name}")["data"] == {"key": f"by {winner}"}


def test_a_watch_adds_what_exists_and_follows_changes_in_its_namespace(server, name):
    namespace = server.add_namespace(name)
    path = f"/v2/configmaps/{name}?namespace={namespace}"
    server.create(f"configmaps?namespace={namespace}", config_map(name, namespace=namespace))
    with watch(server, f"namespace={namespace}") as change:
        server.create("configmaps", config_map(name, "elsewhere"))
        server.api("PUT", path, config_map(name, "2"))
        server.api("DELETE", path)
        seen = [(kind, found["data"]["key"]) for kind, found in (change() for _ in range(3))]
    assert seen == [("ADDED", "1"), ("MODIFIED", "2"), ("DELETED", "2")]


def test_a_watch_resumes_from_a_list_or_from_an_event(server, name):
    version = raw(server, "GET", "/v2/configmaps")[1]["X-Fissile-Resource-Version"]
    names = [f"{name}-{index}" for index in range(3)]
    for each in names:
        server.create("configmaps", config_map(each))
    for expected in names:
        with watch(server, f"resourceVersion={version}") as change:
            kind, found = change()
        assert (kind, found["metadata"]["name"]) == ("ADDED", expected)
        version = found["metadata"]["resourceVersion"]


@pytest.mark.one_machine("only the history in SQLite is bounded by its bytes")
def test_a_watch_from_a_forgotten_version_gets_410(server, name):
    version = server.create("configmaps", config_map(name))["resourceVersion"]
    for digit in "0123456789":
        assert (
            server.api("PUT", f"/v2/configmaps/{name}", config_map(name, digit * 10**6))[0] == 200
        )
    server.api("DELETE", f"/v2/configmaps/{name}")
    status, error = server.api("GET", f"/v2/configmaps?watch=1&resourceVersion={version}")
    assert (status, error["reason"]) == (410, "Expired")


def test_a_setting_that_is_not_honoured_comes_back_as_a_warning(server, name):
    written = function(name, resources={"limits": {"cpu": "1"}}, future=True)
    status, headers, _ = raw(server, "POST", "/v2/functions", json.dumps(written).encode())
    assert status == 201
    fields = sorted(warning.split(":")[0] for warning in headers.get_all("Warning"))
    ignored = ["spec.future"] if server.on_cluster else ["spec.future", "spec.resources.limits.cpu"]
    assert fields == [f'299 - "{field}' for field in ignored]


def test_a_dry_run_checks_and_stores_nothing(server, name):
    server.create("configmaps", config_map(name))
    before = server.contents()
    for method, path, resource, expected in (
        ("POST", "", config_map(f"{name}-new"), 201),
        ("POST", "", config_map("Not_Valid"), 422),
        ("POST", "", config_map(name), 409),
        ("PUT", f"/{name}", config_map(name, "2"), 200),
    ):
        assert server.api(method, f"/v2/configmaps{path}?dryRun=All", resource)[0] == expected
    assert server.contents() == before


def test_a_dry_run_of_a_stale_replacement_fails_as_the_write_would(server, name):
    path = f"/v2/configmaps/{name}"
    version = server.create("configmaps", config_map(name))["resourceVersion"]
    server.api("PUT", path, config_map(name, "2"))
    stale = config_map(name, "3", resourceVersion=version)
    assert server.api("PUT", f"{path}?dryRun=All", stale)[0] == 409


def test_a_delete_with_dry_run_deletes_nothing(server, name):
    server.create("configmaps", config_map(name))
    server.api("DELETE", f"/v2/configmaps/{name}?dryRun=All")
    assert server.read(f"configmaps/{name}")["data"] == {"key": "1"}


def test_a_triggers_conditions_say_why_it_does_not_serve(server, name):
    def await_both(which, status, reason):
        def holds(kind):
            found = server.condition(f"triggers/http/{which}", kind)
            return (found.get("status"), found.get("reason")) == (status, reason)

        wait_until(lambda: holds("Ready") and holds("RouteAdmitted"), reason)

    first, second = f"{name}-a", f"{name}-b"
    server.create("triggers/http", trigger(first, first, f"/{name}"))
    await_both(first, "False", "FunctionNotFound")
    assert server.get(f"/{name}")[0] == 404

    for each in (first, second):
        server.cli("fn", "create", "--name", each, "--env", "python", "--code", server.probe(each))
    await_both(first, "True", "RouteAdmitted")
    server.create("triggers/http", trigger(second, second, f"/{name}"))
    await_both(second, "False", "RouteConflict")
    server.await_route(f"/{name}")
    assert call(server, name)["version"] == first

    server.api("DELETE", f"/v2/triggers/http/{first}")
    await_both(second, "True", "RouteAdmitted")
    server.soon(lambda: call(server, name)["version"] == second, "the second function to answer")


def test_a_route_is_not_ready_while_its_function_cannot_load(server, name):
    path = f"triggers/http/{name}"
    server.deploy(name, "--no-wait", code=server.probe(on_load=BROKEN))
    assert send(server, name).status == 503
    await_condition(server, path, "Ready", "False", "FunctionNotReady")
    assert server.condition(path, "RouteAdmitted")["status"] == "True"
    server.update(name, code=server.probe())
    await_condition(server, path, "Ready", "True", "RouteAdmitted")


def test_a_deleted_functions_share_goes_to_the_others_until_it_is_back(server, name):
    def create(side):
        flags = ["--env", "python", "--code", server.probe(side)]
        server.cli("fn", "create", "--name", f"{name}-{side}", *flags)

    def answers():
        replies = [send(server, name) for _ in range(20)]
        return {
            reply.facts["version"] if reply.status == 200 else reply.status for reply in replies
        }

    path, shares = f"triggers/http/{name}", []
    for side in "ab":
        create(side)
        shares += ["--function", f"{name}-{side}", "--weight", "50"]
    server.cli("route", "create", "--name", name, "--url", f"/{name}", *shares)
    server.await_route(f"/{name}")
    server.cli("fn", "delete", "--name", f"{name}-b")
    server.soon(lambda: answers() == {"a"}, "only the other function to answer")
    degraded = await_condition(server, path, "Degraded", "True", "FunctionNotFound")
    assert f"{name}-b" in degraded["message"]

    create("b")
    wait_until(lambda: answers() == {"a", "b"}, "both to answer")
    wait_until(lambda: server.condition(path, "Degraded").get("status") != "True", "its recovery")
    for side in "ab":
        server.cli("fn", "delete", "--name", f"{name}-{side}")
    server.expect(404, f"/{name}")
    await_condition(server, path, "Ready", "False", "FunctionNotFound")


def test_a_new_trigger_cannot_take_the_requests_of_an_older_one(server, name):
    older, newer = f"{name}-z", f"{name}-a"
    for each in (older, newer):
        server.cli("fn", "create", "--name", each, "--env", "python", "--code", server.probe(each))
    server.create("triggers/http", trigger(older, older, f"/{name}"))
    time.sleep(1.1)  # Age is counted in whole seconds; within one, the name decides.
    server.create("triggers/http", trigger(newer, newer, f"/{name}"))
    server.create("triggers/http", trigger(name, newer, f"/{newer}"))
    server.await_route(
        f"/{newer}"
    )  # Routers take changes in order, so they then have the rival too.
    assert call(server, name)["version"] == older
