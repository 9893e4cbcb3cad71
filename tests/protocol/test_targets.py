"""A target reaches the back end as the client spelled it."""

from tests.protocol.table import Case, Seen, each_pair, run
from tests.protocol.wire import HOST, request

UTF8 = "é日本🙂".encode().decode("latin-1")
TARGETS = {
    "escapes": "/%7e%7E%2f%20%c3%A9?%7e=%7E%2f+%20%zz%",
    "dots and slashes": "/a/./b/../c//d/?a=/../",
    "empty query": "/a?",
    "delimiters": "/!$&'()*+,;=:@?!$&'()*+,;=:@/?",
    "unescaped in the path": '/"{}|^[]\\',
    "unescaped in the query": "/?`{}|^[]\\",
    "UTF-8": f"/{UTF8}?{UTF8}={UTF8}",
}
# Browsers always escape these, and HTTP/2's library takes them only so.
MARKUP = {"/<>`": "/%3C%3E%60", '/?a={"b":"<>"}': "/?a={%22b%22:%22%3C%3E%22}"}
HTTP1 = ["http1", "http1.0"]


def spelled(name, target, start="", arrives=None, **more):
    seen = Seen(
        f"GET {arrives or target}", {"Host": HOST, "X-Fission-Full-Url": f"/origin{target}"}
    )
    return Case(name, request(f"GET {start}/origin{target}"), seen, **more)


@each_pair([spelled(*row) for row in TARGETS.items()])
def test_a_target_passes_byte_for_byte(paired, case, protocol):
    run(paired, case, protocol)


@each_pair([spelled(*row, f"http://{HOST}", over=HTTP1) for row in TARGETS.items()])
def test_an_absolute_target_loses_only_its_scheme_and_host(paired, case, protocol):
    run(paired, case, protocol)


@each_pair(
    [spelled(f"as sent {at}", it, over=HTTP1, to=["http1"]) for at, it in enumerate(MARKUP)]
    + [
        spelled(f"escaped {at}", it, arrives=MARKUP[it], over=HTTP1, to=["h2c"])
        for at, it in enumerate(MARKUP)
    ]
)
def test_markup_is_escaped_only_for_http2(paired, case, protocol):
    run(paired, case, protocol)
