"""Where triggers and Ingresses meet: clashes, what a trigger has made for it, and the JWT."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster import h2c_function
from tests.cluster.edge import Edge, new_name, outlive_its_second, presented
from tests.cluster.manifests import await_condition, trigger
from tests.cluster.networking import NGINX, basic, ingress, path, rule, secret, tls_secret, to
from tests.harness.clients import wait_until
from tests.protocol.certificates import Certificate

FUNCTION = "function"
HTTP_ROUTES = "httproutes.gateway.networking.k8s.io"
# As in values.yaml.
SHARED_SECRET = "shared-certificate"
SHARED_ANNOTATION = "traefik.ingress.kubernetes.io/router.priority"
SETTING = re.compile("shared-?(secret|annotation)", re.IGNORECASE)


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    """With a function, which reports as the back ends do."""
    with closing(Edge(release, tmp_path_factory.mktemp("edge"))) as edge:
        edge.add_function(FUNCTION)
        yield edge


def add_trigger(edge, name, annotations=None, **spec):
    new = trigger(name, functionref={"type": "name", "name": FUNCTION}, **spec)
    new["metadata"]["annotations"] = annotations
    return edge.objects.create("httptriggers", new)


def route(edge, verb, name, *flags):
    given = ["--function", FUNCTION, "--url", f"/{name}"] if verb == "create" else []
    edge.cli("route", verb, "--name", name, *given, *flags)


def await_made(edge, kind, name, fits=lambda _: True):
    def made():
        found = edge.release.objects.find(kind, name)
        return found if found and fits(found) else None

    return wait_until(made, f"{kind}/{name}", 30)


def await_gone(edge, kind, name):
    wait_until(lambda: not edge.release.objects.find(kind, name), f"the end of {kind}/{name}", 30)


def await_reason(edge, name, condition, status):
    return await_condition(edge, "httptriggers", name, condition, status)["reason"]


def test_functions_and_services_share_a_host_and_the_most_specific_route_wins(edge):
    host = edge.expose({}, path("/"), path("/api/static", "b"))
    add_trigger(edge, new_name(), host=host, relativeurl="", prefix="/api")
    edge.await_reached(FUNCTION, host, "/api/x")
    assert [edge.reached(host, target) for target in ("/x", "/api/static/x")] == ["a", "b"]

    add_trigger(edge, new_name(), host=host, relativeurl="/files/{name}")
    edge.await_reached(FUNCTION, host, "/files/a")
    assert edge.ask(host, "/files/a%2Fb").facts["name"] == FUNCTION


def test_a_trigger_without_a_host_does_not_answer_on_a_host_that_an_ingress_names(edge):
    name, domain = new_name(), edge.host()
    add_trigger(edge, name)
    edge.await_reached(FUNCTION, edge.host(), f"/{name}")
    edge.publish(ingress(name, rule(f"*.{domain}", path("/app"))))
    expected = {edge.expose({}, path("/app")): 404, edge.expose(): "a", f"x.{domain}": 404}
    for method in ("GET", "DELETE"):
        found = {host: edge.reached(host, f"/{name}", method) for host in expected}
        assert found == expected, method

    only_triggers = edge.host()
    add_trigger(edge, new_name(), host=only_triggers, relativeurl="/own")
    edge.await_reached(FUNCTION, only_triggers, "/own")
    assert edge.reached(only_triggers, f"/{name}") == FUNCTION


def test_a_triggers_own_ingress_leads_to_that_trigger_and_to_no_other(edge):
    host, name, other = edge.host(), new_name(), new_name()
    add_trigger(edge, other)
    add_trigger(edge, name, createingress=True, ingressconfig={"host": host, "path": "/"})
    await_made(edge, "ingresses", name)
    edge.await_reached(FUNCTION, edge.host(), f"/{name}")
    edge.sync()
    assert [edge.reached(host, f"/{each}") for each in (name, other)] == [FUNCTION, 404]


def test_an_ingress_that_the_operator_made_for_the_router_leads_to_every_function(edge):
    host, own = edge.host(name := new_name()), edge.release.objects
    add_trigger(edge, name)
    edge.await_reached(FUNCTION, edge.host(), f"/{name}")
    own.create("ingresses", ingress(name, rule(host, path("/", "router"))))
    edge.cleanup.callback(own.delete, "ingresses", name)
    edge.sync()
    assert edge.reached(host, f"/{name}") == FUNCTION


@pytest.fixture(scope="module", params=["async", "h2c"])
def unusual_route(request, edge):
    """The path of an async route, or of one to a function that speaks HTTP/2, and its status."""
    name = new_name()
    if request.param == "async":
        add_trigger(edge, name, invocationMode="async")
    else:
        flags = [*edge.container_flags(Path(h2c_function.__file__)), "--minscale", "1"]
        edge.cli("fn", "run-container", "--name", name, "--annotation=fissile/protocol=h2c", *flags)
        edge.objects.create("httptriggers", trigger(name))
    status = 202 if request.param == "async" else 200
    wait_until(lambda: edge.ask(edge.host(), f"/{name}").status == status, f"the route /{name}")
    return f"/{name}", status


def guarded_entrance(edge, nginx):
    """A new host, whose Ingress has these annotations and leads to every function."""
    host, own = edge.host(name := new_name()), edge.release.objects
    own.create("ingresses", ingress(name, rule(host, path("/", "router")), nginx=nginx))
    edge.cleanup.callback(own.delete, "ingresses", name)
    edge.sync()
    return host


def test_an_ingress_before_a_function_asks_its_auth_url_once_for_each_request(edge, unusual_route):
    (target, status), sso = unusual_route, edge.backend(new_name())
    host = guarded_entrance(edge, {"auth-url": f"http://{edge.address}:{sso.port}"})
    targets = [f"{target}?{number}" for number in range(3)]
    assert [edge.ask(host, each).status for each in targets] == [status] * 3
    asked = [facts["headers"]["x-original-url"] for facts in sso.seen]
    assert asked == [f"http://{host}{each}" for each in targets]


def test_an_ingress_before_a_function_counts_each_request_once_against_its_rate(
    edge, unusual_route
):
    target, status = unusual_route
    host = guarded_entrance(edge, {"limit-rpm": 1, "limit-burst-multiplier": 3})
    assert [edge.ask(host, target).status for _ in range(5)] == [status] * 4 + [429]


def test_the_older_of_a_trigger_and_an_ingress_is_served_and_the_younger_is_told(edge):
    host = edge.host()
    edge.publish(ingress("z-ingress", rule(host, path("/first", kind="Exact"))))
    outlive_its_second(add_trigger(edge, "z-trigger", host=host, relativeurl="/second"))
    add_trigger(edge, "a-trigger", host=host, relativeurl="/first")
    edge.publish(ingress("a-ingress", rule(host, path("/second", kind="Exact"))))

    for condition in ("RouteAdmitted", "Ready"):
        lost = await_condition(edge, "httptriggers", "a-trigger", condition, "False")
        assert lost["reason"] == "RouteConflict"
        assert f"Ingress {edge.namespace}/z-ingress" in lost["message"]
    edge.await_warning("a-ingress", "RouteConflict", f"{edge.namespace}/z-trigger")
    edge.await_reached(FUNCTION, host, "/second")
    assert edge.reached(host, "/first") == "a"

    edge.objects.delete("ingresses", "z-ingress")
    edge.objects.delete("httptriggers", "z-trigger")
    edge.await_reached(FUNCTION, host, "/first")
    edge.await_reached("a", host, "/second")
    await_condition(edge, "httptriggers", "a-trigger", "RouteAdmitted", "True")


def test_createingress_makes_an_ingress_that_follows_its_trigger(edge):
    name = new_name()
    route(edge, "create", name, "--createingress")
    made = await_made(edge, "ingresses", name)
    assert made["spec"]["rules"] == [rule("", path(f"/{name}", "router", "ImplementationSpecific"))]
    labels = {"triggerName": name, "triggerNamespace": edge.namespace, "functionName": FUNCTION}
    assert labels.items() <= made["metadata"]["labels"].items()
    assert await_reason(edge, name, "Exposed", "True") == "Created"
    edge.await_reached(FUNCTION, edge.host(), f"/{name}")

    host = edge.host()
    route(edge, "update", name, "--ingressrule", f"{host}=/{name}", "--ingressannotation", "a=b")
    made = await_made(edge, "ingresses", name, lambda found: "host" in found["spec"]["rules"][0])
    assert (made["spec"]["rules"][0]["host"], made["metadata"]["annotations"]["a"]) == (host, "b")
    assert made["spec"]["ingressClassName"] == "fissile"

    edge.release.objects.delete("ingresses", name)
    await_made(edge, "ingresses", name)
    edge.objects.patch("httptriggers", name, {"spec": {"createingress": False}})
    await_gone(edge, "ingresses", name)


def test_ingressconfig_gives_a_function_tls_and_annotations_without_a_second_hop(edge, tmp_path):
    host, own = edge.host(name := new_name()), edge.release.objects
    certificate = Certificate(tmp_path, host)
    own.create("secrets", tls_secret(SHARED_SECRET, certificate))
    edge.cleanup.callback(own.delete, "secrets", SHARED_SECRET)
    config = {"host": host, "path": f"/{name}", "tls": SHARED_SECRET}
    add_trigger(edge, name, createingress=True, ingressconfig=config)
    assert await_made(edge, "ingresses", name)["spec"]["tls"] == [
        {"hosts": [host], "secretName": SHARED_SECRET}
    ]
    edge.await_reached(308, host, f"/{name}")
    edge.sync()
    assert presented(edge, host) == certificate.der
    headers = edge.ask(host, f"/{name}", secure=True).facts["headers"]
    assert (headers["x-forwarded-for"], headers["x-forwarded-proto"]) == (edge.address, "https")

    closed = {"annotations": {f"{NGINX}whitelist-source-range": "192.0.2.0/24"}}
    edge.objects.patch("httptriggers", name, {"spec": {"ingressconfig": closed}})
    edge.await_reached(403, host, f"/{name}", secure=True)
    edge.cli("route", "delete", "--name", name)
    await_gone(edge, "ingresses", name)


@pytest.mark.parametrize(
    ("annotation", "value", "status"),
    [("whitelist-source-range", "192.0.2.0/24", 403), ("proxy-body-size", "plenty", 404)],
)
def test_no_spelling_of_a_path_gets_round_the_ingress_of_a_function(
    edge, annotation, value, status
):
    host = edge.host(name := new_name())
    config = {"annotations": {NGINX + annotation: value}}
    spec = {"host": host, "relativeurl": "", "prefix": "/admin"}
    add_trigger(edge, name, **spec)
    edge.await_reached(FUNCTION, host, "/admin/x")
    change = {"spec": {"createingress": True, "ingressconfig": config}}
    edge.objects.patch("httptriggers", name, change)
    edge.await_reached(status, host, "/admin/x")
    for target in ("/admin/../x", "/admin/a%2F..%2F..%2Fx", "/admin//x", "/%61dmin/x"):
        assert edge.reached(host, target) in (status, 404), target


def annotated(key, value):
    return {"annotations": {key: value}}


# By a word that the trigger's condition has.
NOT_ALLOWED = {
    "releases-own": {"tls": "releases-own"},
    "configuration-snippet": annotated(f"{NGINX}configuration-snippet", "return 200;"),
    "server-snippet": annotated(f"{NGINX}server-snippet", "deny all;"),
    "users": {"annotations": {f"{NGINX}auth-type": "basic", f"{NGINX}auth-secret": "users"}},
    "auth-tls-secret": annotated(f"{NGINX}auth-tls-secret", "auth-tls-secret"),
    "custom-headers": annotated(f"{NGINX}custom-headers", "fission/headers"),
    "default-backend": annotated(f"{NGINX}default-backend", "storagesvc"),
    "canary": annotated(f"{NGINX}canary", "true"),
    "server-alias": annotated(f"{NGINX}server-alias", "other.test"),
    "mirror-target": annotated(f"{NGINX}mirror-target", "https://mirror.test/"),
    "haproxy.org": annotated("haproxy.org/backend-config-snippet", "option forwardfor"),
    "traefik": annotated("traefik.ingress.kubernetes.io/service.serversscheme", "https"),
}
# These may restrict access, so their path must not be left open.
GUARDING = {"configuration-snippet", "server-snippet", "users", "auth-tls-secret"}


@pytest.fixture(scope="module")
def overreaching(edge):
    """The name of a trigger for each of `NOT_ALLOWED`."""
    names = {word: new_name() for word in NOT_ALLOWED}
    for word, name in names.items():
        config = NOT_ALLOWED[word]
        add_trigger(edge, name, host=edge.host(name), createingress=True, ingressconfig=config)
    yield names
    for name in names.values():
        edge.objects.delete("httptriggers", name)


@pytest.mark.parametrize("word", NOT_ALLOWED)
def test_a_trigger_gets_no_ingress_that_borrows_from_the_release(edge, overreaching, word):
    name = overreaching[word]
    condition = await_condition(edge, "httptriggers", name, "Exposed", "False")
    assert condition["reason"] == "NotAllowed"
    assert word in condition["message"]
    assert SETTING.search(condition["message"]), condition
    if word not in GUARDING:
        assert edge.release.objects.find("ingresses", name) is None
        edge.await_reached(FUNCTION, edge.host(name), f"/{name}")
        return
    closed = await_made(edge, "ingresses", name)
    assert not any(key.startswith(NGINX) for key in closed["metadata"]["annotations"])
    edge.sync()
    assert edge.reached(edge.host(name), f"/{name}") == 404


def test_check_fails_on_those_triggers_and_not_on_one_that_is_allowed(edge, overreaching):
    config = {"tls": SHARED_SECRET, **annotated(SHARED_ANNOTATION, "7")}
    add_trigger(
        edge, name := new_name(), host=edge.host(), createingress=True, ingressconfig=config
    )
    assert await_reason(edge, name, "Exposed", "True") == "Created"
    assert await_made(edge, "ingresses", name)["metadata"]["annotations"][SHARED_ANNOTATION] == "7"

    done = edge.run("check", FISSILE_URL="", FISSILE_TOKEN="", FISSION_DEFAULT_NAMESPACE="")
    findings = [
        text for text in done.stdout.split("\N{MULTIPLICATION SIGN}") if SETTING.search(text)
    ]
    listed = {each for each in (name, *overreaching.values()) if each in "".join(findings)}
    assert (done.returncode, listed) == (1, set(overreaching.values())), done.stdout


def test_an_ingress_goes_when_its_trigger_asks_for_too_much_and_comes_back(edge):
    add_trigger(edge, name := new_name(), createingress=True)
    await_made(edge, "ingresses", name)
    change = {"provider": "ingress", "tls": "releases-own"}
    edge.objects.patch("httptriggers", name, {"spec": {"routeConfig": change}})
    assert await_reason(edge, name, "Exposed", "False") == "NotAllowed"
    await_gone(edge, "ingresses", name)
    edge.objects.patch("httptriggers", name, {"spec": {"routeConfig": None}})
    assert await_reason(edge, name, "Exposed", "True") == "Created"
    assert "tls" not in await_made(edge, "ingresses", name)["spec"]


def test_a_trigger_in_the_releases_namespace_may_ask_for_anything(edge):
    name, own = new_name(), edge.release.objects
    config = {"tls": "releases-own", **annotated(f"{NGINX}server-alias", "other.test")}
    new = trigger(name, host=edge.host(), createingress=True, ingressconfig=config)
    own.create("httptriggers", new)
    try:
        assert await_made(edge, "ingresses", name)["spec"]["tls"][0]["secretName"] == "releases-own"
    finally:
        own.delete("httptriggers", name)


def test_a_trigger_is_warned_that_its_ingress_guards_only_what_that_matches(edge):
    def create_with(annotation):
        name = new_name()
        flags = ["--name", name, "--function", FUNCTION, "--url", f"/{name}", "--createingress"]
        return edge.cli("route", "create", *flags, "--ingressannotation", NGINX + annotation)

    assert "its Ingress restricts only" in create_with("whitelist-source-range=192.0.2.0/24")
    assert "Warning" not in create_with("ssl-redirect=false")


def test_route_config_with_the_provider_ingress(edge):
    host = edge.host(name := new_name())
    flags = ["--route-provider", "ingress", "--route-host", host, "--route-path", "/outside"]
    route(edge, "create", name, *flags, "--route-annotation", f"{NGINX}rewrite-target=/{name}")
    (made,) = await_made(edge, "ingresses", name)["spec"]["rules"]
    assert made == rule(host, path("/outside", "router", "ImplementationSpecific"))
    edge.await_reached(FUNCTION, host, "/outside")


def test_an_ingress_that_someone_else_made_is_never_taken_over(edge):
    name, own = new_name(), edge.release.objects
    theirs = own.create("ingresses", ingress(name, defaultBackend=to("x"), ingressClassName=name))
    edge.cleanup.callback(own.delete, "ingresses", name)
    add_trigger(edge, name, createingress=True)
    assert await_reason(edge, name, "Exposed", "False") == "NameTaken"
    edge.objects.delete("httptriggers", name)
    add_trigger(edge, later := new_name(), createingress=True)
    await_made(edge, "ingresses", later)
    assert own.get("ingresses", name) == theirs


def test_an_ingress_that_kubernetes_refuses_shows_in_the_triggers_status(edge):
    name = new_name()
    add_trigger(edge, name, createingress=True, ingressconfig={"host": "192.0.2.1", "path": "/x"})
    assert await_reason(edge, name, "Exposed", "False") == "Refused"
    edge.await_reached(FUNCTION, edge.host(), f"/{name}")


@pytest.fixture
def http_routes(edge):
    """The Gateway API's kind, with any content, unless the cluster has the real one."""
    cluster, (plural, group) = edge.release.kubernetes.objects(), HTTP_ROUTES.split(".", 1)
    if cluster.find("customresourcedefinitions", HTTP_ROUTES):
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    # Kubernetes wants this of every CRD in a group of its own.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": plural, "kind": "HTTPRoute"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    metadata = {"name": HTTP_ROUTES, "annotations": approval}
    cluster.create("customresourcedefinitions", {"metadata": metadata, "spec": spec})
    edge.cleanup.callback(cluster.delete, "customresourcedefinitions", HTTP_ROUTES)


