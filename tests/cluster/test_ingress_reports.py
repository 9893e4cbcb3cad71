"""Which Ingresses are served, and what their status, their Events and `ingress check` say."""

import json

import pytest

from tests.cluster.edge import MARKER, Edge, ingress_of, new_name, outlive_its_second
from tests.cluster.networking import NGINX, ingress, path, rule, secret
from tests.harness.clients import wait_until
from tests.harness.kubernetes import name_of

OLD_ANNOTATION = "kubernetes.io/ingress.class"
# Each of these keeps an Ingress from being served. The first annotation is the one to blame.
REFUSED = {
    "snippet": {"configuration-snippet": "deny all;"},
    "server-snippet": {"server-snippet": "return 403;"},
    "client-certificates": {"auth-tls-secret": "ca"},
    "firewall": {"enable-modsecurity": "true"},
    "connections": {"limit-connections": 1},
    "digest": {"auth-type": "digest", "auth-secret": "users"},
    "foreign-secret": {"auth-secret": "elsewhere/users", "auth-type": "basic"},
    "bad-range": {"whitelist-source-range": "10.0.0.0/33"},
    "bad-size": {"proxy-body-size": "plenty"},
    "fastcgi": {"backend-protocol": "FCGI"},
}


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture(scope="module")
def address(edge):
    return edge.release.objects.get("services", "router")["spec"]["clusterIP"]


def await_address(edge, name, expected):
    wait_until(lambda: edge.published_at(name) == expected, f"{expected} in {name}'s status", 30)


def add_class(edge, name, controller):
    classes = edge.release.kubernetes.objects()
    new = {"metadata": {"name": name}, "spec": {"controller": controller}}
    classes.create("ingressclasses", new)
    edge.cleanup.callback(classes.delete, "ingressclasses", name)


def test_an_ingress_is_served_and_given_the_address_only_if_its_class_is_ours(edge, address):
    add_class(edge, foreign := new_name(), "example.test/another")
    unnamed = {"ingressClassName": None}
    cases = {
        "foreign": ({"ingressClassName": foreign}, False),
        "unknown": ({"ingressClassName": new_name()}, False),
        "foreign-of-old": ({**unnamed, "annotations": {OLD_ANNOTATION: foreign}}, False),
        "named": ({}, True),
        "defaulted": (unnamed, True),
        "of-old": ({**unnamed, "annotations": {OLD_ANNOTATION: "fissile"}}, True),
        # As one that is older than the default class.
        "classless": ({"ingressClassName": foreign}, True),
    }
    nginx = {"proxy-buffering": "on"}
    edge.publish(*(ingress(k, rule(edge.host(k)), nginx=nginx, **v[0]) for k, v in cases.items()))
    edge.objects.patch("ingresses", "classless", {"spec": unnamed})
    edge.sync()
    for name, (_, is_ours) in reversed(cases.items()):
        assert edge.reached(edge.host(name)) == ("a" if is_ours else 404), name
        await_address(edge, name, [address] if is_ours else [])
        assert is_ours or edge.warnings(name) == []


def test_a_class_that_names_the_controller_is_served_while_it_exists(edge, address):
    host = edge.expose(ingressClassName=(name := new_name()))
    assert edge.reached(host) == 404
    add_class(edge, name, "fission.io/fissile")
    edge.await_reached("a", host)
    await_address(edge, ingress_of(host), [address])
    edge.release.kubernetes.objects().delete("ingressclasses", name)
    edge.await_reached(404, host)


def test_another_controllers_status_is_left_alone(edge, address):
    name = ingress_of(edge.expose(ingressClassName=new_name()))
    theirs = {"status": {"loadBalancer": {"ingress": [{"hostname": "theirs.test"}]}}}
    edge.objects.patch("ingresses", f"{name}/status", theirs)
    await_address(edge, ingress_of(edge.expose()), [address])
    assert edge.published_at(name) == ["theirs.test"]

    edge.objects.patch("ingresses", name, {"spec": {"ingressClassName": "fissile"}})
    await_address(edge, name, [address])


