"""Upgrades, on raw sockets and between a real WebSocket client and server."""

import random
import ssl

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.protocol.site import FUNCTIONS
from tests.protocol.table import check_nothing_else_arrived, digest
from tests.protocol.wire import HOST, PATIENCE, request, response

UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
SWITCH = response("101 Switching Protocols", *UPGRADE)


@pytest.fixture(scope="module")
def sockets(site):
    site.container("sockets", FUNCTIONS / "websocket_echo.py")
    return site


@pytest.mark.parametrize("tls", [False, True], ids=["ws", "wss"])
def test_a_real_client_and_server_talk(sockets, tls):
    trust = ssl.create_default_context(cafile=sockets.certificate.chain)
    # This client reads and writes on two threads, and hangs if a TLS 1.3 ticket comes as it writes.
    trust.maximum_version = ssl.TLSVersion.TLSv1_2
    options = {"sock": sockets.dial("tls"), "ssl": trust} if tls else {"sock": sockets.dial()}
    url = f"{'wss' if tls else 'ws'}://{HOST}/sockets/room?a=1"
    with connect(url, subprotocols=["other", "echo"], max_size=None, **options) as client:
        assert client.subprotocol == "echo"
        assert client.recv(PATIENCE) == "/room?a=1"
        for message in ("héllo", b"\0\xff", "", random.Random(3).randbytes(2**21)):
            client.send(message)
            assert client.recv(PATIENCE) == message
        client.send(["frag", "ments"])
        assert client.recv(PATIENCE) == "fragments"
        assert client.ping().wait(PATIENCE)
        client.send("close")
        with pytest.raises(ConnectionClosed):
            client.recv(PATIENCE)
        assert (client.close_code, client.close_reason) == (4001, "as asked")


def test_a_real_client_is_told_of_a_missing_route(site):
    with (
        pytest.raises(InvalidStatus, match="404"),
        connect(f"ws://{HOST}/nothing", sock=site.dial()),
    ):
        pass


def upgraded(site, path="/origin"):
    client = site.connect()
    client.send(request(f"GET {path}", *UPGRADE))
    call = site.origin.take()
    assert call.request.header("Upgrade") == "websocket"
    assert call.request.header("Connection").lower() == "upgrade"
    call.wire.send(SWITCH + b"first")
    message = client.response()
    assert (message.status, message.header("Upgrade")) == (101, "websocket")
    assert client.read(5) == b"first"
    return client, call.wire


@pytest.mark.parametrize("closer", ["client", "origin"])
def test_last_words_and_a_close_pass_through(site, closer):
    client, origin = upgraded(site)
    speaker, listener = (client, origin) if closer == "client" else (origin, client)
    speaker.send(b"last")
    speaker.close()
    assert listener.read_to_close() == b"last"


def test_a_tunnel_carries_large_streams_both_ways_at_once(site, background):
    client, origin = upgraded(site)
    data = random.Random(5).randbytes(32 * 2**20)

    def echo():
        """It reads only as fast as it can write, so neither direction can wait for the other."""
        while origin.unread or origin.fill():
            origin.send(origin.read(len(origin.unread)))

    echoing, sending = background.submit(echo), background.submit(client.send, data)
    assert digest(client.read(len(data))) == digest(data)
    sending.result()
    client.half_close()
    echoing.result()


@pytest.mark.parametrize("closer", ["client", "origin"])
def test_a_half_close_passes_and_leaves_the_other_direction_open(site, background, closer):
    client, origin = upgraded(site)
    asker, answerer = (client, origin) if closer == "client" else (origin, client)
    asker.send(b"question")
    asker.half_close()
    assert answerer.read_to_close() == b"question"
    answer, reading = random.Random(6).randbytes(2**21), background.submit(asker.read_to_close)
    answerer.send(answer)
    answerer.close()
    assert digest(reading.result()) == digest(answer)


def test_time_limits_end_at_the_upgrade(launch):
    site = launch("--client-timeout", "1s", "--idle-timeout", "1s")
    site.function("total", "--fntimeout=1")
    site.function("idle", "--streaming", "--streamingidletimeout=1")
    pairs = [upgraded(site, "/total"), upgraded(site, "/idle")]
    assert not pairs[1][0].is_readable(within=2)
    for client, origin in pairs:
        client.send(b"up")
        assert origin.read(2) == b"up"
        origin.send(b"down")
        assert client.read(4) == b"down"


def test_an_open_socket_holds_its_slot(site):
    site.function("held", "--maxscale", "1", "--annotation", "fissile/max-requests-per-instance=1")
    client, _ = upgraded(site, "/held")
    waiter = site.connect()
    waiter.send(request("GET /held"))
    assert site.origin.poll(within=0.5) is None
    client.close()
    site.origin.take().answer()
    assert waiter.response().status == 200


def test_a_declined_upgrade_opens_no_tunnel(site):
    client = site.connect()
    client.send(request("GET /origin", *UPGRADE) + request("GET /unrouted", "Connection: close"))
    site.origin.take().answer(response("400 Bad Request", body=b""))
    assert client.response().status == 400
    assert client.read_to_close()[:12] in (b"", b"HTTP/1.1 404")
    check_nothing_else_arrived(site)
