"""What the chart lets each component do, and who may reach it."""

import itertools
from urllib.parse import urlsplit

import pytest

from tests.chart.rendering import COMPONENTS, EVERYTHING, NAMESPACE, WORKLOADS, Release, notes

READ = ["list", "watch"]
READ_AND_WRITE = ["get", *READ, "create", "update", "delete"]
TRIGGER_KINDS = ["timetriggers", "messagequeuetriggers", "kuberneteswatchtriggers"]
RELEASE_KINDS = ["functionversions", "functionaliases"]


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
    for rule in release.spec("NetworkPolicy", policy)["ingress"] or []:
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
    assert release.names("Secret", "ConfigMap") == {f"fissile-{NAMESPACE}-dashboard"}
    variables = [v for name in (*COMPONENTS, "logger") for v in release.container(name)["env"]]
    assert [v["name"] for v in variables if "value" in v] == ["AUTH_USERNAME"]
    assert release.text == Release(EVERYTHING).text


def test_pods_meet_the_restricted_security_standard():
    release = Release(EVERYTHING)
    for pod in map(release.pod, [*WORKLOADS, "dismantle"]):
        user = pod["securityContext"]
        assert (user["runAsNonRoot"], user["seccompProfile"]) == (True, {"type": "RuntimeDefault"})
        for container in pod["containers"] + pod.get("initContainers", []):
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            }


def test_on_openshift_no_pod_but_the_loggers_names_a_user_or_a_group():
    usual, assigned = Release({**EVERYTHING, "openShift": False}), Release(EVERYTHING)
    for name in (*WORKLOADS, "dismantle"):
        before, after = (release.pod(name)["securityContext"] for release in (usual, assigned))
        assert dict(after, runAsUser=10001, runAsGroup=10001, fsGroup=10001) == before != after
        assert not after.keys() & {"runAsUser", "runAsGroup", "fsGroup"}
    assert assigned.pod("logger") == usual.pod("logger")


def test_each_account_has_its_own_components_annotations():
    sections = {name: name for name in (*COMPONENTS, "logger")} | {"storagesvc": "control"}
    values = {f"{s}.serviceAccountAnnotations": {"role": name} for name, s in sections.items()}
    release = Release({"logger": dict(EVERYTHING["logger"]), **values})
    accounts = [account["metadata"] for account in release.all("ServiceAccount")]
    assert {account["name"]: account["annotations"] for account in accounts} == {
        release.pod(name)["serviceAccountName"]: {"role": name} for name in sections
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
        ("leases", "get", "fissile-triggers"),
        ("leases", "update", "fissile-triggers"),
        ("leases", "get", "fissile-control"),
        ("leases", "update", "fissile-control"),
        ("configmaps", "get", "fissile-credentials"),
        ("configmaps", "update", "fissile-credentials"),
        ("secrets", "create", None),
        ("secrets", "get", "fission-internal-auth"),
        *(("ingresses", verb, None) for verb in READ_AND_WRITE),
        *(("configmaps", verb, None) for verb in READ_AND_WRITE if verb != "get"),
    }


def test_the_control_service_keeps_its_lease_and_credentials_without_a_ledger_of_routes():
    release = Release({"watchNamespaces": ["a"], "router.shareRoutes": True})
    at_home = {right[1:] for right in rights(release, "storagesvc") if right[0] == NAMESPACE}
    assert {right for right in at_home if right[0] != "ingresses"} == {
        *itertools.product(["leases", "configmaps"], ["create"], [None]),
        *itertools.product(["leases"], ["get", "update"], ["fissile-control"]),
        *itertools.product(["configmaps"], ["get", "update"], ["fissile-credentials"]),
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
    objects = Release({**EVERYTHING, "watchNamespaces": [NAMESPACE, "a"]}).objects
    names = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects}
    assert len(names) == len(objects)


def test_the_router_only_reads_routes_and_only_the_executor_runs_pods():
    release = Release({"watchNamespaces": ["a"]})
    assert {right[:3] for right in rights(release, "router")} == {
        *itertools.product(
            ["a"], ["functions", *RELEASE_KINDS, "httptriggers", "canaryconfigs"], READ
        ),
        *itertools.product([NAMESPACE], ["configmaps"], READ),
    }
    assert not {right[1] for right in rights(release, "storagesvc")} & {"pods", "deployments"}
    assert not any("*" in right for name in COMPONENTS for right in rights(release, name))


def gained(values, watched):
    """The rights that these values add, by component, as (namespace, resource, verb)."""
    base = {"watchNamespaces": watched}
    before, after = Release(base), Release({**base, **values})
    return {
        name: {right[:3] for right in rights(after, name) - rights(before, name)}
        for name in COMPONENTS
    }


