"""W3C trace context, and the spans that are exported."""

import json
import re
import secrets
import time
from contextlib import closing

import pytest

from tests.harness.servers import wait_until
from tests.protocol.collector import CLIENT, INTERNAL, Collector
from tests.protocol.site import PROTOCOLS
from tests.protocol.table import Case, Seen, each, run
from tests.protocol.wire import request, response

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
STATE = "shop=a1, bank=b:2"
DROPPED = "fissile_traces_dropped_total"
MALFORMED = {
    "no text": [""],
    "a word": ["yes"],
    "a trace of zeros": [f"00-{'0' * 32}-{PARENT}-01"],
    "a parent of zeros": [f"00-{TRACE}-{'0' * 16}-01"],
    "the forbidden version": [f"ff-{TRACE}-{PARENT}-01"],
    "capitals": [f"00-{TRACE.upper()}-{PARENT}-01"],
    "a short trace": [f"00-{TRACE[1:]}-{PARENT}-01"],
    "a sign": [f"00-+{TRACE[1:]}-{PARENT}-01"],
    "no flags": [f"00-{TRACE}-{PARENT}"],
    "flags that are not hex": [f"00-{TRACE}-{PARENT}-0x"],
    "other separators": [f"00_{TRACE}_{PARENT}_01"],
    "more after version 0": [f"00-{TRACE}-{PARENT}-01-more"],
    "more without a separator": [f"01-{TRACE}-{PARENT}-01more"],
    "bytes that are not ASCII": [f"00-{TRACE[:-2]}\xc3\xa9-{PARENT}-01"],
    "two of them": [f"00-{TRACE}-{PARENT}-01", f"00-{TRACE[::-1]}-{PARENT}-01"],
}


def untouched(name, parent):
    sent = request("GET /origin", f"traceparent: {parent}", f"tracestate: {STATE}")
    return Case(name, sent, Seen(headers={"traceparent": parent, "tracestate": STATE}))


@each(
    [
        untouched("sampled", f"00-{TRACE}-{PARENT}-01"),
        untouched("malformed", "00-unheard-of"),
        Case("none", request("GET /origin"), Seen(headers={"traceparent": None})),
    ]
)
def test_without_an_export_the_context_passes_untouched(site, case, protocol):
    run(site, case, protocol)


@pytest.fixture(scope="module")
def collector():
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture(scope="module")
def traced(collector, launch):
    headers = "X-Team=shop, Authorization=Basic%20YTpi=="
    return launch("--otlp-endpoint", collector.url, OTEL_EXPORTER_OTLP_HEADERS=headers)


def new_trace(flags="01"):
    """Its id, and the header of a request in it."""
    id = secrets.token_hex(16)
    return id, f"traceparent: 00-{id}-{PARENT}-{flags}"


def context(message):
    """The trace, the parent and the flags that a function was given."""
    (value,) = message.values("traceparent")
    return re.fullmatch(r"00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})", value).groups()


def pass_on(site, client, *headers, target="/origin"):
    """A request as the function saw it."""
    with site.origin.serving() as seen:
        assert client.ask(request(f"GET {target}", *headers)).status == 200
    return seen[0]


def await_export(site, collector):
    """Spans go in order, so all earlier ones have come when this returns."""
    id, header = new_trace()
    pass_on(site, site.connect(), header)
    return collector.trace(id)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_is_a_child_of_the_request_and_the_functions_parent(traced, collector, protocol):
    pattern = f"/{protocol}/{{id}}"
    traced.route("origin", relativeurl=pattern)
    client, (id, header) = traced.connect(protocol), new_trace()
    pass_on(traced, client)
    began = time.time()
    seen = pass_on(traced, client, header, f"tracestate: {STATE}", target=f"/{protocol}/7?key=k3y")
    spans = collector.trace(id)
    assert spans.keys() == {"request", "call"}
    whole, call = spans["request"], spans["call"]
    assert (whole.name, whole.parent, whole.service) == (f"GET {pattern}", PARENT, "fissile-router")
    assert (call.parent, call.kind) == (whole.id, CLIENT)
    assert (context(seen), seen.header("tracestate")) == ((id, call.id, "01"), STATE)
    assert began - 0.1 < whole.start <= call.start <= call.end <= whole.end < time.time()
    assert not whole.failed and not call.failed
    facts = {"http.request.method": "GET", "http.route": pattern, "http.response.status_code": 200}
    assert whole.attributes.items() >= facts.items()
    assert "k3y" not in repr(spans)


