"""The flags by which a route asks for an Ingress, an HTTPRoute or guards, and what they store."""

import re

import pytest

from tests.e2e.install import EXAMPLES, assert_refused, row

pytestmark = pytest.mark.one_machine("the flags store the same wherever the install runs")


@pytest.fixture(scope="module")
def server(server):
    server.cli(
        "fn", "create", "--name", "f", "--env", "python", "--code", EXAMPLES / "python/hello.py"
    )
    return server


@pytest.fixture
def attempt(server, name):
    def run(verb, *flags):
        needed = ["--function", "f", "--url", f"/{name}"] if verb == "create" else []
        return server.run("route", verb, "--name", name, *needed, *flags)

    return run


@pytest.fixture
def stored(server, name, attempt):
    """The trigger after a command that must succeed."""

    def run(verb, *flags):
        done = attempt(verb, *flags)
        assert done.returncode == 0, done.stderr
        assert done.stdout.splitlines()[-1] == f"trigger '{name}' {verb}d"
        return server.read(f"triggers/http/{name}")

    return run


def filled(mapping):
    return {key: value for key, value in mapping.items() if value}


def test_an_ingress_is_asked_for_changed_and_given_up(server, name, stored):
    flags = ["--createingress", "--ingressrule", "shop.test=/cart", "--ingresstls", "shop-tls"]
    flags += ["--ingressannotation", "a=1", "--ingressannotation", "b=x=y,z"]
    spec = stored("create", *flags)["spec"]
    config = {"host": "shop.test", "path": "/cart", "tls": "shop-tls"}
    annotations = {"a": "1", "b": "x=y,z"}
    assert spec["createingress"] is True
    assert spec["ingressconfig"] == config | {"annotations": annotations}
    cells = row(server.cli("route", "list"), name)
    shown = [cells[column] for column in ("INGRESS", "HOST", "PATH", "TLS")]
    assert shown == ["true", *config.values()]

    assert stored("update", "--method", "POST")["spec"] == spec | {"methods": ["POST"]}
    changed = stored("update", "--ingressannotation", "a=2", "--ingresstls", "-")["spec"]
    expected = {"host": "shop.test", "path": "/cart", "annotations": annotations | {"a": "2"}}
    assert filled(changed["ingressconfig"]) == expected
    bare = stored("update", "--ingressrule", "-", "--ingressannotation", "-")["spec"]
    assert (bare["createingress"], filled(bare.get("ingressconfig", {}))) == (True, {})
    assert not stored("update", "--createingress=false")["spec"].get("createingress")


def test_a_route_config_for_an_ingress(stored):
    flags = ["--route-provider", "ingress", "--route-host", "shop.test", "--route-path", "/cart"]
    spec = stored("create", *flags, "--route-annotation", "a=1", "--route-tls", "shop-tls")["spec"]
    config = {"provider": "ingress", "hostnames": ["shop.test"], "path": "/cart"}
    assert spec["routeConfig"] == config | {"annotations": {"a": "1"}, "tls": "shop-tls"}
    bare = stored("update", "--route-annotation", "-", "--route-tls", "-")["spec"]
    assert bare["routeConfig"] == config


def test_a_route_config_for_gateways(stored):
    flags = ["--route-provider", "gateway", "--route-host", "a.test", "--route-host", "*.b.test"]
    spec = stored("create", *flags, "--gateway", "edge/public", "--gateway", "own")["spec"]
    assert spec["routeConfig"] == {
        "provider": "gateway",
        "hostnames": ["a.test", "*.b.test"],
        "gateway": {"parentRefs": [{"namespace": "edge", "name": "public"}, {"name": "own"}]},
    }


@pytest.mark.parametrize(
    "flags", [["--createingress"], ["--route-provider", "gateway", "--gateway", "edge"]], ids=str
)
def test_one_machine_warns_that_it_makes_no_such_object_and_serves_the_route(
    server, name, attempt, flags
):
    done = attempt("create", *flags)
    assert done.returncode == 0, done.stderr
    warning, _ = done.stdout.splitlines()
    assert warning.startswith("Warning: spec.")
    assert "no effect on one machine" in warning
    server.expect(200, f"/{name}")


GUARDS = {
    "limit-rps": "10",
    "limit-burst": "0",
    "allow-source-range": "192.0.2.0/24,2001:db8::1",
    "deny-source-range": "192.0.2.7",
    "auth-url": "http://auth.invalid/check?to=$escaped_request_uri",
    "pin-header": "X-User",
    "pin-cookie": "side",
}


@pytest.mark.parametrize("secret", ["basic-auth-secret", "jwt-secret"])
def test_the_guards_flags_are_annotations_which_an_empty_value_removes(stored, secret):
    def annotations(verb, settings):
        trigger = stored(verb, *(f"--{key}={value}" for key, value in settings.items()))
        found = trigger["metadata"].get("annotations", {})
        return {key.removeprefix("fissile/"): value for key, value in found.items()}

    settings = GUARDS | {secret: "keys"}
    assert annotations("create", settings) == settings
    assert annotations("update", {"limit-rps": "20"}) == settings | {"limit-rps": "20"}
    assert annotations("update", dict.fromkeys(settings, "")) == {}


