"""The dead letters, through `fn dlq` and through their API."""

import base64
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.deliveries import QUICK_RETRIES, dead_letters, dlq, internal
from tests.e2e.install import assert_refused, table
from tests.harness.clients import fetch, wait_until

VERBS = {"list": "GET", "show": "GET", "redrive": "POST", "purge": "POST"}


@pytest.fixture
def failing(server, recorder):
    """A function that refuses every call. It is the only one in its namespace with dead letters."""
    function = recorder(*QUICK_RETRIES)
    function.answer(400)
    yield function
    server.cli("fn", "dlq", "purge")


def bury(function, count):
    """Makes this many dead letters, and gives their ids."""
    before = len(function.dead_letters())
    ids = [function.submit() for _ in range(count)]
    function.await_dead_letters(before + count)
    return ids


def listed(server, *flags):
    letters = json.loads(server.cli("fn", "dlq", "list", "-o", "json", *flags))
    return {letter["id"] for letter in letters}


def test_a_letter_is_listed_and_shown_whole(server, failing):
    assert listed(server) == set()
    failing.answer(500, body="no database")
    id = failing.submit("/a?b=c", b"\xff order", {"X-Tenant": "corner-shop"}, method="PUT")
    (letter,) = failing.await_dead_letters(1)
    facts = {"id": id, "namespace": server.namespace, "function": failing.name}
    facts |= {"reason": "RetriesExhausted", "attempts": 3}
    assert letter.items() >= facts.items()
    assert letter["enqueuedAt"][:19] <= letter["diedAt"][:19]

    (cells,) = table(server.cli("fn", "dlq", "list"))
    assert list(cells)[:6] == ["ID", "NAMESPACE", "FUNCTION", "REASON", "ATTEMPTS", "DIED"]
    assert cells.items() >= {key.upper(): str(value) for key, value in facts.items()}.items()

    text = server.cli("fn", "dlq", "show", "--id", id)
    shown = json.loads(text)
    assert shown.items() >= facts.items()
    assert base64.b64decode(shown["body"]) == b"\xff order"
    assert all(part in text for part in ("PUT", "/a?b=c", "corner-shop", "500"))
    assert server.token not in text
    assert dlq(server, "GET", "show", id=id, namespace=server.namespace) == (200, shown)
    wait_until(lambda: server.metric("fissile_dead_letters") >= 1, "the gauge")


def test_a_redriven_letter_has_its_id_its_content_and_fresh_attempts(server, failing):
    id = failing.submit("/a?b", b"order", {"X-Tenant": "shop"})
    failing.await_dead_letters(1)
    (other,) = bury(failing, 1)
    failing.answer(500, 500, 200)
    assert server.cli("fn", "dlq", "redrive", "--id", id) == "1 dead letter redriven\n"
    calls = failing.await_calls(4, id)
    assert [call.attempt for call in calls] == [1, 1, 2, 3]
    assert {(c.target, c.body, c.headers["x-tenant"]) for c in calls} == {
        ("/a?b", b"order", "shop")
    }
    assert listed(server) == {other}


def test_a_letter_that_fails_again_comes_back_once(server, failing):
    ids = bury(failing, 3)
    for round in (2, 3):
        assert server.cli("fn", "dlq", "redrive", "--all") == "3 dead letters redriven\n"
        failing.await_calls(3 * round)
        assert sorted(letter["id"] for letter in failing.await_dead_letters(3)) == sorted(ids)
    assert len(failing.calls()) == 9


def test_redrives_that_overlap_run_each_letter_once(server, failing):
    ids = bury(failing, 150)
    failing.answer(200)

    def redrive(chosen):
        status, answer = dlq(server, "POST", "redrive", chosen, namespace=server.namespace)
        assert status == 200, answer
        return answer["count"]

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(redrive, [{"all": True}, {"all": True}, {"ids": ids}])) == len(ids)
    failing.await_calls(2 * len(ids))
    failing.await_calls(1, last := failing.submit())
    assert Counter(call.id for call in failing.calls()) == dict.fromkeys(ids, 2) | {last: 1}
    assert listed(server) == set()