def test_an_export_is_json_with_the_headers_that_were_set(traced, collector):
    await_export(traced, collector)
    path, headers, _ = collector.exports[-1]
    assert (path, headers["Content-Type"]) == ("/v1/traces", "application/json")
    assert (headers["X-Team"], headers["Authorization"]) == ("shop", "Basic YTpi==")


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_wait_is_a_cold_start_or_a_place_in_the_queue(traced, collector, background, protocol):
    name = f"narrow-{protocol}"
    one_slot = "--annotation=fissile/max-requests-per-instance=1"
    traced.function(name, "--minscale", "0", "--maxscale", "1", "--no-wait", one_slot)

    def send():
        id, header = new_trace()
        return id, background.submit(traced.connect(protocol).ask, request(f"GET /{name}", header))

    first, held = send(), traced.origin.take()
    second = send()
    wait_until(
        lambda: traced.server.metric("fissile_function_backlog", function_name=name), "a backlog"
    )
    released = time.time()
    held.answer()
    traced.origin.take().answer()
    for (id, answer), wait in ((first, "cold start"), (second, "queue")):
        assert answer.result().status == 200
        spans = collector.trace(id)
        assert spans.keys() == {"request", wait, "call"}
        whole, waited, call = spans["request"], spans[wait], spans["call"]
        assert (waited.parent, waited.kind, call.parent) == (whole.id, INTERNAL, whole.id)
        assert whole.start <= waited.start < waited.end <= call.start < call.end <= whole.end
        spanning = call if wait == "cold start" else waited
        assert spanning.start < released < spanning.end


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_only_a_servers_failure_marks_the_request(traced, collector, protocol):
    answers = {404: response("404 No", body=b""), 500: response("500 No", body=b""), 502: b"?\r\n"}
    ids = {}
    for status, answer in answers.items():
        ids[status], header = new_trace()
        with traced.origin.serving(lambda call, answer=answer: call.answer(answer)):
            message = traced.connect(protocol).ask(request("GET /origin", header))
        assert message.status == status
    assert json.loads(message.body)["traceId"] == ids[502]
    for status, id in ids.items():
        whole = collector.trace(id)["request"]
        assert whole.attributes["http.response.status_code"] == status
        assert whole.failed == (status >= 500)


def test_a_request_without_a_route_has_no_call_and_not_its_path_as_a_name(traced, collector):
    id, header = new_trace()
    assert traced.connect().ask(request("GET /nowhere", header)).status == 404
    (whole,) = collector.trace(id).values()
    assert "nowhere" not in whole.name


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_missing_or_malformed_parent_starts_a_trace(traced, collector, protocol):
    client, started = traced.connect(protocol), {}
    for name, values in {"none": [], **MALFORMED}.items():
        headers = [f"traceparent: {value}" for value in values]
        seen = pass_on(traced, client, *headers, f"tracestate: {STATE}")
        id, call, flags = context(seen)
        assert id not in (TRACE, TRACE[::-1], *started), name
        assert (flags, seen.header("tracestate")) == ("01", None), name
        started[id] = call
    for id, call in started.items():
        spans = collector.trace(id)
        assert (spans["request"].parent, spans["call"].id) == ("", call)


def test_a_parent_of_a_later_version_is_understood(traced, collector):
    id = secrets.token_hex(16)
    seen = pass_on(traced, traced.connect(), f"TraceParent: 07-{id}-{PARENT}-01-more")
    assert context(seen) == (id, collector.trace(id)["call"].id, "01")


def test_the_ratio_counts_only_for_requests_without_a_parent(launch):
    with closing(Collector()) as collector:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/otlp/"}
        site = launch("--trace-ratio", "0.25", OTEL_SERVICE_NAME="edge", **variables)
        client = site.connect()
        parents = {flags: [new_trace(flags) for _ in range(40)] for flags in ("00", "01")}
        with site.origin.serving() as seen:
            for _ in range(400):
                client.ask(request("GET /origin"))
            for _, header in parents["00"] + parents["01"]:
                client.ask(request("GET /origin", header))
        (last,) = {span.trace for span in await_export(site, collector).values()}
        given = [context(message) for message in seen if message.values("traceparent")]
        assert {flags for *_, flags in given[:-80]} == {"01"}
        assert [(id, flags) for id, _, flags in given[-80:]] == [
            (id, flags) for flags, traces in parents.items() for id, _ in traces
        ]
        sampled = {id for id, _, flags in given if flags == "01"}
        assert 45 < len(sampled) - 40 < 160
        assert {span.trace for span in collector.spans()} == {*sampled, last}
        assert {span.service for span in collector.spans()} == {"edge"}
        assert {path for path, *_ in collector.exports} == {"/otlp/v1/traces"}


@pytest.mark.parametrize("status", [0, 400], ids=["hangs-up", "refuses"])
def test_what_a_collector_does_not_take_is_counted_and_exports_resume(traced, collector, status):
    await_export(traced, collector)
    before, collector.status = traced.server.metric(DROPPED), status
    try:
        pass_on(traced, traced.connect())
        wait_until(lambda: traced.server.metric(DROPPED) > before, "the count")
    finally:
        collector.status = 200
    assert "call" in await_export(traced, collector)


def test_a_silent_collector_holds_up_no_request(traced, collector):
    client = traced.connect()
    collector.awake.clear()
    collector.asked.clear()
    try:
        pass_on(traced, client)
        wait_until(collector.asked.is_set, "an export")
        with traced.origin.serving():
            assert {client.ask(request("GET /origin")).status for _ in range(200)} == {200}
    finally:
        collector.awake.set()
    assert "call" in await_export(traced, collector)


def test_the_last_spans_are_sent_before_the_router_ends(collector, launch):
    site = launch("--otlp-endpoint", collector.url, "--drain-delay", "0s")
    id, header = new_trace()
    pass_on(site, site.connect(), header)
    assert site.server.stop() == 0
    assert "call" in collector.trace(id)
