"""A tenant is a service account with every right to Fission's resources in one namespace."""

import base64
import json
from pathlib import Path

import pytest

from tests.cluster import manifests
from tests.cluster.manifests import application, await_condition
from tests.cluster.owned import await_one, everything
from tests.e2e.breaches import BREACHES, KEY, ROUTES, refusal
from tests.e2e.install import assert_refused
from tests.e2e.traffic import call, send
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import command
from tests.harness.release import CREDENTIALS

INSIDER = Path(__file__).with_name("insider.py")
FETCHERS_USER = 65532
RBAC = "rbac.authorization.k8s.io"


class Account:
    """Its Role has the statuses too, which is more than a tenant needs."""

    def __init__(self, site):
        rules = [{"apiGroups": ["fission.io"], "resources": ["*"], "verbs": ["*"]}]
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "tenant"},
            "subjects": [{"kind": "ServiceAccount", "name": "tenant"}],
        }
        named = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "tenant"}}
        site.objects.create("serviceaccounts", {"metadata": {"name": "tenant"}})
        role = named | {"kind": "Role", "rules": rules}
        manifests.kubectl(site, "apply", role, named | {"kind": "RoleBinding"} | binding)
        self.token = command("kubectl", "create", "token", "tenant", "-n", site.namespace).strip()
        config = json.loads(command("kubectl", "config", "view", "--minify", "--flatten", "-ojson"))
        config["users"][0]["user"] = {"token": self.token}
        config["contexts"][0]["context"]["namespace"] = site.namespace
        self.kubeconfig = site.write("kubeconfig", json.dumps(config))

    def kubectl(self, *words, stdin=""):
        return command("kubectl", "--kubeconfig", self.kubeconfig, *words, stdin=stdin)

    def create(self, *resources):
        """Kubernetes' own check of the schema is left to the API server."""
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": resources})
        self.kubectl("create", "--validate=false", "--filename", "-", stdin=items)

    def patch(self, function, change, *flags):
        self.kubectl(
            "patch", "function", function, "--type=merge", "-p", json.dumps(change), *flags
        )


@pytest.fixture(scope="module")
def tenant(site):
    return Account(site)


def await_answer(site, name):
    site.await_route(f"/{name}")
    wait_until(lambda: send(site, name).status == 200, "an answer")


def test_a_tenants_token_opens_its_own_resources_and_nothing_of_the_platforms(site, tenant):
    assert "python" in tenant.kubectl("get", "environments")
    home = site.release.namespace
    for words in (["secret", KEY], ["secret", CREDENTIALS, "-n", home], ["functions", "-n", home]):
        with pytest.raises(RuntimeError, match="Forbidden"):
            tenant.kubectl("get", *words)

    headers = {"Authorization": f"Bearer {tenant.token}", "X-Fissile-Token": tenant.token}
    (executor,) = site.release.reach(site.release.leader(), 8888)
    (triggers,) = site.release.reach(site.release.leader("triggers"), 8000)
    for service, path in [
        (site.addresses["control"], site.scoped("/v2/functions")),
        (site.addresses["control"], "/v1/archive"),
        (site.addresses["internal"], f"/fission-function/{site.namespace}/any"),
        (executor, "/"),
        (triggers, "/v1/async/dlq/list"),
    ]:
        assert fetch(service, path, headers=headers)[0] == 401, path


def test_no_deploying_token_is_made_for_the_namespace_that_has_the_installs_token(site, name):
    namespaces = f"{site.namespace},{site.release.namespace}"
    made = site.run(
        "token", "create", "--name", name, "--role", "deploy", "--namespaces", namespaces
    )
    assert_refused(made, "the install's own namespace")
    assert name not in site.cli("token", "list")


@pytest.mark.parametrize("group", BREACHES)
def test_what_a_tenant_writes_gets_the_verdict_that_the_api_gives(site, tenant, name, group):
    breaches = enumerate(BREACHES[group])
    resources = [breach.resource(site, f"{name}-{index}") for index, breach in breaches]
    paths = [f"/v2/{ROUTES[resource['kind']]}" for resource in resources]
    verdicts = [refusal(site, "POST", *pair) for pair in zip(paths, resources, strict=True)]
    tenant.create(*resources)
    for resource, problems in zip(resources, verdicts, strict=True):
        where = f"{resource['kind'].lower()}s", resource["metadata"]["name"]
        assert await_condition(site, *where, "Valid", "False")["message"] == "; ".join(problems)
    assert not [found for _, found in everything(site) if name in found]


def test_an_invalid_function_gets_no_pod_when_it_is_called(site, tenant, name):
    tenant.create(*application(site, name, secrets=[{"name": KEY, "namespace": site.namespace}]))
    await_condition(site, "functions", name, "Valid", "False")
    await_condition(site, "functions", name, "Ready", "False")
    site.await_route(f"/{name}")
    assert send(site, name, inspect=1).status >= 500
    assert everything(site, functionName=name) == set()


def test_a_revision_in_a_status_passes_the_validator_too(site, tenant, name):
    tenant.create(*application(site, name))
    await_answer(site, name)
    good = wait_until(lambda: site.status(name).get("lastGood"), "the last good revision")
    forgeries = {
        "secret": {"secrets": [KEY]},
        "variable": {"envFrom": [{"secretRef": {"name": KEY}}]},
        "account": {"pod": {"containers": [], "serviceAccountName": "tenant"}},
        # It comes last, and shows that the executor has read the statuses.
        "honest": {},
    }
    for case, change in forgeries.items():
        # It has no package, so only its status can give it code.
        function = f"{name}-{case}"
        tenant.create(manifests.function(site, function), manifests.trigger(function))
        await_condition(site, "functions", function, "Ready", "False")
        tenant.patch(function, {"status": {"lastGood": good | change}}, "--subresource=status")
        tenant.patch(function, {"metadata": {"labels": {"planned": "again"}}})
    await_answer(site, f"{name}-honest")
    for function in (f"{name}-{case}" for case, change in forgeries.items() if change):
        assert send(site, function).status >= 500, function
        assert everything(site, functionName=function) == set()


def test_pod_settings_that_are_allowed_do_not_lead_to_the_fetchers_key(site, tenant, name):
    podspec = {
        "shareProcessNamespace": True,
        "containers": [
            {"name": name, "securityContext": {"runAsUser": FETCHERS_USER}},
            {"name": "fetcher", "command": ["env"], "image": site.image("python")},
        ],
    }
    environment = manifests.environment(site, name, poolsize=0, podspec=podspec)
    tenant.create(environment, *application(site, name, INSIDER, env=name))
    await_answer(site, name)
    assert await_one(site, "pods", functionName=name)["spec"]["shareProcessNamespace"]
    facts = call(site, name)
    assert facts["user"] == FETCHERS_USER
    assert "fissile-fetcher" in facts["processes"]
    assert base64.b64decode(site.objects.get("secrets", KEY)["data"]["key"]).decode() not in str(
        facts
    )
