"""A receiver of OTLP over HTTP, which holds what it is sent to the rules of the JSON encoding."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.harness.servers import wait_until
from tests.protocol.wire import PATIENCE

INTERNAL, SERVER, CLIENT = 1, 2, 3
ERROR = 2

# The messages of opentelemetry/proto/trace/v1, with the members that the router has a use for. A
# real receiver ignores a misspelled one. Ids are hex, enums are numbers and 64 bits are a string.
VALUE = {"stringValue": str, "intValue": r"-?\d+", "boolValue": bool, "doubleValue": float}
ATTRIBUTES = [{"key": r".+", "value": VALUE}]
SPAN_ID = r"(?!0+$)[0-9a-f]{16}"
SPAN = {
    "traceId": r"(?!0+$)[0-9a-f]{32}",
    "spanId": SPAN_ID,
    "parentSpanId": f"({SPAN_ID})?",
    "traceState": str,
    "flags": int,
    "name": r".+",
    "kind": int,
    "startTimeUnixNano": r"\d{19}",
    "endTimeUnixNano": r"\d{19}",
    "attributes": ATTRIBUTES,
    "status": {"code": int, "message": str},
}
SCOPE_SPANS = {"scope": {"name": str, "version": str}, "spans": [SPAN]}
EXPORT = {"resourceSpans": [{"resource": {"attributes": ATTRIBUTES}, "scopeSpans": [SCOPE_SPANS]}]}


def check(value: Any, schema: Any) -> None:
    if isinstance(schema, dict):
        assert value.keys() <= schema.keys(), value
        for key, member in value.items():
            check(member, schema[key])
    elif isinstance(schema, list):
        assert isinstance(value, list), value
        for member in value:
            check(member, schema[0])
    elif isinstance(schema, str):
        assert isinstance(value, str) and re.fullmatch(schema, value), (value, schema)
    else:
        assert type(value) is schema, (value, schema)


def _attributes(owner: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for pair in owner.get("attributes", []):
        ((kind, value),) = pair["value"].items()
        assert pair["key"] not in found, owner
        found[pair["key"]] = int(value) if kind == "intValue" else value
    return found


@dataclass
class Span:
    trace: str
    id: str
    parent: str
    name: str
    kind: int
    start: float
    end: float
    failed: bool
    attributes: dict[str, Any]
    service: str


def _spans(body: bytes) -> list[Span]:
    check(export := json.loads(body), EXPORT)
    spans = [
        Span(
            *(span["traceId"], span["spanId"], span.get("parentSpanId", "")),
            *(span["name"], span["kind"]),
            *(int(span[f"{edge}TimeUnixNano"]) / 1e9 for edge in ("start", "end")),
            span.get("status", {}).get("code") == ERROR,
            _attributes(span),
            _attributes(resource["resource"])["service.name"],
        )
        for resource in export["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    assert spans, "an empty export"
    assert all(span.start <= span.end for span in spans), spans
    return spans


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "Collector"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.set()
        self.server.awake.wait()
        if not (status := self.server.status):
            self.close_connection = True
            return
        if status == 200:
            self.server.exports.append((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_: object) -> None:
        pass


class Collector(ThreadingHTTPServer):
    """It answers with `status` while it is `awake`. With a status of 0 it hangs up."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.exports: list[tuple[str, Any, bytes]] = []
        self.asked, self.awake = threading.Event(), threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.awake.set()
        self.shutdown()
        self.server_close()

    def spans(self) -> list[Span]:
        return [span for *_, body in list(self.exports) for span in _spans(body)]

    def trace(self, id: str) -> dict[str, Span]:
        """The spans of one request by name, with the server's as `request`."""

        def arrived() -> dict[str, Span] | None:
            spans = [span for span in self.spans() if span.trace == id]
            named = {"request" if span.kind == SERVER else span.name: span for span in spans}
            assert len(named) == len({span.id for span in spans}) == len(spans), spans
            return named if "request" in named else None

        return wait_until(arrived, f"the trace {id}", PATIENCE)
