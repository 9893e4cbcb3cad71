"""The logger with an OTLP receiver, and no InfluxDB."""

import json
import threading
from http.server import ThreadingHTTPServer

import pytest

from tests.cluster.edge import dial
from tests.cluster.networking import secret
from tests.e2e.collector import PATH, Handler
from tests.e2e.logs import await_line
from tests.e2e.traffic import send
from tests.harness.clients import wait_until

pytestmark = pytest.mark.alone


@pytest.fixture
def receiver(server):
    """On the address by which pods reach this machine."""
    release = server.release
    release.need_network()
    with dial(server) as connection:
        address = connection.getsockname()[0]
    with ThreadingHTTPServer((address, 0), Handler) as receiver:
        receiver.status, receiver.records = 200, []
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        release.objects.create("secrets", secret("otlp", {"headers": "X-Scope-OrgID=team"}))
        otlp = {"url": f"http://{address}:{receiver.server_port}{PATH}", "headersSecret": "otlp"}
        try:
            release.upgrade("logger.enabled=true", f"logger.otlp={json.dumps(otlp)}")
            yield receiver
        finally:
            release.upgrade("logger.enabled=false", 'logger.otlp={"url":"","headersSecret":""}')
            release.objects.delete("secrets", "otlp")
            receiver.shutdown()


def await_attributes(receiver, text):
    (record,) = wait_until(
        lambda: [each for each in receiver.records if each["body"]["stringValue"] == text], text
    )
    return record["attributes"]


def test_a_line_is_sent_on_with_its_function_and_request_and_is_still_read_from_the_pod(
    server, name, receiver
):
    server.deploy(name)
    answer = send(server, name, say=name)
    assert await_attributes(receiver, name) == {
        "service.name": name,
        "service.namespace": server.namespace,
        "service.instance.id": answer.facts["instance"],
        "request.id": answer.headers["X-Fission-Request-Id"],
    }
    assert receiver.headers["X-Scope-OrgID"] == "team"
    assert await_line(server, name, name)["instance"] == answer.facts["instance"]

    version = server.cli("fn", "publish", "--name", name, "-o", "name").strip()
    server.cli("fn", "test", "--name", f"{name}:{version}", "--query", f"say={version}")
    attributes = await_attributes(receiver, version)
    assert (attributes["service.name"], attributes["service.version"]) == (name, version)