@pytest.mark.parametrize("flag", ["--basic-auth-secret", "--jwt-secret"])
def test_a_missing_secret_gets_a_warning(server, name, attempt, flag):
    assert f"Warning: secret '{name}' does not exist" in attempt("create", flag, name).stdout
    server.cli("secret", "create", "--name", name, "--from-literal", "auth=ada:{PLAIN}word")
    assert "does not exist" not in attempt("update", flag, name).stdout


def test_get_and_a_wide_list_show_every_guard(server, name, stored):
    def shown():
        (line,) = re.findall(r"^Guards: +(.*)", server.cli("route", "get", "--name", name), re.M)
        return line, row(server.cli("route", "list", "-o", "wide"), name)["GUARDS"]

    stored("create")
    assert shown() == ("none", "none")
    settings = {key: value for key, value in GUARDS.items() if not key.startswith("pin-")}
    settings |= {"jwt-secret": "key", "jwt-issuer": "us", "jwt-audience": "shop"}
    stored("update", *(f"--annotation=fissile/{key}={value}" for key, value in settings.items()))
    for text in shown():
        assert [key for key, value in settings.items() if f"{key}={value}" not in text] == []


NEAR_MISSES = [
    ("--annotation", "fissile/jwt_secret=key", "jwt-secret"),
    ("--annotation", "fissile.io/jwt-secret=key", "jwt-secret"),
    ("--annotation", "fission.io/jwt-secret=key", "jwt-secret"),
    ("--annotation", "Fissile/JWT-Secret=key", "jwt-secret"),
    ("--annotation", "fissile/jwtSecret=key", "jwt-secret"),
    ("--annotation", "fissile/jwt-secert=key", "jwt-secret"),
    ("--annotation", "fisile/jwt-secret=key", "jwt-secret"),
    ("--annotation", "jwt-secret=key", "jwt-secret"),
    ("--annotation", "fissile/jwt=key", "jwt-secret"),
    ("--annotation", "fissile/jwt-issuer=us", "jwt-secret"),
    ("--annotation", "fissile/basic-auth=users", "basic-auth-secret"),
    ("--annotation", "fissile/auth_url=http://auth.invalid/", "auth-url"),
    ("--annotation", "fissile/whitelist-source-range=192.0.2.0/24", "allow-source-range"),
    ("--labels", "fissile/jwt-secret=key", "jwt-secret"),
]


@pytest.mark.parametrize(("flag", "setting", "meant"), NEAR_MISSES)
def test_a_near_miss_of_a_guard_is_refused_with_the_right_name(
    server, name, attempt, flag, setting, meant
):
    assert_refused(attempt("create", flag, setting), f"fissile/{meant}")
    assert server.api("GET", f"/v2/triggers/http/{name}")[0] == 404


def test_so_is_one_in_an_update_and_a_guard_on_a_function(server, name, stored, attempt):
    stored("create", "--annotation", "example.com/owner=ada", "--annotation", "note=jwt-secret")
    assert_refused(attempt("update", "--annotation", "fissile/jwt_secret=k"), "fissile/jwt-secret")
    done = server.try_update("f", "--annotation", "fissile/jwt-secret=key")
    assert_refused(done, "fissile/jwt-secret")


def test_a_question_mark_in_a_pattern_is_no_query(server, name, stored):
    stored("create", "--url", f"/{name}/{{word:colou?r}}")
    server.expect(200, f"/{name}/color")


MISTAKES = [
    (["--createingress", "--ingressrule", "shop.test"], "HOST=PATH"),
    (["--createingress", "--ingressrule", "shop.test=cart"], "path"),
    (["--createingress", "--ingressrule", "not a host=/cart"], "host"),
    (["--createingress", "--ingressannotation", "bare"], "bare"),
    (["--createingress", "--ingresstls", "Not A Name"], "tls"),
    (["--route-provider", "mesh"], "gateway"),
    (["--route-provider", "gateway"], "gateway"),
    (["--route-provider", "gateway", "--gateway", "a/b/c"], "b/c"),
    (["--route-provider", "gateway", "--gateway", "edge", "--route-tls", "shop"], "tls"),
    (["--url", "/search?q="], "?"),
    (["--url", "/page#top"], "#"),
    (["--jwt-secret", ""], "is empty"),
    (["--annotation", "fissile/jwt-secret="], "is empty"),
    (["--createingress", "--ingressannotation", "fissile/jwt-secret=key"], "jwt-secret"),
    (["--limit-rps", "fast"], "limit-rps"),
    (["--allow-source-range", "office"], "allow-source-range"),
    (["--auth-url", "auth.invalid"], "auth-url"),
    (["--basic-auth-secret", "users", "--jwt-secret", "key"], "jwt-secret"),
]


@pytest.mark.parametrize(("flags", "fragment"), MISTAKES, ids=str)
def test_a_mistake_is_refused_and_leaves_no_route(server, name, attempt, flags, fragment):
    assert_refused(attempt("create", *flags), fragment)
    assert server.api("GET", f"/v2/triggers/http/{name}")[0] == 404