def test_route_config_with_the_provider_gateway_makes_an_http_route(edge, http_routes):
    name, hosts = new_name(), [edge.host(), edge.host()]
    flags = ["--route-provider", "gateway", "--gateway", "infra/public", "--route-path", "/api"]
    route(edge, "create", name, *flags, *(f"--route-host={host}" for host in hosts))
    spec = await_made(edge, "httproutes", name)["spec"]
    (parent,), (only,) = spec["parentRefs"], spec["rules"]
    assert (spec["hostnames"], parent["namespace"], parent["name"]) == (hosts, "infra", "public")
    assert only["matches"] == [{"path": {"type": "PathPrefix", "value": "/api"}}]
    assert [(to["name"], to["port"]) for to in only["backendRefs"]] == [("router", 80)]
    assert await_reason(edge, name, "Exposed", "True") == "Created"

    route(edge, "update", name, "--route-path", "/v2")
    await_made(edge, "httproutes", name, lambda found: "/v2" in json.dumps(found["spec"]))
    change = {"routeConfig": {"provider": "ingress", "gateway": None}}
    edge.objects.patch("httptriggers", name, {"spec": change})
    await_made(edge, "ingresses", name)
    await_gone(edge, "httproutes", name)


def test_an_http_routes_annotations_pass_the_same_rule(edge, http_routes):
    gateway = {"provider": "gateway", "gateway": {"parentRefs": [{"name": "public"}]}}
    add_trigger(edge, name := new_name(), routeConfig=gateway | NOT_ALLOWED["haproxy.org"])
    assert await_reason(edge, name, "Exposed", "False") == "NotAllowed"
    assert edge.release.objects.find("httproutes", name) is None


