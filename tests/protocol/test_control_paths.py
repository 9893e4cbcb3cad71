"""No spelling of a runtime's `/specialize` or `/v2/specialize` gets past the router."""

import pytest

from tests.protocol.table import NOT_FOUND, Case, Got, Seen, each, run
from tests.protocol.wire import HOST, request

SPELLINGS = [
    "/specialize",
    "/v2/specialize",
    "/specialize/",
    "/specialize?a",
    "/specialize;a",
    "/specialize%3Fa",
    "/specialize%20",
    "/Specialize",
    "/V2/SPECIALIZE",
    "//specialize",
    "/v2//specialize",
    "//host/specialize",
    "/./specialize",
    "/a/../specialize",
    "/../specialize",
    "/a/%2e%2e/v2/specialize",
    "/v2/a/../specialize",
    "/%73pecialize",
    "/speciali%7Ae",
    "/speciali%257Ae",
    "/v2%2Fspecialize",
    "/%2Fspecialize",
    "/v2%5Cspecialize",
]
NEIGHBOURS = ["/specialized", "/a/specialize", "/specialize/a", "/v3/specialize", "/?/specialize"]


@pytest.fixture(scope="module")
def runtime(site):
    site.python("runtime", "def main():\n    return 'from the function'\n")
    site.route("runtime", relativeurl="/{any:.*}", host="kept.test", keep_path=True, method="POST")
    site.route("runtime", prefix="/v2", host="whole.test", keepPrefix=True, method="POST")
    return site


def post(target, *headers, **more):
    return request(f"POST {target}", *headers, body=b"{}", **more)


# The runtime's own refusal would have another body, so this one proves who answered.
BLOCKED = Got(404, NOT_FOUND.body, closed=None)
CASES = [
    *(Case(path, post(f"/runtime{path}"), got=BLOCKED) for path in SPELLINGS),
    *(
        Case(path, post(f"/runtime{path}"), got=Got(200, b"from the function"))
        for path in NEIGHBOURS
    ),
    Case("backslash", post("/runtime/v2\\specialize"), got=BLOCKED),
    Case("GET", request("GET /runtime/specialize"), got=BLOCKED),
    Case("keep-path", post("/specialize", host="kept.test"), got=BLOCKED),
    Case("keepPrefix", post("/v2/specialize", host="whole.test"), got=BLOCKED),
    Case("absolute form", post(f"http://{HOST}/runtime/specialize"), got=BLOCKED, over=["http1"]),
    Case(
        "a container has no control paths",
        post("/origin/specialize"),
        Seen("POST /specialize", body=b"{}"),
    ),
]


@each(CASES, ["http1", "h2c"])
def test_control_path(runtime, case, protocol):
    run(runtime, case, protocol)


@pytest.mark.parametrize("path", SPELLINGS[:2])
def test_the_internal_listener_guards_them_too(runtime, path):
    sent = post(f"/fission-function/runtime{path}", f"X-Fissile-Token: {runtime.server.token}")
    run(runtime, Case("", sent, got=BLOCKED), listener="internal")
