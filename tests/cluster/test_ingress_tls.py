"""Certificates from Secrets, the redirect to HTTPS, and cert-manager's HTTP-01 solver."""

import pytest
from cryptography import x509

from tests.cluster.edge import Edge, Visitor, new_name, presented
from tests.cluster.networking import (
    NGINX,
    basic,
    endpoint_slice,
    ingress,
    path,
    rule,
    secret,
    service,
    tls,
    tls_secret,
)
from tests.harness.clients import wait_until
from tests.harness.kubernetes import name_of
from tests.protocol.certificates import Certificate
from tests.protocol.tools import tool

# As in values.yaml.
DEFAULT_SECRET = "default-certificate"
CHALLENGE = "/.well-known/acme-challenge/LoqXcYV8q5ONbJQxbmR7SCTNo3tiAXDfowyjxAjEuX0"
SOLVER_PORT = 8089


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


def secured(edge, nginx=None):
    """A new Ingress with a Secret of the same name: that name, its host and its certificate."""
    host = edge.host(name := new_name())
    certificate = edge.certify(name, host)
    edge.publish(ingress(name, rule(host), nginx=nginx, tls=tls(name, host)))
    return name, host, certificate


def await_presented(edge, host, certificate):
    wait_until(
        lambda: all(presented(router, host) == certificate.der for router in edge.routers),
        f"the certificate of {certificate.name} for {host}",
    )


def test_the_server_name_picks_the_certificate_and_the_default_serves_the_rest(edge, tmp_path):
    domain, lacking, unnamed = edge.host(), edge.host(), edge.host()
    own, wild = f"own.{domain}", f"*.{domain}"
    given = {"own": edge.certify("own", own), "wild": edge.certify("wild", wild)}
    given["default"] = Certificate(tmp_path, "default.test")
    edge.release.objects.create("secrets", tls_secret(DEFAULT_SECRET, given["default"]))
    edge.cleanup.callback(edge.release.objects.delete, "secrets", DEFAULT_SECRET)
    entries = [*tls("wild", wild), *tls("own", own), *tls("absent", lacking), {"hosts": [unnamed]}]
    edge.publish(ingress("many", *map(rule, (own, wild, lacking, unnamed)), tls=entries))
    expected = {
        own: "own",
        own.upper(): "own",
        f"other.{domain}": "wild",
        **dict.fromkeys([f"a.b.{domain}", lacking, unnamed, edge.host(), None], "default"),
    }
    names = {certificate.der: name for name, certificate in given.items()}
    for router in edge.routers:
        assert {host: names.get(presented(router, host)) for host in expected} == expected
    assert [edge.reached(host, secure=True) for host in (own, lacking, unnamed)] == ["a"] * 3


def test_without_a_default_the_rest_get_a_generated_certificate(edge):
    host, router = edge.expose(), edge.own_router()
    (der,) = {presented(router, name) for name in (host, edge.host(), None)}
    generated = x509.load_der_x509_certificate(der)
    assert generated.subject.rfc4514_string() == "CN=Fissile fallback certificate"
    assert generated.issuer == generated.subject
    assert edge.reached(host, router=router, secure=True) == "a"


def test_a_host_that_tls_omits_gets_the_first_of_its_ingresss_certificates_that_fits(edge):
    domain, listed, uncovered = edge.host(), edge.host(), edge.host()
    omitted = f"omitted.{domain}"
    first, second, third = names = [new_name() for _ in range(3)]
    hosts = listed, f"*.{domain}", omitted
    given = {name: edge.certify(name, host) for name, host in zip(names, hosts, strict=True)}
    entries = [*tls(first, listed), *tls(second, f"www.{domain}"), *tls(third, f"api.{domain}")]
    edge.publish(ingress(new_name(), *map(rule, (listed, omitted, uncovered)), tls=entries))
    assert {presented(router, omitted) for router in edge.routers} == {given[second].der}
    assert [edge.reached(host) for host in (omitted, uncovered)] == [308, "a"]
    assert "Strict-Transport-Security" in edge.ask(omitted, secure=True).headers
    assert presented(edge, uncovered) not in {certificate.der for certificate in given.values()}


