"""The console's sessions and tickets are revoked on the server, and stay so."""

import contextlib
import http.client
import json
import time
from urllib.parse import urlsplit

import pytest

from tests.e2e.fixtures import running
from tests.harness.clients import fetch

same_on_a_cluster = pytest.mark.one_machine("control checks a session the same wherever it runs")


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    with running(release, tmp_path_factory.mktemp("server"), python=False) as install:
        yield install


def new_ticket(server):
    return server.cli("console", "--no-open").strip().partition("ticket=")[2]


def redeem(server, ticket):
    """The session, or None if the ticket is refused."""
    body = json.dumps({"ticket": ticket}).encode()
    status, _, answer = fetch(server.addresses["control"], "/console/session", "POST", body)
    assert status in (200, 401), answer
    return json.loads(answer).get("session")


def new_session(server):
    return redeem(server, new_ticket(server))


def status_for(server, session, method="GET", path="/v2/functions"):
    headers = {"Authorization": f"Bearer {session}"}
    return fetch(server.addresses["control"], path, method, headers=headers)[0]


def sign_out(server, session):
    return status_for(server, session, "DELETE", "/console/session")


@pytest.mark.alone
def test_a_revoked_session_and_a_used_ticket_stay_refused_after_a_kill(server):
    used = new_ticket(server)
    revoked, other = redeem(server, used), new_session(server)
    assert sign_out(server, revoked) == 204
    assert (status_for(server, revoked), status_for(server, other)) == (401, 200)
    server.kill()
    server.start()
    assert (status_for(server, revoked), status_for(server, other)) == (401, 200)
    assert redeem(server, used) is None
    assert new_session(server)


@same_on_a_cluster
def test_only_the_token_revokes_all_sessions_and_tickets_and_new_ones_work(server):
    session, ticket = new_session(server), new_ticket(server)
    assert status_for(server, session, "DELETE", "/v2/console/sessions") in (401, 403)
    assert status_for(server, session) == 200
    server.cli("console", "--sign-out-all")
    later = new_session(server)

    def outcomes():
        return status_for(server, session), redeem(server, ticket), status_for(server, later)

    assert outcomes() == (401, None, 200)
    server.kill()
    server.start()
    assert outcomes() == (401, None, 200)


@same_on_a_cluster
def test_signing_out_can_be_repeated_and_needs_the_whole_session(server):
    session = new_session(server)
    sign_out(server, session[:-1])
    assert status_for(server, session) == 200
    assert [sign_out(server, session), sign_out(server, session)] == [204, 204]


@same_on_a_cluster
def test_a_revoked_sessions_stream_ends(server):
    session, control = new_session(server), urlsplit(server.addresses["control"]).netloc
    with contextlib.closing(http.client.HTTPConnection(control, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {session}"}
        connection.request("GET", "/v2/secrets?watch=1", headers=headers)
        stream = connection.getresponse()
        assert (stream.status, sign_out(server, session)) == (200, 204)
        # A stream that stays open sends an empty line now and then, and so never times out.
        deadline = time.monotonic() + 60
        with contextlib.suppress(http.client.IncompleteRead, ConnectionResetError):
            while stream.read1():
                assert time.monotonic() < deadline, "the stream is still open"
