"""The cost of a small request or message over TLS, HTTP/2 and WebSockets, beside nginx."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from .. import comparison, generators, origin, tls, tools
from ..comparison import Load, http1
from ..generators import H2Call, Tally
from ..peers import Proxy
from ..plan import Plan
from ..report import Report
from ..scenario import Scenario
from ..tools import Failure

STREAMS = f"8 connections of 8 streams; {tls.DESCRIPTION}"
# `grpc_pass` never buffers.
H2C_TUNINGS = ("unbuffered-4k", "unbuffered-4k-proxy")
MESSAGE_SIZE = 64


def over_tls(plan: Plan) -> Report:
    """small GET over TLS, HTTP/1.1"""

    def load(proxy: Proxy) -> Callable[[int], Tally]:
        env = proxy.client_env("http/1.1")
        return partial(generators.wrk, proxy.tls_url + origin.SMALL, env=env)

    method = f"GET of 14 bytes, 64 connections made anew in each round; {tls.DESCRIPTION}."
    return comparison.judge(method, comparison.play(plan, load), 1.0)


def h2(plan: Plan) -> Report:
    """small GET over HTTP/2 and TLS, to an HTTP/1.1 origin"""
    results = comparison.play(plan, _http2(origin.SMALL))
    return comparison.judge(f"GET of 14 bytes, HTTP/1.1 upstream, {STREAMS}.", results, 0.8)


def h2_to_h2(plan: Plan) -> Report:
    """the same to an HTTP/2 origin"""
    tunings = (*H2C_TUNINGS, "8x4k-proxy")
    results = comparison.play(plan, _http2(origin.SMALL), tunings, Scenario.H2C)
    method = (
        f"GET of 14 bytes, HTTP/2 without TLS upstream, {STREAMS}. nginx uses `grpc_pass`, and "
        "conda-forge's also `proxy_pass` with `proxy_http_version 2`."
    )
    return comparison.judge(method, results, 0.7)


def grpc(plan: Plan) -> Report:
    """unary gRPC calls"""
    message = plan.scope.folder("grpc") / "message"
    message.write_bytes(origin.GRPC_MESSAGE)
    headers = {"content-type": "application/grpc", "te": "trailers"}
    load = _http2(origin.GRPC, headers, message, expected="grpc-status: 0")
    results = comparison.play(plan, load, ["unbuffered-4k"], Scenario.H2C)
    method = (
        f"Unary calls with a message of 16 bytes each way, HTTP/2 without TLS upstream, {STREAMS}. "
        "The origin is nginx, which reads the request and sends a head, a message and trailers. "
        "The peer uses `grpc_pass`."
    )
    return comparison.judge(method, results, 0.7)


def websocket(plan: Plan) -> Report:
    """WebSocket messages and their echoes"""
    client = tools.build_go("websocket", plan.scope.folder("websocket"))

    def load(proxy: Proxy) -> Callable[[int], Tally]:
        url = proxy.url + origin.SMALL
        return partial(generators.websocket, client, url, connections=64, size=MESSAGE_SIZE)

    results = comparison.play(plan, load, ["unbuffered-4k"], Scenario.WEBSOCKET)
    method = (
        f"64 WebSockets, opened anew in each round, each with one message of {MESSAGE_SIZE} bytes "
        "in flight. A request is a message and its echo. The client and the origin are in Go."
    )
    return comparison.judge(method, results, 0.95)


def tls_backend(plan: Plan) -> Report:
    """small GET to a TLS origin, through an Ingress"""
    results = comparison.play(plan, http1(origin.SMALL), scenario=Scenario.TLS_BACKEND)
    method = (
        f"GET of 14 bytes, 64 plaintext connections. Upstream ones are kept, and have TLS 1.3 and "
        f"{tls.CIPHER}; no proxy checks the certificate. The router runs with `--kubernetes`, and "
        "reads an Ingress with `backend-protocol: HTTPS` from a stand-in for the API server."
    )
    return comparison.judge(method, results, 0.8)


def _http2(
    path: str,
    headers: Mapping[str, str] | None = None,
    body: Path | None = None,
    expected: str = ":status: 200",
) -> Load:
    def load(proxy: Proxy) -> Callable[[int], Tally]:
        env = proxy.client_env("h2")
        call = H2Call(proxy.tls_url + path, env, origin.SIZES[path], headers, body)
        if f"{expected}\n" not in (frames := generators.nghttp(call)):
            raise Failure(f"{call.url} did not answer with '{expected}':\n{frames}")
        return partial(generators.h2load, call, connections=8, streams=8)

    return load