@pytest.mark.parametrize(("watched", "where"), [(["a"], ["a", NAMESPACE]), ([], [None])])
def test_an_ingress_controller_reads_what_it_serves_and_writes_only_its_reports(watched, where):
    found = gained({"ingress.enabled": True}, watched)
    classes = {(None, "ingressclasses", verb) for verb in READ}
    served = ["ingresses", "services", "endpointslices", "secrets"]
    assert found["router"] == {*itertools.product(where, served, READ), *classes}
    assert found["executor"] == set()
    held_already = set(itertools.product([NAMESPACE], ["ingresses"], READ))
    assert found["storagesvc"] | held_already == {
        *itertools.product(where, ["ingresses", "services"], READ),
        *itertools.product(where, ["ingresses/status"], ["patch"]),
        *itertools.product(where, ["events"], ["create"]),
        *classes,
        *held_already,
    }


@pytest.mark.parametrize(
    ("option", "component", "expected"),
    [
        ("router.readSecrets", "router", (["a"], ["secrets"], READ)),
        ("gatewayRoutes.enabled", "storagesvc", ([NAMESPACE], ["httproutes"], READ_AND_WRITE)),
    ],
)
def test_a_switch_adds_only_the_right_that_it_needs(option, component, expected):
    nothing = {name: set() for name in COMPONENTS}
    assert gained({option: True}, ["a"]) == {
        **nothing,
        component: set(itertools.product(*expected)),
    }


def test_the_triggers_read_what_they_serve_or_watch_and_write_only_statuses_and_their_lease():
    watched = ["pods", "services", "replicationcontrollers", "jobs"]
    assert rights(Release({"watchNamespaces": ["a"]}), "triggers") == {
        *itertools.product(["a"], ["functions", *watched], READ, [None]),
        *itertools.product(["a"], [*TRIGGER_KINDS, *RELEASE_KINDS], ["get", *READ], [None]),
        *(("a", f"{kind}/status", "patch", None) for kind in TRIGGER_KINDS),
        ("a", "secrets", "get", None),
        (NAMESPACE, "leases", "create", None),
        *itertools.product([NAMESPACE], ["leases"], ["get", "update"], ["fissile-triggers"]),
    }


def test_an_extra_watch_rule_lets_the_triggers_list_and_watch_and_nothing_else():
    rules = [
        {"apiGroups": [""], "resources": ["configmaps"]},
        {"apiGroups": ["example.test"], "resources": ["*"]},
    ]
    assert gained({"triggers.extraWatchRules": rules}, ["a"]) == {
        **{name: set() for name in COMPONENTS},
        "triggers": set(itertools.product(["a"], ["configmaps", "*"], READ)),
    }


@pytest.mark.parametrize(("watched", "where"), [(["a", "b"], ["a", "b"]), ([], [None])])
def test_the_logger_only_lists_pods_and_gives_the_others_no_right(watched, where):
    logger = {"logger": EVERYTHING["logger"]}
    release = Release({**logger, "watchNamespaces": watched})
    assert rights(release, "logger") == set(itertools.product(where, ["pods"], READ, [None]))
    assert release.flags("logger", "--watch-namespace") == watched
    assert not any(gained(logger, watched).values())


@pytest.mark.parametrize("enabled", [True, False])
def test_the_control_service_manages_every_kind_of_trigger_even_if_none_is_served(enabled):
    release = Release({"watchNamespaces": ["a"], "triggers.enabled": enabled})
    assert rights(release, "storagesvc") >= {
        *itertools.product(["a"], TRIGGER_KINDS, READ_AND_WRITE, [None]),
        *(("a", f"{kind}/status", "patch", None) for kind in TRIGGER_KINDS),
    }


@pytest.mark.parametrize(
    ("kind", "getters"),
    [
        ("canaryconfigs", ["executor"]),
        *((kind, ["executor", "triggers"]) for kind in RELEASE_KINDS),
    ],
)
def test_only_the_control_service_writes_canaries_versions_and_aliases(kind, getters):
    release = Release({"watchNamespaces": ["a"]})
    found = {(n, *r[:3]) for n in COMPONENTS for r in rights(release, n) if r[1].startswith(kind)}
    assert found == {
        ("storagesvc", "a", f"{kind}/status", "patch"),
        *itertools.product(["storagesvc"], ["a"], [kind], READ_AND_WRITE),
        *itertools.product(["router"], ["a"], [kind], READ),
        *itertools.product(getters, ["a"], [kind], ["get", *READ]),
    }


@pytest.mark.parametrize(
    ("values", "is_open"),
    [({}, False), ({"ingress.enabled": True}, True), ({"router.tlsSecrets": ["one"]}, True)],
)
def test_the_tls_port_is_open_from_service_to_listener_or_nowhere(values, is_open):
    release = Release(values)
    assert [
        {"name": "https", "port": 443, "targetPort": 8443}
        in release.spec("Service", "router")["ports"],
        callers(release, "router", 8443) == {"anyone"},
        {"name": "https", "containerPort": 8443} in release.container("router")["ports"],
        release.flags("router", "--tls-addr") == [":8443"],
    ] == [is_open] * 4


