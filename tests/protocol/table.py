"""A case: the bytes sent, the origin's answer, what it must have seen and the client must get."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pytest

from tests.protocol.origin import Call
from tests.protocol.site import BACK_ENDS, CLIENTS, PROTOCOLS, Site
from tests.protocol.wire import OK, Fields, Message, Wire, request

HTTP1 = ("http1", "http1-tls")
PAIRS = [(client, back_end) for client in CLIENTS for back_end in BACK_ENDS]
# With TLS clients too.
ALL_PAIRS = [*PAIRS, ("http1-tls", "http1"), ("h2", "http1")]
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# A client's protocol and a back end's.
Pair = tuple[str, str]
# A value, a pattern, a list of separate lines, or `None` for a header that must be absent.
Headers = Mapping[str, str | re.Pattern[str] | list[str] | None]


@dataclass(frozen=True)
class Seen:
    """`line` is the method and the target; by default the client's method and `/`."""

    line: str | None = None
    headers: Headers = field(default_factory=dict)
    body: bytes = b""
    function: str = "origin"
    trailers: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Got:
    """`closed` is about an HTTP/1 connection; `None` allows both."""

    status: int = 200
    body: bytes | None = None
    headers: Headers = field(default_factory=dict)
    closed: bool | None = False
    interim: Sequence[int] = ()
    trailers: Fields | None = None
    error: Mapping[str, str] | None = None


def failure(status: int, component: str, reason: str, limit: str | None = None) -> Got:
    """A structured error. When the client is at fault, the connection must be closed."""
    error = {"component": component, "reason": reason} | ({"limit": limit} if limit else {})
    return Got(status, error=error, closed=True if component == "router" else None)


BROKEN = failure(502, "function", "function_error")
NOT_FOUND = Got(404, b"404 page not found\n", {"Content-Type": "text/plain; charset=utf-8"})


@dataclass(frozen=True)
class Case:
    """Without `seen`, nothing may reach the function. `over` names clients, and `to` back ends."""

    name: str
    sent: bytes
    seen: Seen | None = None
    got: Got = field(default_factory=Got)
    answer: bytes = OK
    then_close: bool = False
    over: Sequence[str] = (*PROTOCOLS, "http1.0")
    to: Sequence[str] = BACK_ENDS

    def applies_to(self, protocol: str, back_end: str) -> bool:
        is_chunked = b"chunked" in self.sent.partition(b"\r\n\r\n")[0].lower()
        can_be_sent = not (is_chunked and protocol == "http1.0")
        return can_be_sent and protocol in self.over and back_end in self.to


def each(cases: Sequence[Case], protocols: Sequence[str] = PROTOCOLS) -> pytest.MarkDecorator:
    """Gives a test each `case` with each `protocol` that it applies to."""
    rows = [
        pytest.param(case, protocol, id=f"{case.name}-{protocol}".replace(" ", "_"))
        for case in cases
        for protocol in protocols
        if protocol in case.over
    ]
    return pytest.mark.parametrize(("case", "protocol"), rows)


def each_pair(cases: Sequence[Case], pairs: Sequence[Pair] = PAIRS) -> pytest.MarkDecorator:
    """Gives a test each `case` with each `protocol` and `back_end` that it applies to."""
    rows = [
        pytest.param(case, *pair, id=f"{case.name}-{'-to-'.join(pair)}".replace(" ", "_"))
        for case in cases
        for pair in pairs
        if case.applies_to(*pair)
    ]
    return pytest.mark.parametrize(("case", "protocol", "back_end"), rows)


def over_pairs(*clients: str) -> pytest.MarkDecorator:
    """Gives a test each of these clients, or else all, as `protocol`, with each `back_end`."""
    pairs = [(client, back_end) for client in clients or CLIENTS for back_end in BACK_ENDS]
    return pytest.mark.parametrize(("protocol", "back_end"), pairs, ids=map("-to-".join, pairs))


def lowered(fields: Sequence[tuple[str, str]]) -> Fields:
    """HTTP/2 does not keep the spelling of names."""
    return [(name.lower(), value) for name, value in fields]


def digest(body: bytes) -> bytes | str:
    """Short bodies stand for themselves, which makes a failure readable."""
    return body if len(body) <= 500 else f"{len(body)} bytes, {hashlib.sha256(body).hexdigest()}"


def check_headers(message: Message, expected: Headers) -> None:
    for name, value in expected.items():
        if isinstance(value, re.Pattern):
            assert value.fullmatch(message.header(name) or ""), (name, message.headers)
        elif isinstance(value, list):
            assert message.values(name) == value, name
        else:
            assert message.header(name) == value, name


def check_response(message: Message, got: Got) -> None:
    assert message.status == got.status, message.body[:500]
    assert [interim.status for interim in message.interim] == list(got.interim)
    check_headers(message, got.headers)
    if got.body is not None:
        assert digest(message.body) == digest(got.body)
    if got.trailers is not None:
        assert lowered(message.trailers) == lowered(got.trailers)
    if got.error:
        error = json.loads(message.body)
        assert error.pop("requestId") == message.header("X-Fission-Request-Id")
        if got.error["component"] == "router":
            error.pop("message", None)
        assert error == got.error
        assert message.header("X-Fission-Component") == got.error["component"]
        assert message.header("Content-Type") == "application/json"


def check_ending(client: Wire, message: Message, got: Got) -> None:
    """The connection is closed with nothing more said, or else is in step for another request."""
    announced = "close" in (message.header("Connection") or "").lower()
    if got.closed or (got.closed is None and announced):
        assert client.read_to_close() == b""
    else:
        assert not announced
        probe = client.ask(request("GET /router-healthz"))
        assert (probe.status, probe.body) == (200, b"")


def check_nothing_else_arrived(site: Site) -> None:
    """A request sent now must be the next that the origin sees."""
    client = site.connect(listener="internal")
    token = f"X-Fissile-Token: {site.server.token}"
    client.send(request("GET /fission-function/origin/last", token))
    assert site.origin.take().answer().target == "/last"
    assert client.response().status == 200


def run(site: Site, case: Case, protocol: str = "http1", **where: str | bytes) -> Message:
    """Plays a case, and returns the response."""

    def answer(call: Call) -> None:
        if case.then_close:
            call.read()
            call.wire.send(case.answer)
            call.wire.close()
        else:
            call.answer(case.answer)

    got = case.got
    if protocol == "http1.0":
        got = replace(got, closed=True, interim=(), trailers=[])
    client = site.connect(protocol, **where)
    with site.origin.serving(answer) as requests:
        message = client.ask(case.sent)
        check_response(message, got)
        if isinstance(client, Wire):
            check_ending(client, message, got)
    assert len(requests) == (1 if case.seen else 0), [seen.line for seen in requests]
    if case.seen:
        [seen] = requests
        line = case.seen.line or f"{case.sent.split()[0].decode()} /"
        assert seen.line == f"{line} {'HTTP/2' if site.back_end == 'h2c' else 'HTTP/1.1'}"
        assert seen.header("X-Fission-Function-Name") == case.seen.function
        check_headers(seen, case.seen.headers)
        assert digest(seen.body) == digest(case.seen.body)
        assert lowered(seen.trailers) == lowered(case.seen.trailers)
    check_nothing_else_arrived(site)
    return message