def test_letters_are_purged_by_id_or_all_at_once(server, failing):
    first, *rest = bury(failing, 3)
    none = dlq(server, "POST", "purge", {"ids": []}, namespace=server.namespace)
    assert none == (200, {"count": 0})
    assert server.cli("fn", "dlq", "purge", "--id", first) == "1 dead letter purged\n"
    assert listed(server) == set(rest)
    assert server.cli("fn", "dlq", "purge") == "2 dead letters purged\n"
    assert server.cli("fn", "dlq", "purge") == "0 dead letters purged\n"
    assert len(failing.calls()) == 3


def test_pages_give_each_letter_once_even_as_letters_go(server, failing):
    ids = bury(failing, 7)
    assert len(listed(server, "--limit", "5")) == 5
    pages, where = [], {"namespace": server.namespace}
    token = ""
    while not pages or token:
        page = dead_letters(server, limit=3, token=token, **where)
        pages.append([letter["id"] for letter in page["messages"]])
        token = page.get("nextToken")
        assert dlq(server, "POST", "purge", {"ids": pages[-1][:1]}, **where) == (200, {"count": 1})
    assert list(map(len, pages)) == [3, 3, 1]
    assert sorted(id for page in pages for id in page) == sorted(ids)


def test_a_queue_selects_letters_by_their_source(server, failing):
    ids = set(bury(failing, 1))
    assert listed(server, "--queue", "async") == listed(server, "--queue", "asyncinv") == ids
    for queue in ("timer", "mq", "watch"):
        assert listed(server, "--queue", queue) == set()
        assert server.cli("fn", "dlq", "purge", "--queue", queue).startswith("0 ")
        assert server.cli("fn", "dlq", "redrive", "--all", "--queue", queue).startswith("0 ")
    assert listed(server) == ids


def test_commands_stay_in_their_namespace(server, name, recorder, failing):
    namespace = server.add_namespace(name)
    server.add_environment("python", "-n", namespace, "--poolsize", "0")
    foreign = recorder(namespace=namespace)
    foreign.answer(400)
    (ours,), (theirs,) = bury(failing, 1), bury(foreign, 1)
    assert (listed(server), listed(server, "-n", namespace)) == ({ours}, {theirs})
    assert listed(server, "-A") >= {ours, theirs}

    assert_refused(server.run("fn", "dlq", "show", "--id", theirs), theirs)
    for verb in ("redrive", "purge"):
        answer = dlq(server, "POST", verb, {"ids": [theirs]}, namespace=server.namespace)
        assert answer == (200, {"count": 0})
    assert server.cli("fn", "dlq", "purge") == "1 dead letter purged\n"
    assert server.cli("fn", "dlq", "redrive", "--all") == "0 dead letters redriven\n"

    foreign.answer(200)
    assert server.cli("fn", "dlq", "redrive", "--all", "-n", namespace).startswith("1 ")
    assert foreign.await_calls(2)[1].headers["x-fission-function-namespace"] == namespace


@pytest.mark.parametrize("token", [None, "wrong"])
def test_the_api_wants_the_token_and_is_not_public(server, failing, token):
    (id,) = bury(failing, 1)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    for verb, method in VERBS.items():
        path = f"/v1/async/dlq/{verb}?id={id}&namespace={server.namespace}"
        for listener in ("internal", "control"):
            assert fetch(server.addresses[listener], path, method, None, headers)[0] == 401
        owner = {"Authorization": f"Bearer {server.token}"}
        assert server.get(path, method=method, headers=owner)[0] == 404
    assert listed(server) == {id}


def test_a_request_that_is_not_understood_changes_nothing(server, failing):
    (id,) = bury(failing, 1)
    scope = f"namespace={server.namespace}"
    for method, target, body, expected in (
        ("GET", "list?queue=other", None, 400),
        ("GET", "list?limit=many", None, 400),
        ("GET", "list?token=nonsense", None, 400),
        ("GET", "show?", None, 400),
        ("GET", f"show?id={'0' * 32}", None, 404),
        ("GET", "purge?", None, 405),
        ("POST", "purge?", b"{", 400),
        ("POST", "purge?", b'{"id": "misspelled"}', 400),
        ("POST", "purge?queue=other", None, 400),
        ("POST", "redrive?", b"{}", 400),
    ):
        status, _, answer = internal(server, f"/v1/async/dlq/{target}&{scope}", method, body)
        assert status == expected, (target, body, answer)
    assert_refused(server.run("fn", "dlq", "redrive"), "--id")
    assert_refused(server.run("fn", "dlq", "list", "--queue", "other"), "async, timer")
    assert (listed(server), len(failing.calls())) == ({id}, 1)
