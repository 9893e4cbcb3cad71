"""Certificates by server name, and their renewal."""

import pytest

from tests.harness.servers import wait_until
from tests.protocol.certificates import Certificate
from tests.protocol.wire import CHUNKED, HOST, chunk, chunks, request, response


@pytest.fixture(scope="module")
def certified(launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    more = [Certificate(folder, name) for name in ("two.test", "*.wild.test")]
    site = launch(*more[0].flags, *more[1].flags)
    return site, {certificate.name: certificate for certificate in (site.certificate, *more)}


def presented(site, name):
    with site.dial_tls("http/1.1", name) as connection:
        return connection.getpeercert(binary_form=True)


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        (HOST, HOST),
        ("two.test", "two.test"),
        ("TWO.test", "two.test"),
        ("a.wild.test", "*.wild.test"),
        ("a.b.wild.test", HOST),
        ("unknown.test", HOST),
        (None, HOST),
    ],
)
def test_the_name_picks_the_certificate_and_the_first_is_the_default(certified, asked, given):
    site, certificates = certified
    assert presented(site, asked) == certificates[given].der


def test_a_renewal_serves_new_connections_and_leaves_open_ones_alone(certified):
    site, certificates = certified
    busy, idle = site.connect("http1-tls", name="two.test"), site.connect("h2", name="two.test")
    assert idle.ask(request("GET /")).status == 200
    busy.send(request("GET /origin"))
    call = site.origin.take()
    call.wire.send(response("200 OK", CHUNKED) + chunk(b"before"))
    certificates["two.test"].renew()
    wait_until(lambda: presented(site, "two.test") == certificates["two.test"].der, "the renewal")
    call.finish(chunks(b" and after"))
    assert busy.response().body == b"before and after"
    assert [client.ask(request("GET /")).status for client in (busy, idle)] == [200, 200]
    assert presented(site, HOST) == certificates[HOST].der


def test_a_spoiled_file_is_reported_and_the_old_certificate_stays(certified):
    site, certificates = certified
    wild = certificates["*.wild.test"]
    wild.key.write_bytes(site.certificate.key.read_bytes())
    wait_until(lambda: str(wild.key) in site.server.log(), "a warning")
    assert presented(site, "a.wild.test") == wild.der
    wild.renew()
    wait_until(lambda: presented(site, "a.wild.test") == wild.der, "the renewal")


def test_plain_text_on_the_tls_port_is_not_served(site):
    client = site.connect(listener="tls")
    client.send(request("GET /"))
    assert not client.read_to_close().startswith(b"HTTP/1.1 200")
