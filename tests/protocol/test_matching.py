"""Which route a request takes, and which path and parameters the function gets."""

import json
from datetime import datetime

import pytest

from tests.harness.servers import wait_until
from tests.protocol.table import NOT_FOUND, Case, Got, Seen, each, failure, run
from tests.protocol.wire import HOST, request, response

# Oldest first, and the less specific before the more, so that age cannot explain a win.
ROUTES = [
    ("a", {"relativeurl": "/exact"}),
    ("a", {"relativeurl": "/café"}),
    ("a", {"relativeurl": "/users/{userId}"}),
    ("b", {"relativeurl": "/users/me"}),
    ("a", {"relativeurl": "/files/{name}.{file_type}"}),
    ("a", {"relativeurl": "/years/{any}"}),
    ("b", {"relativeurl": "/years/{year:[0-9]{2,4}}"}),
    ("a", {"relativeurl": "/rest/{rest:.*}"}),
    ("a", {"relativeurl": "/kept/{id}", "keep_path": True}),
    ("a", {"prefix": "/tree"}),
    ("b", {"prefix": "/tree/branch"}),
    ("origin", {"relativeurl": "/tree/branch/leaf"}),
    ("b", {"relativeurl": "/tree/posts", "methods": ["POST"]}),
    ("a", {"prefix": "/slash/"}),
    ("a", {"prefix": "/whole", "keepPrefix": True}),
    ("a", {"prefix": "/tenants/{tenant}"}),
    ("a", {"relativeurl": "/verbs", "methods": ["GET"], "method": "PUT"}),
    ("b", {"relativeurl": "/verbs", "methods": ["POST"]}),
    ("a", {"relativeurl": "/heads"}),
    ("b", {"relativeurl": "/heads", "methods": ["HEAD"]}),
    ("a", {"relativeurl": "/hosted"}),
    ("b", {"relativeurl": "/hosted", "host": "one.test"}),
    ("b", {"relativeurl": "/private", "host": "one.test"}),
    ("b", {"prefix": "/", "host": "all.test"}),
]


@pytest.fixture(scope="module")
def routed(launch):
    site = launch()
    site.function("a")
    site.function("b")
    for function, spec in ROUTES:
        site.route(function, **spec)
    return site


def hit(name, line, function, path="/", host=HOST, **parameters):
    headers = {f"X-Fission-Params-{key}": value for key, value in parameters.items()}
    headers["X-Fission-Full-Url"] = line.split()[1]
    seen = Seen(f"{line.split()[0]} {path}", headers, function=function)
    answer = response("200 OK", body=b"")
    return Case(name, request(line, host=host), seen, answer=answer)


def own(name, line, got=NOT_FOUND, host=HOST):
    return Case(name, request(line, host=host), got=got)


def not_allowed(allow):
    return Got(405, b"405 method not allowed\n", {"Allow": allow})


