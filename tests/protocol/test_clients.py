"""curl, nghttp and h2load against the router."""

import random

import pytest

from tests.protocol.table import digest
from tests.protocol.tools import tool
from tests.protocol.wire import CHUNKED, HOST, response

CURL = {
    "HTTP/1.0": ("router", ["--http1.0"], "1.1"),
    "HTTP/1.1": ("router", [], "1.1"),
    "chunked": ("router", ["-H", CHUNKED], "1.1"),
    "declined h2c upgrade": ("router", ["--http2"], "1.1"),
    "h2c": ("router", ["--http2-prior-knowledge"], "2"),
    "TLS HTTP/1.1": ("tls", ["--http1.1"], "1.1"),
    "TLS HTTP/2": ("tls", ["--http2"], "2"),
}


def echo(call):
    call.finish(response("200 OK", body=call.read().body))


@pytest.mark.parametrize(("listener", "flags", "version"), CURL.values(), ids=CURL)
def test_curl_sends_and_receives_a_file(site, tmp_path, listener, flags, version):
    sent, received = tmp_path / "sent", tmp_path / "received"
    sent.write_bytes(random.Random(4).randbytes(2**21))
    address = f"{HOST}:{site.server.port(listener)}"
    with site.origin.serving(echo):
        output = tool(
            "curl",
            *("-qsS", *flags, "--cacert", site.certificate.chain),
            *("--resolve", f"{address}:127.0.0.1", "-w", "%{http_code} %{http_version}"),
            *("--data-binary", f"@{sent}", "-o", received),
            f"{'https' if listener == 'tls' else 'http'}://{address}/origin",
        )
    assert output == f"200 {version}"
    assert digest(received.read_bytes()) == digest(sent.read_bytes())


@pytest.mark.parametrize("listener", ["router", "tls"])
def test_nghttp(site, tmp_path, listener):
    (sent := tmp_path / "sent").write_text("text\n" * 50_000)
    with site.origin.serving(echo):
        output = tool("nghttp", "-d", sent, f"{site.server.addresses[listener]}/origin")
    assert digest(output.encode()) == digest(sent.read_bytes())


@pytest.mark.parametrize("listener", ["router", "tls"])
@pytest.mark.parametrize("flags", [[], ["--h1"]], ids=["streams", "pipelines"])
def test_h2load_loses_no_request(site, listener, flags):
    url = f"{site.server.addresses[listener]}/origin"
    with site.origin.serving() as seen:
        output = tool("h2load", *flags, "-n", "500", "-c", "4", "-m", "8", url)
    assert "500 succeeded, 0 failed, 0 errored" in output
    assert "500 2xx" in output
    assert len(seen) == 500
