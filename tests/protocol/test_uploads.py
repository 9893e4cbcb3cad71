"""A request takes a slot only when its body, or a good start of it, has come."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.site import PROTOCOLS
from tests.protocol.wire import LONG_START, Wire, request, take

HELD = len(LONG_START)
BODY = bytes(range(256)) * 512

over_all = pytest.mark.parametrize("protocol", [*PROTOCOLS, "http1.0"])


@pytest.fixture(scope="module")
def narrow(site):
    """The function `narrow`: one instance with one slot."""
    site.function("narrow", "--maxscale=1", "--annotation=fissile/max-requests-per-instance=1")
    return site


class Upload:
    """A request of which the head and the first `sent` bytes of the body have gone."""

    def __init__(self, site, protocol, path, body, sent):
        self.client, self.rest = site.connect(protocol), body[sent:]
        start = request(f"POST {path}", f"Content-Length: {len(body)}") + body[:sent]
        ending = {} if isinstance(self.client, Wire) else {"end": False}
        self.stream = self.client.send(start, **ending)

    def finish(self):
        if self.stream:
            self.client.send_data(self.stream, self.rest, end=True)
        else:
            self.client.send(self.rest)

    def response(self):
        return self.client.response(self.stream) if self.stream else self.client.response()


@over_all
@pytest.mark.parametrize(("size", "sent"), [(100, 3), (HELD, HELD - 1), (len(BODY), HELD - 1)])
def test_an_upload_that_stalls_early_leaves_the_slot_to_others(narrow, protocol, size, sent):
    upload = Upload(narrow, protocol, "/narrow", BODY[:size], sent)
    assert narrow.origin.poll(within=0.05) is None
    with narrow.origin.serving() as seen:
        assert narrow.connect().ask(request("GET /narrow")).status == 200
        upload.finish()
        assert upload.response().status == 200
    assert [message.body for message in seen] == [b"", BODY[:size]]


@over_all
def test_a_large_body_goes_on_after_its_first_64_kib(narrow, protocol):
    upload = Upload(narrow, protocol, "/narrow", BODY, HELD)
    call = narrow.origin.take()
    upload.finish()
    assert call.answer().body == BODY
    assert upload.response().status == 200


def test_an_upload_that_asks_for_an_upgrade_and_stalls_takes_no_slot(narrow):
    asked = "Connection: upgrade", "Upgrade: other", "Content-Length: 100"
    narrow.connect().send(request("POST /narrow", *asked))
    assert narrow.origin.poll(within=0.1) is None


def test_streams_that_wait_for_the_slot_do_not_stall_the_one_that_has_it(narrow):
    client, body = narrow.connect("h2c"), bytes(1 << 20)
    start = request("POST /narrow", f"Content-Length: {len(body)}")
    first = client.send(start + body[:HELD], end=False)
    call = narrow.origin.take()
    for _ in range(6):
        client.send(start + body[: 256 << 10], end=False)
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(call.answer)
        client.send_data(first, body[HELD:], end=True)
        assert seen.result().body == body
    assert client.response(first).status == 200


def test_a_streaming_function_gets_each_byte_as_it_comes(site):
    site.function("listener", "--streaming")
    for protocol in PROTOCOLS:
        Upload(site, protocol, "/listener", BODY[:100], 3)
        call = site.origin.take()
        assert take(call.wire.pieces(call.request), 3) == BODY[:3]