def test_so_it_does_when_the_certificate_is_issued_later(edge):
    host = edge.host(name := new_name())
    edge.publish(ingress(name, rule(host), tls=tls(name, edge.host())))
    assert edge.reached(host) == "a"
    await_presented(edge, host, edge.certify(name, host))
    edge.await_reached(308, host)


def test_entries_without_hosts_are_told_apart_by_their_certificates(edge):
    names = [new_name(), new_name()]
    given = {edge.host(name): edge.certify(name, edge.host(name)).der for name in names}
    entries = [{"secretName": name} for name in names]
    edge.publish(ingress(new_name(), *map(rule, given), tls=entries))
    assert {host: presented(edge, host) for host in given} == given


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_verifies_the_certificate_at_port_443_of_the_service(edge, tmp_path, version):
    _, host, certificate = secured(edge)
    address = edge.release.objects.get("services", "router")["spec"]["clusterIP"]
    words = ["-qsS", f"--http{version}", "--cacert", certificate.chain, f"https://{host}/"]
    words += ["--resolve", f"{host}:443:{address}", "-o", tmp_path / "body"]
    assert tool("curl", *words, "-w", "%{http_code} %{http_version}") == f"200 {version}"
    headers = edge.backends["a"].seen[-1]["headers"]
    assert (headers["x-forwarded-proto"], headers["x-forwarded-port"]) == ("https", "443")


def test_a_renewal_serves_new_connections_and_a_spoiled_one_changes_nothing(edge, tmp_path):
    name, host, certificate = secured(edge)
    before = Visitor(edge, host, secure=True)
    assert before.ask().status == 200
    edge.renew(name, certificate)
    await_presented(edge, host, certificate)
    assert before.ask().status == 200
    before.close()

    strangers_key = Certificate(tmp_path, host).key.read_text()
    edge.objects.patch("secrets", name, secret(name, {"tls.key": strangers_key}))
    edge.sync()
    assert {presented(router, host) for router in edge.routers} == {certificate.der}


def test_a_host_with_tls_is_redirected_with_its_method_path_and_query(edge):
    _, host, _ = secured(edge)
    answer = edge.ask(f"{host}:80", "/a%2Fb?c=d", "POST", {"X-Forwarded-Proto": "https"}, b"x")
    assert (answer.status, answer.headers["Location"]) == (308, f"https://{host}/a%2Fb?c=d")
    assert edge.reached(host, secure=True) == "a"


def test_the_redirect_keeps_a_final_slash_as_preserve_trailing_slash_asks(edge):
    name, host, _ = secured(edge, {"preserve-trailing-slash": "true"})
    assert edge.ask(host, "/a/").headers["Location"] == f"https://{host}/a/"
    wait_until(lambda: edge.published_at(name), "its address")
    assert edge.warnings(name) == []


def test_a_refused_ingress_still_gives_its_host_the_certificate_and_the_redirect(edge):
    _, host, certificate = secured(edge, {"server-snippet": "deny all;"})
    edge.publish(ingress(new_name(), rule(host, path("/sibling", "b"))))
    assert presented(edge, host) == certificate.der
    assert [edge.reached(host, "/sibling", secure=secure) for secure in (False, True)] == [308, "b"]
    assert edge.reached(host, secure=True) == 404


def test_ssl_redirect_turns_that_off(edge):
    _, host, _ = secured(edge, {"ssl-redirect": "false"})
    assert [edge.reached(host, secure=secure) for secure in (False, True)] == ["a", "a"]


