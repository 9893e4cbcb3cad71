"""The annotations of ingress-nginx that shape the exchange with a back end."""

import http.client
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from tests.cluster.edge import Edge, dial, new_name
from tests.cluster.networking import ingress, path, rule
from tests.protocol.certificates import Certificate

SPECIFIC = "ImplementationSpecific"
PREFLIGHT = {"Access-Control-Request-Method": "PUT"}


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture(scope="module")
def certificate(edge):
    """A back end's own. As with ingress-nginx, nobody verifies it."""
    return Certificate(edge.folder, "backend.test")


@pytest.mark.parametrize(
    ("given", "target", "expected"),
    [
        (
            "/something(/|$)(.*)",
            "/$2",
            {
                "/something": "/",
                "/something/": "/",
                "/something/new?a=%20b": "/new?a=%20b",
                "/SOMETHING/a%20b%3F": "/a%20b%3F",
                "/somethingelse": None,
            },
        ),
        ("/old", "/", {"/old": "/", "/old/deep?q": "/?q"}),
        # A target that is the path itself rewrites nothing, and makes no expression of it.
        ("/", "/", {"/": "/", "/a/b.css?v=1": "/a/b.css?v=1", "/a%2Fb//c": "/a%2Fb//c"}),
        ("/app/", "/app/", {"/app/x": "/app/x", "/APP/x": None}),
        ("/u/([0-9]+)", "/user?id=$1", {"/u/7": "/user?id=7", "/u/7?x=1": "/user?id=7&x=1"}),
    ],
)
def test_rewrite_target(edge, given, target, expected):
    host = edge.expose({"rewrite-target": target}, path(given, kind=SPECIFIC))
    answers = {asked: edge.ask(host, asked) for asked in expected}
    found = {k: None if one.status == 404 else one.facts["target"] for k, one in answers.items()}
    assert found == expected


def test_of_one_ingresss_rules_only_those_that_differ_from_the_target_are_rewritten(edge):
    host = edge.expose({"rewrite-target": "/"}, path("/"), path("/old", "b"))
    answers = [edge.ask(host, target).facts for target in ("/new/x", "/old/x")]
    assert [(facts["name"], facts["target"]) for facts in answers] == [("a", "/new/x"), ("b", "/")]


def test_use_regex_tries_the_longest_first_from_the_start_and_in_any_case(edge):
    texts = {"a": "/foo/.*", "b": "/foo/bar/[a-z0-9]{3}$", "c": "/foo/bar"}
    paths = (path(text, service, SPECIFIC) for service, text in texts.items())
    host = edge.expose({"use-regex": "true"}, *paths)
    expected = {"/foo/x": "a", "/foo/bar/AB1": "b", "/foo/bar/abcd": "c", "/x/foo/y": 404}
    assert {target: edge.reached(host, target) for target in expected} == expected
    assert edge.ask(host, "/FOO/x?y").facts["target"] == "/FOO/x?y"


def test_backend_protocol_https(edge, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.chain, certificate.key)
    edge.serve("secure", tls=context)
    host = edge.expose({"backend-protocol": "HTTPS"}, path("/", "secure"), path("/plain", "a"))
    for _ in range(2):
        facts = edge.ask(host, "/x", "POST", body=bytes(100_000)).facts
        assert (facts["name"], facts["length"], facts["headers"]["host"]) == (
            "secure",
            100_000,
            host,
        )
    assert edge.reached(host, "/plain") == 502


