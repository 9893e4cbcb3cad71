"""SIGTERM, and a new `serve` that starts while the old one drains."""

from contextlib import closing

import pytest
from websockets.exceptions import ConnectionClosedOK

from loadtest.reloading.posts import NEW, QUEUED, posting
from loadtest.reloading.site import Site
from loadtest.reloading.streams import EventStream, WebSocket
from tests.harness.clients import wait_until
from tests.harness.ports import HOST, free_ports

pytestmark = pytest.mark.one_machine("a cluster replaces pods")

GOING_AWAY = 1001
# Far longer than any test waits.
LONG_DRAIN = ("--drain-timeout", "10m")


def assert_told_to_go(socket):
    with pytest.raises(ConnectionClosedOK) as closed:
        socket.connection.recv(60)
    assert closed.value.rcvd.code == GOING_AWAY


def test_an_idle_websocket_gets_a_close_frame_and_delays_nothing(start, tmp_path):
    server = start(*LONG_DRAIN, routers=2)
    Site(server, tmp_path, "echo")
    server.await_route("/echo")
    for process in reversed(server.routers):
        with closing(WebSocket(process.url)) as socket:
            socket.check()
            process.terminate()
            assert_told_to_go(socket)
            assert process.wait(60) == 0


@pytest.mark.parametrize("reloads", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_new_server_serves_while_the_old_one_drains(start, tmp_path, reloads):
    listeners = zip(("router", "control", "metrics"), free_ports(3), strict=True)
    flags = [word for name, port in listeners for word in (f"--{name}-addr", f"{HOST}:{port}")]
    server = start(*LONG_DRAIN, long_delay := "--drain-delay=10m", *flags)
    # Nothing comes after the second server, which would sit that delay out.
    server.command.remove(long_delay)
    site = Site(server, tmp_path, "post", "events")
    with closing(EventStream(server.url)) as stream:
        with posting(server.url, [NEW, QUEUED]) as posts:
            for _ in range(reloads):
                server.reload()
            wait_until(lambda: sum(post.kind == QUEUED for post in posts) >= 5, "async calls")
            old = server.restart()
            before = len(posts)
            wait_until(lambda: len(posts) > before + 20, "calls to the new server")
        stream.check()
        assert old.poll() is None
    assert old.wait(60) == 0

    # Without a socket from systemd, the port is closed for a moment.
    assert {post.answer.status for post in posts if not post.is_accepted} <= {0}
    assert all(post.is_accepted for post in posts[before + 2 :])
    accepted = {post.body for post in posts if post.is_accepted}
    wait_until(lambda: accepted <= site.calls().keys(), "the async calls")
    assert set(site.calls().values()) == {1}
    with closing(EventStream(server.url)) as stream:
        stream.check()
    server.reload()