def test_the_apis_tls_port_has_the_secrets_certificate_and_lets_in_the_apis_clients():
    assert "tls" not in Release().text
    release = Release({"control.tlsSecret": "api", "networkPolicy.apiFrom": [{"podSelector": {}}]})
    port = {"name": "https", "port": 443, "targetPort": 8443}
    assert port in release.spec("Service", "storagesvc")["ports"]
    assert callers(release, "storagesvc", 8443) == {"others"}
    flags = [release.flags("storagesvc", f"--control-tls-{f}") for f in ("addr", "cert", "key")]
    assert flags == [[":8443"], ["/tls/tls.crt"], ["/tls/tls.key"]]
    mount = {"name": "tls", "mountPath": "/tls", "readOnly": True}
    assert mount in release.container("storagesvc")["volumeMounts"]
    assert {"name": "tls", "secret": {"secretName": "api"}} in release.pod("storagesvc")["volumes"]


def test_only_the_routers_public_ports_are_open_to_anyone():
    release = Release(EVERYTHING)
    expected = {
        ("router", 8888): {"anyone"},
        ("router", 8443): {"anyone"},
        ("router", 8889): {"storagesvc", "triggers"},
        ("executor", 8888): {"router", "storagesvc"},
        ("storagesvc", 8000): {"executor", "functions", "storagesvc"},
        ("storagesvc", 8443): set(),
        ("triggers", 8000): {"router"},
        ("queue", 4222): {"triggers"},
        ("queue", 6222): {"queue"},
        ("queue", 8222): set(),
        **{(name, 8080): {"others"} for name in (*COMPONENTS, "logger")},
        ("router", 8080): {"others", "router"},
    }
    everyone = [*WORKLOADS, "logger"]
    ports = [(n, p["containerPort"]) for n in everyone for p in release.container(n)["ports"]]
    assert {port: callers(release, *port) for port in ports} == expected
    for name in everyone:
        selector = release.spec("NetworkPolicy", name)["podSelector"]["matchLabels"]
        assert release.selected(selector) == [name]


@pytest.mark.parametrize(
    ("caller", "flag"),
    [
        ("storagesvc", "--internal-url"),
        ("storagesvc", "--executor-url"),
        ("router", "--executor-url"),
        ("router", "--triggers-url"),
        ("triggers", "--internal-url"),
        ("triggers", "--queue-url"),
        ("executor", "--control-url"),
    ],
)
def test_a_component_is_let_in_where_it_is_told_to_call(caller, flag):
    release = Release()
    (url,) = map(urlsplit, release.flags(caller, flag))
    service = release.spec("Service", url.hostname.partition(".")[0])
    (port,) = (p["targetPort"] for p in service["ports"] if p["port"] == (url.port or 80))
    (callee,) = release.selected(service["selector"])
    assert caller in callers(release, callee, port)


def test_no_scrapers_means_nobody_and_not_everybody():
    values = {**EVERYTHING, "networkPolicy.metricsFrom": []}
    release = Release(values)
    let_in = {name: callers(release, name, 8080) for name in (*COMPONENTS, "logger")}
    assert {name: found for name, found in let_in.items() if found} == {"router": {"router"}}
    assert "WARNING: networkPolicy.metricsFrom is empty" in notes(values)


@pytest.mark.parametrize(
    "values",
    [
        {"watchNamespaces": ["a"]},
        {"watchNamespaces": [], "networkPolicy.functionNamespaces": ["a"]},
    ],
)
def test_function_pods_hear_the_router_and_the_executor_and_builders_the_control_service(values):
    release = Release(values)
    policy, builders = (
        p for p in release.all("NetworkPolicy") if p["metadata"]["namespace"] == "a"
    )
    assert policy["spec"]["podSelector"] == {"matchLabels": {"fissile/owned": "true"}}
    for port in (8888, 8000):
        assert callers(release, policy["metadata"]["name"], port) == {"router", "executor"}
    labels = {"fissile/owned": "true", "owner": "buildermgr"}
    assert builders["spec"]["podSelector"] == {"matchLabels": labels}
    name = builders["metadata"]["name"]
    assert [callers(release, name, port) for port in (8000, 8001)] == [{"storagesvc"}, set()]


def test_whoever_builds_or_loads_code_has_each_trusted_key_whole():
    plain, trusting = Release(), Release(EVERYTHING)
    for name in ("executor", "storagesvc"):
        assert plain.flags(name, "--trusted-key") == []
        assert trusting.flags(name, "--trusted-key") == EVERYTHING["trustedKeys"]


@pytest.mark.parametrize(
    ("option", "component", "flag"),
    [
        ("fissionCli.unsignedStorage", "storagesvc", "--unsigned-storage"),
        ("fissionCli.publicFunctionPaths", "router", "--public-function-paths"),
        ("router.shareRoutes", "router", "--share-routes"),
        ("ingress.allowExternalName", "router", "--allow-external-name"),
    ],
)
def test_what_weakens_the_install_is_off_until_asked_for_and_then_warned_of(
    option, component, flag
):
    off = {"ingress.enabled": True}
    on = {**off, option: True}
    assert Release(off).flags(component, flag) == []
    assert "WARNING" not in notes({}) + notes(off)
    assert Release(on).flags(component, flag) == [""]
    assert f"WARNING: with {option}" in notes(on)