@pytest.mark.parametrize("protocol", ["GRPC", "GRPCS"])
def test_backend_protocol_grpc_carries_streams_and_trailers(edge, certificate, protocol):
    def fail(_, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such note")

    methods = {
        "Each": grpc.stream_stream_rpc_method_handler(lambda notes, _: notes),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    handler = grpc.method_handlers_generic_handler("test.Echo", methods)
    server, address = grpc.server(ThreadPoolExecutor(2), [handler]), f"{edge.address}:0"
    if protocol == "GRPCS":
        pair = certificate.key.read_bytes(), certificate.chain.read_bytes()
        port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port(address)
    edge.serve(name := new_name(), port)
    host = edge.host(name)
    trusted = grpc.ssl_channel_credentials(edge.certify(name, host).chain.read_bytes())
    nginx, tls = {"backend-protocol": protocol}, [{"secretName": name}]
    edge.publish(ingress(name, rule(host, path("/test.Echo", name)), nginx=nginx, tls=tls))
    options = [("grpc.ssl_target_name_override", host), ("grpc.enable_http_proxy", 0)]
    router = edge.addresses["tls"].removeprefix("http://")
    server.start()
    try:
        with grpc.secure_channel(router, trusted, options) as channel:
            notes = [b"one", bytes(200_000), b"three"]
            assert list(channel.stream_stream("/test.Echo/Each")(iter(notes), timeout=30)) == notes
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary("/test.Echo/Fail")(b"", timeout=30)
            error = raised.value
            assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such note")
    finally:
        server.stop(None).wait()


def test_proxy_body_size_limits_declared_and_chunked_bodies_and_zero_is_no_limit(edge):
    host = edge.expose({"proxy-body-size": "1k"})
    for framed in (bytes, lambda size: iter([bytes(size)])):
        assert edge.ask(host, method="POST", body=framed(1024)).facts["length"] == 1024
        answer = edge.ask(host, method="POST", body=framed(1025))
        assert (answer.status, answer.json["limit"]) == (413, "proxy-body-size")
    unlimited = edge.expose({"proxy-body-size": "0"})
    assert edge.ask(unlimited, method="POST", body=bytes(2 << 20)).facts["length"] == 2 << 20


def test_proxy_read_timeout_is_for_silence_and_not_for_the_whole_answer(edge):
    host = edge.expose({"proxy-read-timeout": 1})
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(edge.ask, host, headers={"X-Act": "trickle"})
        silent = edge.ask(host, headers={"X-Act": "hold"})
    assert (silent.status, silent.json["limit"]) == (504, "proxy-read-timeout")
    assert (slow.result().status, slow.result().body) == (200, b"." * 15)


def test_proxy_send_timeout_ends_an_upload_that_the_back_end_does_not_take(edge):
    host = edge.expose({"proxy-send-timeout": 1})
    head = f"POST / HTTP/1.1\r\nHost: {host}\r\nX-Act: hold\r\nContent-Length: {1 << 30}\r\n\r\n"
    with dial(edge) as client:
        client.sendall(head.encode())
        while True:
            answered, writable, _ = select.select([client], [client], [], 30)
            if answered or not writable:
                break
            client.send(bytes(1 << 16))
        response = http.client.HTTPResponse(client)
        response.begin()
        assert (response.status, b"proxy-send-timeout" in response.read()) == (504, True)


def test_proxy_connect_timeout_gives_up_while_a_longer_one_still_waits(edge):
    """The kernel drops connections to a listener whose queue is full, and they try again."""
    backend = edge.backend("crowded")
    with socket.create_server((edge.address, 0), backlog=0) as listener:
        edge.serve("crowded", listener.getsockname()[1])
        hasty, patient = (
            edge.expose({"proxy-connect-timeout": seconds}, path("/", "crowded"))
            for seconds in (1, 30)
        )
        with (
            closing(socket.create_connection(listener.getsockname())),
            ThreadPoolExecutor() as pool,
        ):
            waiting = pool.submit(edge.reached, patient)
            assert edge.reached(hasty) in (502, 504)
            listener.settimeout(30)
            listener.accept()[0].close()
            backend.process_request(*listener.accept())
            assert waiting.result() == "crowded"


def cors(answer):
    pairs = ((name.lower(), value) for name, value in answer.headers.items())
    return {name[15:]: value for name, value in pairs if name.startswith("access-control-")}


def test_enable_cors_has_the_defaults_of_ingress_nginx(edge):
    host, origin = edge.expose({"enable-cors": "true"}), {"Origin": "https://any.test"}
    preflight = edge.ask(host, method="OPTIONS", headers=origin | PREFLIGHT)
    assert preflight.status == 204
    assert cors(preflight) == {
        "allow-origin": "*",
        "allow-credentials": "true",
        "allow-methods": "GET, PUT, POST, DELETE, PATCH, OPTIONS",
        "allow-headers": "DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, "
        "Cache-Control, Content-Type, Range, Authorization",
        "max-age": "1728000",
    }
    assert cors(edge.ask(host, headers=origin)) == {
        "allow-origin": "*",
        "allow-credentials": "true",
    }


def test_enable_cors_answers_any_options_request_of_an_allowed_origin(edge):
    origin = {"Origin": "https://app.test"}
    anyone = edge.expose({"enable-cors": "true"})
    listed = edge.expose({"enable-cors": "true", "cors-allow-origin": origin["Origin"]})
    asked = [(anyone, {}), (anyone, origin), (listed, origin), (listed, {})]
    found = [edge.reached(host, method="OPTIONS", headers=headers) for host, headers in asked]
    assert found == [204, 204, 204, "a"]


def test_the_cors_annotations_say_who_may_do_what(edge):
    nginx = {
        "enable-cors": "true",
        "cors-allow-origin": "https://app.test, https://*.wild.test",
        "cors-allow-methods": "PUT, GET",
        "cors-allow-headers": "X-One,X-Two",
        "cors-expose-headers": "X-Total",
        "cors-allow-credentials": "false",
        "cors-max-age": 600,
    }
    host = edge.expose(nginx)
    for origin in ("https://app.test", "https://a.wild.test"):
        assert cors(edge.ask(host, method="OPTIONS", headers={"Origin": origin} | PREFLIGHT)) == {
            "allow-origin": origin,
            "allow-methods": "PUT, GET",
            "allow-headers": "X-One, X-Two",
            "max-age": "600",
        }
        answer = edge.ask(host, headers={"Origin": origin})
        assert cors(answer) == {"allow-origin": origin, "expose-headers": "X-Total"}
        assert answer.headers["Vary"] == "Origin"
    for origin in ("http://app.test", "https://a.b.wild.test", "https://app.test.other.test"):
        assert cors(edge.ask(host, headers={"Origin": origin})) == {}
        assert cors(edge.ask(host, method="OPTIONS", headers={"Origin": origin} | PREFLIGHT)) == {}


def test_without_enable_cors_it_is_the_back_ends_business(edge):
    own = {"Access-Control-Allow-Origin": "https://own.test"}
    edge.serve("opinionated", decide=lambda _: (200, own))
    host = edge.expose({}, path("/", "opinionated"))
    answer = edge.ask(host, method="OPTIONS", headers={"Origin": "https://own.test"} | PREFLIGHT)
    assert (answer.facts["method"], cors(answer)) == (
        "OPTIONS",
        {"allow-origin": "https://own.test"},
    )