BAD = failure(400, "router", "bad_request")
CASES = [
    hit("exact", "GET /exact", "a"),
    own("exact has no trailing slash", "GET /exact/"),
    own("exact has no children", "GET /exact/more"),
    own("case counts", "GET /Exact"),
    own("slashes are not merged", "GET //exact"),
    own("dots are not resolved", "GET /nothing/../exact"),
    hit("escapes are decoded", "GET /ex%61ct", "a"),
    hit("escapes are UTF-8", "GET /caf%C3%A9", "a"),
    own("escapes are decoded once", "GET /ex%2561ct"),
    own("bad escape", "GET /users/%zz", BAD),
    own("escaped NUL", "GET /users/a%00", BAD),
    hit("query is verbatim", "GET /exact?b=%2f+&a=;&&%zz?", "a", "/?b=%2f+&a=;&&%zz?"),
    hit("empty query", "GET /exact?", "a", "/?"),
    hit("template", "GET /users/7?x=1", "a", "/?x=1", Userid="7"),
    hit("parameter is decoded", "GET /users/a%20b", "a", Userid="a b"),
    hit("escaped slash stays in a parameter", "GET /users/a%2Fb", "a", Userid="a/b"),
    hit("parameter adds no header", "GET /users/a%0D%0AX:y", "a", Userid="a%0D%0AX:y"),
    own("escaped slash is no separator", "GET /users%2Fme"),
    own("parameter is not empty", "GET /users/"),
    own("parameter is one segment", "GET /users/a/b"),
    hit("literal beats older template", "GET /users/me", "b", Userid=None),
    hit("two parameters in a segment", "GET /files/a.txt", "a", Name="a", File_type="txt"),
    hit("regex beats older template", "GET /years/1999", "b", Year="1999"),
    hit("regex is anchored", "GET /years/19999", "a", Any="19999"),
    hit("regex spans slashes", "GET /rest/a/b/c", "a", Rest="a/b/c"),
    hit("keep-path", "GET /kept/a%2Fb?x", "a", "/kept/a%2Fb?x", Id="a/b"),
    hit("bare prefix", "GET /tree", "a"),
    hit("prefix is stripped", "GET /tree/x/y?z", "a", "/x/y?z"),
    hit("rest keeps its spelling", "GET /tr%65e/a%2fb//./%41", "a", "/a%2fb//./%41"),
    own("prefix ends at a segment", "GET /trees"),
    hit("longer prefix wins", "GET /tree/branch/x", "b", "/x"),
    hit("exact beats prefix", "GET /tree/branch/leaf", "origin"),
    hit("wrong method falls to the prefix", "GET /tree/posts", "a", "/posts"),
    hit("prefix with a slash", "GET /slash/x", "a", "/x"),
    own("prefix with a slash needs it", "GET /slash"),
    hit("keepPrefix", "GET /whole/x", "a", "/whole/x"),
    hit("template prefix is kept", "GET /tenants/7/b", "a", "/tenants/7/b", Tenant="7"),
    hit("method adds to methods", "PUT /verbs", "a"),
    hit("method picks the route", "POST /verbs", "b"),
    own("wrong method", "DELETE /exact", not_allowed("GET, HEAD")),
    own("methods are case-sensitive", "get /exact", not_allowed("GET, HEAD")),
    own("unlisted OPTIONS", "OPTIONS /exact", not_allowed("GET, HEAD")),
    hit("GET serves HEAD", "HEAD /exact", "a"),
    hit("HEAD route beats GET route", "HEAD /heads", "b"),
    own("HEAD of a miss has no body", "HEAD /nothing", Got(404, b"", {"Content-Length": "19"})),
    hit("host beats no host", "GET /hosted", "b", host="one.test"),
    hit("host ignores case and port", "GET /hosted", "b", host="ONE.test:8080"),
    hit("other host", "GET /hosted", "a", host="two.test"),
    hit("host falls to routes without one", "GET /exact", "a", host="one.test"),
    own("route of another host", "GET /private"),
    hit("host prefix beats exact", "GET /exact", "b", "/exact", host="all.test"),
    hit("root prefix takes the root", "GET /", "b", host="all.test"),
    hit("root prefix takes the version", "GET /_version", "b", "/_version", host="all.test"),
    own("liveness beats routes", "GET /router-healthz", Got(200, b""), host="all.test"),
    own("readiness beats routes", "GET /readyz", Got(200, b""), host="all.test"),
    own("root", "GET /", Got(200, b"")),
    own("POST to a probe", "POST /readyz", not_allowed("GET, HEAD")),
    own("no login without authentication", "POST /auth/login"),
    own("internal path", "GET /fission-function/a"),
    own("metrics", "GET /metrics"),
]


@each(CASES, ["http1", "h2c"])
def test_matching(routed, case, protocol):
    run(routed, case, protocol)


def test_version_has_fissions_shape(routed):
    version = json.loads(routed.connect().ask(request("GET /_version")).body)
    assert version["Build"].keys() == {"GitCommit", "BuildDate", "Version"}
    assert version["Build"]["Version"] == f"v{routed.server.addresses['version']}"
    assert version["ServerTime"].keys() == {"Timezone", "CurrentTime"}
    datetime.strptime(version["ServerTime"]["CurrentTime"][:19], "%Y-%m-%dT%H:%M:%S")


def test_a_deleted_route_ends_on_open_connections_but_its_request_in_flight_finishes(routed):
    name = routed.route("a", relativeurl="/brief")
    client, watcher = routed.connect(), routed.connect()
    client.send(request("GET /brief"))
    call = routed.origin.take()
    routed.server.cli("route", "delete", "--name", name)
    wait_until(lambda: watcher.ask(request("POST /brief")).status == 404, "the route to go")
    call.answer()
    assert client.response().body == b"ok"
    assert client.ask(request("GET /brief")).status == 404


def test_a_route_that_misses_a_function_with_weight_serves_the_others(routed):
    routed.function("brief-lived")
    routed.route({"a": 1, "brief-lived": 99}, relativeurl="/orphan")
    client = routed.connect()
    assert client.ask(request("POST /orphan")).status == 405
    routed.server.cli("fn", "delete", "--name", "brief-lived")
    wait_until(lambda: client.ask(request("CUSTOM /brief-lived")).status == 404, "its removal")
    run(routed, hit("", "GET /orphan", "a"))
    run(routed, hit("", "GET /exact", "a"))