def test_a_function_routes_own_authentication_reads_its_secret(edge):
    name = new_name()
    edge.objects.create("secrets", secret(name, {"auth": "ada:{PLAIN}lace"}))
    add_trigger(edge, name, {"fissile/basic-auth-secret": name})
    edge.await_reached(401, edge.host(), f"/{name}")
    assert edge.reached(edge.host(), f"/{name}", headers=basic("ada", "lace")) == FUNCTION


def test_the_installs_jwt_guards_functions_and_leaves_ingress_routes_alone(edge):
    host, name = edge.expose({}, path("/app"), path("/auth/login", "b")), new_name()
    add_trigger(edge, name)
    credentials = {"AUTH_USERNAME": "ada", "AUTH_PASSWORD": "lace", "JWT_SIGNING_KEY": "k" * 32}
    guarded = {"router": edge.own_router("--auth", **credentials)}

    theirs = {"Authorization": "Bearer the-applications-own"}
    assert edge.reached(host, "/app", **guarded) == "a"
    facts = edge.ask(host, "/app", headers=theirs, **guarded).facts
    assert facts["headers"]["authorization"] == theirs["Authorization"]
    assert edge.reached(host, "/auth/login", "POST", body=b"{}", **guarded) == "b"

    assert edge.reached(edge.host(), f"/{name}", **guarded) == 401
    login = json.dumps({"username": "ada", "password": "lace"}).encode()
    token = edge.ask("localhost", "/auth/login", "POST", body=login, **guarded).json["accesstoken"]
    ours = {"Authorization": f"Bearer {token}"}
    assert edge.reached(edge.host(), f"/{name}", headers=ours, **guarded) == FUNCTION