def test_an_annotation_without_effect_gets_one_warning_and_the_ingress_is_served(edge, address):
    nginx = {"proxy-buffer-size": "8k", "enable-modsecurity": "false", "proxy-body-size": "8m"}
    host = edge.expose(nginx, annotations={"example.test/owner": "shop"})
    name = ingress_of(host)
    assert edge.reached(host) == "a"
    for ignored in ("proxy-buffer-size", "enable-modsecurity"):
        edge.await_warning(name, "SettingIgnored", NGINX + ignored)
    await_address(edge, name, [address])
    await_address(edge, ingress_of(edge.expose()), [address])
    told = " ".join(message for _, message in edge.warnings(name))
    counts = [told.count(word) for word in ("proxy-buffer-size", "proxy-body-size", "owner")]
    assert counts == [1, 0, 0]


@pytest.fixture(scope="module")
def refused(edge):
    """A host with a rule for everything, and below that a path for each refused Ingress."""
    host = edge.expose()
    edge.publish(*(ingress(k, rule(host, path(f"/{k}", "b")), nginx=v) for k, v in REFUSED.items()))
    return host


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_honoured_safely_is_not_served_even_by_a_wider_rule(edge, refused, name):
    assert [edge.reached(refused, target) for target in (f"/{name}/x", "/x")] == [404, "a"]
    edge.await_warning(name, "NotServed", NGINX + next(iter(REFUSED[name])))
    assert edge.published_at(name) == []


def test_a_bad_expression_is_refused_by_its_field(edge):
    host = edge.expose({"use-regex": "true"}, path("/(", kind="ImplementationSpecific"), path("/x"))
    edge.await_warning(ingress_of(host), "NotServed", "spec.rules[0].http.paths[0].path")
    assert edge.reached(host, "/x") == 404


def test_a_secret_that_is_missing_or_lacks_its_key_gets_a_warning(edge):
    edge.objects.create("secrets", secret("misspelt", {"htpasswd": "ada:{PLAIN}lace"}))
    nginx = {"auth-type": "basic", "auth-secret": "misspelt"}
    name = ingress_of(edge.expose(nginx, tls=[{"secretName": "unissued"}]))
    edge.await_warning(name, "SecretUnusable", "'unissued'")
    edge.await_warning(name, "SecretUnusable", "'misspelt'", "auth")


def test_the_address_goes_and_comes_with_a_refusal(edge, address):
    name = ingress_of(host := edge.expose())
    await_address(edge, name, [address])
    for snippet, outcome, addresses in (("deny all;", 404, []), (None, "a", [address])):
        change = {"metadata": {"annotations": {f"{NGINX}configuration-snippet": snippet}}}
        edge.objects.patch("ingresses", name, change)
        edge.await_reached(outcome, host)
        await_address(edge, name, addresses)


def test_of_two_ingresses_for_one_path_the_older_is_served_until_it_goes(edge):
    host = edge.host()
    (older,) = edge.publish(ingress("z-older", rule(host, path("/same"))))
    outlive_its_second(older)
    edge.publish(ingress("a-younger", rule(host, path("/same/", "b"), path("/own", "b"))))
    assert [edge.reached(host, target) for target in ("/same", "/own")] == ["a", "b"]
    edge.await_warning("a-younger", "RouteConflict", f"{edge.namespace}/z-older")
    assert edge.warnings("z-older") == []
    edge.objects.delete("ingresses", name_of(older))
    edge.await_reached("b", host, "/same")


def test_ingress_check_reads_the_cluster_and_agrees_with_the_router(edge, refused):
    def check(*flags):
        done = edge.run("ingress", "check", *flags, FISSILE_URL="", FISSILE_TOKEN="")
        return done.returncode, done.stdout

    theirs = new_name()
    same, differs = (
        ingress_of(edge.expose(nginx, ingressClassName=theirs))
        for nginx in ({"proxy-body-size": "8m"}, {"proxy-buffering": "on"})
    )
    status, text = check("--class", theirs)
    assert status == 0
    assert f"{edge.namespace}/{same}: same\n" in text
    assert f"{edge.namespace}/{differs}: differs\n" in text
    assert "proxy-buffering" in text
    assert MARKER not in text

    status, text = check("-n", edge.namespace, "-o", "json")
    found = {entry["name"]: entry for entry in json.loads(text)}
    assert status == 1
    assert found.keys() == set(map(name_of, edge.objects.select("ingresses")))
    for name, nginx in REFUSED.items():
        fields = [finding["field"] for finding in found[name]["findings"]]
        assert found[name]["verdict"] == "not served"
        assert f"metadata.annotations.{NGINX}{next(iter(nginx))}" in fields
