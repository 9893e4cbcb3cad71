"""What clients, function code and the authors of resources are kept from."""

import json

import pytest

from tests.e2e.breaches import (
    BREACHES,
    ROUTES,
    Breach,
    everywhere,
    harmless,
    in_container,
    in_pod,
    refusal,
)
from tests.e2e.deliveries import ASYNC, accepted, await_condition
from tests.e2e.install import assert_refused
from tests.e2e.projects import Project
from tests.e2e.traffic import call
from tests.harness.clients import fetch, wait_until

pytestmark = pytest.mark.one_machine("tests/cluster has test_guards.py and test_tenants.py")

CONTROL_PATHS = ["/specialize", "/v2/specialize"]


@pytest.fixture(scope="module")
def neighbour(server):
    """Another namespace, with an environment and a secret."""
    namespace = server.add_namespace("neighbour")
    server.add_environment("python", "--poolsize", "0", "-n", namespace)
    server.cli("secret", "create", "--name", "theirs", "--from-literal", "a=b", "-n", namespace)
    return namespace


def prefix_route(server, function):
    path = f"/{function.name}"
    flags = ["--function", function.name, "--prefix", path, "--method", "POST"]
    server.cli("route", "create", "--name", function.name, "--async-header", *flags)
    server.await_route(path)
    return path


def test_the_public_listener_serves_no_internal_service_even_with_the_token(server):
    documented = server.read("apidocs.json")["paths"].keys() - {"/"}
    paths = [path.replace("{name}", "python").replace("{id}", "0" * 64) for path in documented]
    paths += ["/metrics", "/console/", "/v1/archive", "/v1/async/dlq/list", "/v2/executor/link"]
    headers = {"Authorization": f"Bearer {server.token}", "X-Fissile-Token": server.token}
    for path in paths:
        for method in ("GET", "POST"):
            assert server.get(path, method=method, headers=headers)[0] == 404, (method, path)


def test_the_apis_listener_wants_a_credential_for_what_its_document_leaves_out(server):
    archive = "0" * 64
    for path in ("/v2/executor/link", "/v1/archive", "/v1/async/dlq/list", "/v2/absent"):
        for method in ("GET", "POST"):
            assert fetch(server.addresses["control"], path, method)[0] == 401, (method, path)
    for grant in ("", "?grant=", f"?grant={server.token}"):
        assert fetch(server.addresses["control"], f"/v2/downloads/{archive}{grant}")[0] == 401


def test_neither_an_async_call_nor_a_timer_reaches_a_control_path(server, recorder):
    function = recorder()
    route = prefix_route(server, function)
    timers = [f"{function.name}-{index}" for index, _ in enumerate(CONTROL_PATHS)]
    for timer, path in zip(timers, CONTROL_PATHS, strict=True):
        status, _, body = server.get(route + path, method="POST", headers=ASYNC)
        assert status == 404, body
        flags = ["--function", function.name, "--cron", "@every 1s", "--subpath", path]
        server.cli("timer", "create", "--name", timer, *flags)
    for timer in timers:
        # The runtime would answer with another status.
        wait_until(
            lambda timer=timer: (
                "404" in str(server.condition(f"triggers/time/{timer}", "Delivering"))
            ),
            "the router's refusal",
        )
        server.api("DELETE", f"/v2/triggers/time/{timer}")
    assert function.calls() == []


def test_a_routes_authentication_service_is_never_a_control_path(server, name):
    # It lets every request pass, at any path.
    server.deploy(name, "--minscale", "1", kind="container")
    (instance,) = server.read(f"functions/{name}/pods")
    for index, path in enumerate(["/check", *CONTROL_PATHS]):
        route = harmless(server, "HTTPTrigger", f"{name}-{index}")
        route["spec"]["functionref"]["name"] = name
        route["metadata"]["annotations"] = {
            "fissile/auth-url": f"http://{instance['address']}{path}"
        }
        server.create("triggers/http", route)
        server.await_route(f"/{name}-{index}")
        assert server.get(f"/{name}-{index}")[0] == (500 if index else 200), path


def test_no_subpath_leads_a_queued_call_into_another_namespace(server, recorder, neighbour):
    theirs = recorder(namespace=neighbour)
    ours = recorder()
    route = prefix_route(server, ours)
    target = f"/{neighbour}/{theirs.name}"
    headers = ASYNC | {"X-Fissile-Call-Namespace": neighbour}
    subpaths = [f"/..{target}", f"/%2e%2e{target}"]
    for subpath in subpaths:
        accepted(server.get(route + subpath, method="POST", headers=headers))
    flags = ["--function", ours.name, "--cron", "@every 1s", "--subpath", f"/a/../..{target}"]
    server.cli("timer", "create", "--name", ours.name, *flags)
    expected = {*subpaths, flags[-1]}
    wait_until(lambda: {made.target for made in ours.calls()} == expected, "each at its function")
    server.api("DELETE", f"/v2/triggers/time/{ours.name}")
    assert theirs.calls() == []


