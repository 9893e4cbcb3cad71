"""A guard that cannot be understood is refused when it is written, so no route lacks it."""

import json

import pytest

from tests.protocol.guards import stops
from tests.protocol.site import trigger
from tests.protocol.table import NOT_FOUND
from tests.protocol.wire import request

SERVICE = {"auth-url": "http://auth.invalid/"}

# The setting at fault, its value, and the others that it needs.
MISTAKES = [
    ("limit-rps", "fast", {}),
    ("limit-rps", "-1", {}),
    ("limit-rps", "1.5", {}),
    ("limit-rps", "99999999999", {}),
    ("limit-burst", "many", {"limit-rps": "1"}),
    ("allow-source-range", "", {}),
    ("allow-source-range", " , ", {}),
    ("allow-source-range", "192.0.2.0/33", {}),
    ("allow-source-range", "192.0.2.1 192.0.2.2", {}),
    ("deny-source-range", "192.0.2.1,office.test", {}),
    ("basic-auth-secret", "", {}),
    ("basic-auth-secret", "Not A Name", {}),
    ("basic-auth-secret", "other/users", {}),
    ("basic-auth-realm", 'a"b', {"basic-auth-secret": "users"}),
    ("basic-auth-realm", "a\r\nX-More: 1", {"basic-auth-secret": "users"}),
    ("jwt-secret", "../key", {}),
    ("jwt-secret", "key", {"basic-auth-secret": "users"}),
    ("auth-url", "", {}),
    ("auth-url", "auth.invalid/check", {}),
    ("auth-url", "ftp://auth.invalid/", {}),
    ("auth-url", "http://", {}),
    ("auth-url", "http://auth.invalid/a b", {}),
    ("auth-url", "http://auth.invalid/$remote_addr", {}),
    ("auth-url", "http://$host/check", {}),
    ("auth-url", "http://auth.invalid$escaped_request_uri", {}),
    ("auth-method", "GET POST", SERVICE),
    ("auth-signin", "login", SERVICE),
    ("auth-response-headers", "X-User: ada", SERVICE),
    ("auth-response-headers", "X-User, Content-Length", SERVICE),
    ("pin-header", "X User", {}),
    ("pin-cookie", "a=b", {}),
]


@pytest.mark.parametrize(("setting", "value", "others"), MISTAKES, ids=repr)
def test_a_bad_value_is_refused_with_its_field(site, setting, value, others):
    body = trigger("origin", others | {setting: value}, relativeurl="/mistaken")
    status, answer = site.server.api("POST", "/v2/triggers/http", body)
    if status == 201:
        site.server.cli("route", "delete", "--name", answer["name"])
    assert status in (400, 422), answer
    assert f"metadata.annotations.fissile/{setting}" in json.dumps(answer)
    stops(site, request("POST /mistaken"), NOT_FOUND)


def test_a_refused_update_leaves_the_guard_as_it_was(site):
    name = site.route("origin", settings={"deny-source-range": "127.0.0.1"}, relativeurl="/kept")
    done = site.server.run("route", "update", "--name", name, "--deny-source-range", "nobody")
    assert done.returncode == 1
    assert "deny-source-range" in done.stderr
    assert site.connect().ask(request("GET /kept")).status == 403


@pytest.mark.parametrize("setting", ["limit-rsp", "limit-burst", "jwt-issuer", "auth-signin"])
def test_a_setting_that_is_unknown_or_lacks_its_guard_is_refused(site, setting):
    name = site.route("origin", relativeurl=f"/refused/{setting}")
    done = site.server.run(
        "route", "update", "--name", name, "--annotation", f"fissile/{setting}=1"
    )
    assert done.returncode == 1
    assert f"metadata.annotations.fissile/{setting}" in done.stderr
