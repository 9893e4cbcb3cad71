"""What the chart lets each component do, and who may reach it."""

import itertools

import pytest

from tests.chart.rendering import COMPONENTS, EVERYTHING, NAMESPACE, Release, helm


def rights(release, component):
    """Each (namespace, resource, verb, name) of its account. None stands for all."""
    account = release.pod(component)["serviceAccountName"]
    subject = {"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}
    rules = {
        (role["kind"], role["metadata"].get("namespace"), role["metadata"]["name"]): role["rules"]
        for role in release.all("Role", "ClusterRole")
    }
    found = set()
    for binding in release.all("RoleBinding", "ClusterRoleBinding"):
        if subject in binding["subjects"]:
            role, namespace = binding["roleRef"], binding["metadata"].get("namespace")
            for rule in rules[role["kind"], namespace, role["name"]]:
                names = rule.get("resourceNames", [None])
                found.update(
                    itertools.product([namespace], rule["resources"], rule["verbs"], names)
                )
    return found


def callers(release, policy, port):
    """Who a policy lets in at a port: components, "functions", "others" or "anyone"."""
    found = set()
    for rule in release.spec("NetworkPolicy", policy)["ingress"]:
        if {"port": port} not in rule.get("ports", [{"port": port}]):
            continue
        if not rule.get("from"):
            return {"anyone"}
        for peer in rule["from"]:
            labels = peer.get("podSelector", {}).get("matchLabels")
            namespace = peer.get("namespaceSelector", {}).get("matchLabels")
            if labels == {"fissile/owned": "true"}:
                found.add("functions")
            elif labels and namespace == {"kubernetes.io/metadata.name": NAMESPACE}:
                found.update(release.selected(labels))
            else:
                found.add("others")
    return found


def test_no_credential_is_rendered_so_every_rendering_is_the_same():
    release = Release(EVERYTHING)
    assert not release.all("Secret", "ConfigMap")
    variables = [v for name in COMPONENTS for v in release.container(name)["env"]]
    assert [v["name"] for v in variables if "value" in v] == ["AUTH_USERNAME"]
    assert release.text == Release(EVERYTHING).text


def test_pods_meet_the_restricted_security_standard():
    release = Release(EVERYTHING)
    for name in COMPONENTS:
        pod = release.pod(name)["securityContext"]
        assert (pod["runAsNonRoot"], pod["seccompProfile"]) == (True, {"type": "RuntimeDefault"})
        assert release.container(name)["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_watched_namespaces_bound_every_right():
    release = Release({"watchNamespaces": ["a", "b"]})
    assert not release.all("ClusterRole", "ClusterRoleBinding")
    for name in COMPONENTS:
        assert release.flags(name, "--watch-namespace") == ["a", "b"]
        assert {right[0] for right in rights(release, name)} - {NAMESPACE} == {"a", "b"}
    at_home = {r[1:] for name in COMPONENTS for r in rights(release, name) if r[0] == NAMESPACE}
    assert at_home == {
        ("leases", "create", None),
        ("leases", "get", "fissile-executor"),
        ("leases", "update", "fissile-executor"),
        ("secrets", "create", None),
        ("secrets", "get", "fission-internal-auth"),
    }


def test_with_no_namespace_named_the_same_rights_hold_everywhere():
    one, every = Release({"watchNamespaces": ["a"]}), Release({"watchNamespaces": []})
    for name in COMPONENTS:
        assert every.flags(name, "--watch-namespace") == []
        assert rights(every, name) == {
            (None if namespace == "a" else namespace, *rest)
            for namespace, *rest in rights(one, name)
        }


def test_no_two_objects_collide_when_the_releases_own_namespace_is_watched():
    objects = Release({"watchNamespaces": [NAMESPACE, "a"]}).objects
    names = {(o["kind"], o["metadata"]["namespace"], o["metadata"]["name"]) for o in objects}
    assert len(names) == len(objects)


def test_the_router_only_reads_routes_and_only_the_executor_runs_pods():
    release = Release()
    assert {right[1:3] for right in rights(release, "router")} == set(
        itertools.product(["functions", "httptriggers"], ["list", "watch"])
    )
    assert not {right[1] for right in rights(release, "storagesvc")} & {"pods", "deployments"}
    assert not any("*" in right for name in COMPONENTS for right in rights(release, name))


def test_only_the_routers_public_ports_are_open_to_anyone():
    release = Release(EVERYTHING)
    expected = {
        ("router", 8888): {"anyone"},
        ("router", 8443): {"anyone"},
        ("router", 8889): {"storagesvc"},
        ("executor", 8888): {"router", "storagesvc"},
        ("storagesvc", 8000): {"executor", "functions"},
        **{(name, 8080): {"others"} for name in COMPONENTS},
    }
    ports = [(n, p["containerPort"]) for n in COMPONENTS for p in release.container(n)["ports"]]
    assert {port: callers(release, *port) for port in ports} == expected
    for name in COMPONENTS:
        selector = release.spec("NetworkPolicy", name)["podSelector"]["matchLabels"]
        assert release.selected(selector) == [name]


def test_no_scrapers_means_nobody_and_not_everybody():
    release = Release({"networkPolicy.metricsFrom": []})
    assert [callers(release, name, 8080) for name in COMPONENTS] == [set()] * len(COMPONENTS)


@pytest.mark.parametrize(
    "values",
    [
        {"watchNamespaces": ["a"]},
        {"watchNamespaces": [], "networkPolicy.functionNamespaces": ["a"]},
    ],
)
def test_function_pods_hear_only_the_router_and_the_executor(values):
    release = Release(values)
    (policy,) = (p for p in release.all("NetworkPolicy") if p["metadata"]["namespace"] == "a")
    assert policy["spec"]["podSelector"] == {"matchLabels": {"fissile/owned": "true"}}
    for port in (8888, 8000):
        assert callers(release, policy["metadata"]["name"], port) == {"router", "executor"}


@pytest.mark.parametrize(
    ("option", "component", "flag"),
    [
        ("fissionCli.unsignedStorage", "storagesvc", "--unsigned-storage"),
        ("fissionCli.publicFunctionPaths", "router", "--public-function-paths"),
    ],
)
def test_what_weakens_the_install_is_off_until_asked_for_and_then_warned_of(
    option, component, flag
):
    def notes(values):
        return helm("install", "fissile", "--dry-run=client", values=values).stdout.split("NOTES:")[
            1
        ]

    assert Release().flags(component, flag) == []
    assert "WARNING" not in notes({})
    assert Release({option: True}).flags(component, flag) == [""]
    assert f"WARNING: with {option}" in notes({option: True})
