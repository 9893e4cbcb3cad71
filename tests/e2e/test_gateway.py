"""Control passes on test calls and dead letters, so that a client needs no other address."""

import base64
import json
import select
import subprocess

import pytest

from tests.e2e.install import assert_refused
from tests.e2e.relay import relay_to
from tests.harness.clients import binary, fetch

STREAM = """\
import urllib.request

def main():
    def pieces():
        yield "first\\n"
        urllib.request.urlopen("{gate}?wait").close()
        yield "second\\n"
    return pieces()
"""


def ask(server, name, **order):
    """What control answers to a test call."""
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    path = server.scoped(f"/v2/functions/{name}/test")
    return fetch(server.addresses["control"], path, "POST", json.dumps(order).encode(), headers)


def passed_on(server, name, **order):
    """The head and the body of the function's response."""
    status, _, answer = ask(server, name, **order)
    assert status == 200, answer
    head, body = answer.split(b"\n", 1)
    return json.loads(head), body


def test_a_call_and_its_answer_pass_whole_and_without_the_token(server, recorder):
    function = recorder()
    function.answer(418, body="<b>tea\n", headers={"Content-Type": "text/html", "X-Pot": "blue"})
    headers = [["X-Size", "L"], ["Authorization", "Basic YTpi"]]
    body = base64.b64encode(b"\xff\n\0").decode()
    order = {"method": "PUT", "path": "/a/b?c=d%20e", "headers": headers, "body": body}
    head, answer = passed_on(server, function.name, **order)
    assert (head["status"], answer) == (418, b"<b>tea\n")
    assert ["x-pot", "blue"] in [[key.lower(), value] for key, value in head["headers"]]
    assert 0 < head["seconds"] < 60
    (seen,) = function.calls()
    assert (seen.method, seen.target, seen.body) == ("PUT", "/a/b?c=d%20e", b"\xff\n\0")
    assert (seen.headers["x-size"], seen.headers["authorization"]) == ("L", "Basic YTpi")

    # A function's page or cookie must not become one of the console's origin.
    function.answer(200, headers={"Content-Type": "text/html", "Set-Cookie": "a=b"})
    _, ours, _ = ask(server, function.name, method="GET", path="/")
    assert "html" not in ours["Content-Type"] and "Set-Cookie" not in ours
    server.cli("fn", "test", "--name", function.name)
    assert server.token not in repr(function.calls())


def test_a_redirect_is_shown_and_not_followed(server, recorder):
    function = recorder()
    function.answer(307, headers={"Location": f"{function.path}/elsewhere"})
    assert passed_on(server, function.name, method="GET", path="/")[0]["status"] == 307
    assert len(function.calls()) == 1


def test_a_path_cannot_lead_out_of_the_function(server, recorder):
    function, other = recorder(), recorder()
    ups = ("..", "%2e%2e", ".%2E", "a/../..", ".\t.")
    paths = [f"{start}{up}/{other.name}" for up in ups for start in ("", "/")]
    paths += [f"/..\\{other.name}", f"/..%2f{other.name}", "/../../v1/async/dlq/list"]
    # Joined without a slash, the last would make another function's name.
    paths += ["/../../../v1/async/dlq/list", "-other"]
    for path in paths:
        before = len(function.calls())
        status, _, answer = ask(server, function.name, method="GET", path=path)
        assert status == 400 or len(function.calls()) == before + 1, (path, answer)
    assert other.calls() == []
    done = server.run("fn", "test", "--name", function.name, "--subpath", f"../{other.name}")
    assert_refused(done, "out of the function")
    assert passed_on(server, function.name, method="POST", path="/specialize")[0]["status"] == 404


def test_an_order_that_is_not_understood_calls_nothing(server, recorder):
    function = recorder()
    for flaw in (
        {"method": "G T"},
        {"body": "not base64"},
        {"headers": [["X-A", "1\r\nX-B: 2"]]},
        {"headers": [["no name", "1"]]},
        {"headers": "none"},
    ):
        status, _, answer = ask(server, function.name, **{"method": "GET", "path": "/"} | flaw)
        assert status == 400 and json.loads(answer)["message"], (flaw, answer)
    assert ask(server, f"{function.name}-not", method="GET", path="/")[0] == 404
    path = server.scoped(f"/v2/functions/{function.name}/test")
    assert fetch(server.addresses["control"], path, "POST", b"{}")[0] == 401
    assert function.calls() == []


@pytest.mark.parametrize("cut", [False, True], ids=["whole", "cut"])
def test_fn_test_prints_a_response_as_it_comes_through_control(server, name, note, cut):
    code = server.write("stream.py", STREAM.format(gate=note.url))
    server.deploy(name, "--streaming", code=code)
    command = [binary(), "fn", "test", "--name", name]
    with relay_to(server.addresses["control"]) as relay:
        env = server.client_env | {"FISSILE_URL": relay.url}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as client:
            try:
                assert select.select([client.stdout], [], [], 60)[0]
                assert client.stdout.readline() == b"first\n"
                relay.is_cut = cut
            finally:
                note.write()
            assert (client.stdout.read(), client.wait()) == ((b"", 1) if cut else (b"second\n", 0))


def test_fn_test_fails_when_the_response_breaks_off(server, name):
    source = "def main():\n    yield 'first'\n    __import__('os')._exit(1)\n"
    server.deploy(name, "--streaming", code=server.write("broken.py", source))
    assert server.run("fn", "test", "--name", name, "--method", "POST").returncode == 1


def test_fn_test_gives_up_at_its_timeout(server, name, gate):
    server.deploy(name)
    queries = [f"--query={key}={value}" for key, value in gate.query.items()]
    assert_refused(server.run("fn", "test", "--name", name, "--timeout", "200ms", *queries), "time")


def test_dead_letters_need_only_control(server, recorder):
    function = recorder()
    function.answer(400)
    id = server.cli("fn", "test", "--name", function.name, "--async").split()[-1]
    (letter,) = function.await_dead_letters(1)
    assert server.read("deadletters/list")["messages"] == [letter]
    shown = json.loads(server.cli("fn", "dlq", "show", "--id", id))
    assert server.read(f"deadletters/show?id={id}") == shown
    assert server.api("GET", f"/v2/deadletters/show?id={'0' * 32}")[0] == 404
    assert server.api("GET", "/v2/deadletters/purge")[0] == 405
    for method, verb in (("GET", "list"), ("POST", "purge")):
        assert fetch(server.addresses["control"], f"/v2/deadletters/{verb}", method)[0] == 401
    assert server.api("POST", "/v2/deadletters/redrive", {"ids": [id]}) == (200, {"count": 1})
    function.await_calls(2)
    function.await_dead_letters(1)
    assert server.api("POST", "/v2/deadletters/purge") == (200, {"count": 1})
