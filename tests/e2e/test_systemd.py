"""Socket activation and notifications. The test plays systemd's part."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from loadtest.reloading.posts import NEW, QUEUED, SLOW, posting
from loadtest.reloading.site import Site
from tests.e2e.systemd import Systemd
from tests.e2e.traffic import call
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster has no systemd")


@pytest.fixture
def systemd(tmp_path_factory):
    # A socket's path must be short.
    with closing(Systemd(tmp_path_factory.mktemp("sd"), ["router", "control"])) as systemd:
        yield systemd


def told(systemd, server, key):
    """The next notification, which must be this one, and from the main process."""
    sender, notification = systemd.next_notification()
    assert (sender, notification.get(key)) == (server.pid, "1"), notification
    return notification


def test_systemd_is_told_each_state_and_with_its_socket_a_restart_refuses_nothing(
    systemd, start, tmp_path
):
    server = start(*systemd.flags, **systemd.options)
    told(systemd, server, "READY")
    site = Site(server, tmp_path, "post")
    with posting(server.url, [NEW, SLOW, QUEUED]) as posts:
        began = time.monotonic()
        server.reload()
        when = int(told(systemd, server, "RELOADING")["MONOTONIC_USEC"]) / 1e6
        assert began < when < time.monotonic()
        told(systemd, server, "READY")

        assert server.stop() == 0
        told(systemd, server, "STOPPING")
        server.start()
        told(systemd, server, "READY")
        before = len(posts)
        wait_until(lambda: len(posts) > before + 10, "calls to the new server")
    assert [str(post.answer) for post in posts if not post.is_accepted] == []
    wait_until(lambda: len(site.calls()) == len(posts), "the async calls")
    assert set(site.calls().values()) == {1}


def test_after_a_failed_reload_systemd_is_told_that_it_is_ready(systemd, start, tmp_path):
    (settings := tmp_path / "settings").touch()
    server = start("--settings", str(settings), *systemd.flags, **systemd.options, python=False)
    told(systemd, server, "READY")
    settings.write_text("FISSILE_MAX_INSTANCES=plenty\n")
    assert server.try_reload().returncode == 1
    told(systemd, server, "RELOADING")
    told(systemd, server, "READY")


def test_an_instance_gets_nothing_of_systemds(systemd, start):
    server = start("--no-confinement", *systemd.flags, **systemd.options, python=False)
    server.deploy("hello", kind="container")
    assert (
        not {"NOTIFY_SOCKET", "LISTEN_FDS"} & call(server, "hello", inspect=1)["variables"].keys()
    )
    (pod,) = server.read("functions/hello/pods")
    held = {fd.resolve().name for fd in Path(f"/proc/{pod['pid']}/fd").iterdir()}
    assert any(name.startswith("socket:") for name in held)
    assert not held & {f"socket:[{os.fstat(each.fileno()).st_ino}]" for each in systemd.sockets}


def test_a_socket_that_matches_no_address_stops_the_start(systemd, start):
    unmatched = systemd.sockets[1].getsockname()[1]
    with pytest.raises(RuntimeError, match=rf"Error: .*{unmatched}"):
        start(*systemd.flags[:2], **systemd.options)