def test_a_name_finds_nothing_in_another_namespace(server, name, neighbour):
    flags = ["--env", "python", "--code", server.probe()]
    server.cli("fn", "create", "--name", name, *flags, "--no-wait", "-n", neighbour)
    route = harmless(server, "HTTPTrigger", name)
    route["spec"]["functionref"]["name"] = name
    server.create("triggers/http", route)
    await_condition(server, f"triggers/http/{name}", "Ready", "False", "FunctionNotFound")
    assert server.get(f"/{name}")[0] == 404

    server.cli("fn", "create", "--name", f"{name}-ours", *flags, "--no-wait")
    server.edit(f"functions/{name}-ours", secrets=[{"name": "theirs"}])
    status, error = server.api("POST", f"/v2/functions/{name}-ours/load")
    assert (status, "secret 'theirs' does not exist" in error["message"]) == (422, True)


def test_no_function_inherits_the_servers_credentials(start):
    names = ["FISSILE_TOKEN", "AUTH_PASSWORD", "JWT_SIGNING_KEY", "AWS_SECRET_ACCESS_KEY"]
    secrets = {name: f"hush-{name.lower()}-{'0' * 32}" for name in names}
    server = start(env=secrets)
    for kind in ("poolmgr", "container"):
        server.deploy(kind, kind=kind)
        variables = call(server, kind, inspect=1)["variables"]
        assert "FISSILE_ROUTER_URL" in variables
        assert "hush-" not in json.dumps(variables)


@pytest.mark.parametrize("group", BREACHES)
def test_create_update_and_the_cli_refuse_alike(server, name, tmp_path, group):
    project, resources, complaints = Project(server, tmp_path, server.namespace), [], []
    for index, breach in enumerate(BREACHES[group]):
        own, path = f"{name}-{index}", f"/v2/{ROUTES[breach.kind]}"
        resources.append(breach.resource(server, own))
        # Without one, `spec apply` moves the references into the current namespace.
        resources[-1]["metadata"]["namespace"] = server.namespace
        problems = refusal(server, "POST", path, resources[-1])
        assert all(problem.startswith(breach.field) for problem in problems), (breach, problems)
        assert refusal(server, "POST", f"{path}?dryRun=1", resources[-1]) == problems
        server.create(ROUTES[breach.kind], harmless(server, breach.kind, own))
        assert refusal(server, "PUT", f"{path}/{own}", resources[-1]) == problems
        assert server.api("DELETE", f"{path}/{own}")[0] == 200
        # A spec folder cannot hold a canary.
        complaints += problems if breach.kind != "CanaryConfig" else []
    project.declare("breaches", *resources)
    done = project.run("spec", "apply")
    assert_refused(done)
    assert [each for each in complaints if each not in done.stdout + done.stderr] == []


def test_a_list_does_not_pass_for_an_object(server):
    package = Breach("Package", "spec deployment checksum", []).resource(server, "dry")
    (problem,) = refusal(server, "POST", "/v2/packages?dryRun=1", package)
    assert problem.startswith("spec.deployment.checksum: ")


UNCONFINED = {"type": "Unconfined"}
CONTEXTS = {
    "seccompProfile": UNCONFINED,
    "appArmorProfile": UNCONFINED,
    "seLinuxOptions": {"type": "spc_t"},
    "windowsOptions": {"hostProcess": True},
}
# The node makes these calls, and no NetworkPolicy holds it back.
AIMED = {"host": "127.0.0.1", "port": 80}
BEYOND_BASELINE = {
    **{f"pod-{key}": in_pod(securityContext={key: value}) for key, value in CONTEXTS.items()},
    **{key: in_container(securityContext={key: value}) for key, value in CONTEXTS.items()},
    "probe-host": in_container(livenessProbe={"tcpSocket": AIMED}),
    "hook-host": in_container(lifecycle={"postStart": {"httpGet": AIMED}}),
}


@pytest.mark.parametrize("setting", BEYOND_BASELINE)
def test_no_pod_setting_lifts_the_nodes_own_confinement(server, setting):
    for breach in everywhere(BEYOND_BASELINE[setting]):
        path = f"/v2/{ROUTES[breach.kind]}?dryRun=1"
        (problem,) = refusal(server, "POST", path, breach.resource(server, "dry"))
        assert problem.startswith(breach.field)


def test_no_annotation_of_an_environment_lifts_apparmor_from_its_pods(server):
    key = "container.apparmor.security.beta.kubernetes.io/dry"
    environment = harmless(server, "Environment", "dry")
    environment["metadata"]["annotations"] = {key: "unconfined"}
    (problem,) = refusal(server, "POST", "/v2/environments?dryRun=1", environment)
    assert key in problem