def test_force_ssl_redirect_needs_no_certificate_and_believes_a_trusted_proxy(edge):
    host, told = edge.expose({"force-ssl-redirect": "true"}), {"X-Forwarded-Proto": "https"}
    assert edge.ask(host, "/x", headers=told).headers["Location"] == f"https://{host}/x"
    assert edge.reached(edge.expose({"ssl-redirect": "true"})) == "a"
    behind = edge.own_router("--trusted-proxy=127.0.0.1/32")
    assert [edge.reached(host, router=behind, headers=sent) for sent in ({}, told)] == [308, "a"]


def guarded_site(edge):
    """An Ingress whose certificate is yet to be issued, with all that could stop a challenge."""
    host = edge.host(name := new_name())
    edge.objects.create("secrets", secret(f"{name}-users", {"auth": "ada:{PLAIN}lace"}))
    nginx = {"auth-type": "basic", "auth-secret": f"{name}-users", "rewrite-target": "/app/$1"}
    paths = path("/(.*)", kind="ImplementationSpecific")
    issuer = {"cert-manager.io/cluster-issuer": "acme"}
    site = ingress(name, rule(host, paths), nginx=nginx, annotations=issuer, tls=tls(name, host))
    edge.publish(site)

    solver = f"cm-acme-http-solver-{name}"
    edge.objects.create("services", service(solver, {"http": SOLVER_PORT}, type="NodePort"))
    ports = {"http": edge.backends["b"].port}
    edge.objects.create("endpointslices", endpoint_slice(solver, solver, edge.address, ports))
    return site, host, solver


def assert_only_the_challenge_is_open(edge, host):
    facts = edge.ask(host, CHALLENGE).facts
    assert (facts["name"], facts["target"], facts["headers"]["host"]) == ("b", CHALLENGE, host)
    assert [edge.reached(host, target) for target in ("/", f"{CHALLENGE}/../../../x")] == [308] * 2
    assert edge.reached(host, "/.well-known/acme-challenge/another") == 401


@pytest.mark.parametrize(
    ("kind", "by_annotation"),
    # Version 1.18 changed the type. An issuer's `class` gives the annotation.
    [("Exact", False), ("ImplementationSpecific", True)],
)
def test_cert_managers_solver_works_beside_a_guarded_site(edge, kind, by_annotation):
    site, host, solver = guarded_site(edge)
    metadata = {
        "generateName": "cm-acme-http-solver-",
        "labels": {
            "acme.cert-manager.io/http-domain": "1234567890",
            "acme.cert-manager.io/http-token": "987654321",
            "acme.cert-manager.io/http01-solver": "true",
        },
        "annotations": {f"{NGINX}whitelist-source-range": "0.0.0.0/0,::/0"},
    }
    spec = {"rules": [rule(host, path(CHALLENGE, solver, kind, SOLVER_PORT))]}
    if by_annotation:
        metadata["annotations"]["kubernetes.io/ingress.class"] = "fissile"
    else:
        spec["ingressClassName"] = "fissile"
    (made,) = edge.publish({"metadata": metadata, "spec": spec})
    assert_only_the_challenge_is_open(edge, host)
    wait_until(lambda: edge.published_at(name_of(made)), "the solver's address")
    assert edge.warnings(name_of(made)) == []

    certificate = edge.certify(name_of(site), host)
    edge.objects.delete("ingresses", name_of(made))
    await_presented(edge, host, certificate)
    edge.await_reached(401, host, CHALLENGE)
    assert edge.reached(host, secure=True) == 401
    assert (
        edge.ask(host, "/x", headers=basic("ada", "lace"), secure=True).facts["target"] == "/app/x"
    )


def test_cert_manager_can_also_put_its_path_into_the_site_itself(edge):
    site, host, solver = guarded_site(edge)
    added = path(CHALLENGE, solver, "ImplementationSpecific", SOLVER_PORT)
    site["spec"]["rules"][0]["http"]["paths"].insert(0, added)
    edge.objects.patch("ingresses", name_of(site), site)
    edge.sync()
    assert_only_the_challenge_is_open(edge, host)
