"""Async calls: how they are asked for, and what of them reaches the function."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.deliveries import ASYNC, accepted, internal
from tests.e2e.install import assert_refused


def test_the_answer_does_not_wait_for_the_function(server, recorder):
    function = recorder()
    path = function.route()
    function.hold()
    answer = server.get(path, method="POST", body=b"order", headers=ASYNC)
    id = accepted(answer)
    assert re.fullmatch("[0-9a-f]{32}", id)
    assert answer[1]["Content-Type"] == "application/json"
    (call,) = function.await_calls(1)
    assert (call.id, call.attempt, call.depth) == (id, 1, 0)
    assert (call.method, call.target, call.body) == ("POST", "/", b"order")


def test_public_clients_may_send_the_header_only_to_a_route_that_allows_it(server, recorder):
    function = recorder()
    server.route(function.name)
    path, update = f"/{function.name}", ["route", "update", "--name", function.name]
    status, _, body = server.get(f"{path}?refused", headers=ASYNC)
    assert (status, "--async-header" in json.loads(body)["message"]) == (501, True)

    server.cli(*update, "--async-header")
    server.expect(202, path, headers=ASYNC)
    server.cli(*update, "--method", "GET")
    annotations = server.read(f"triggers/http{path}")["metadata"]["annotations"]
    assert annotations["fissile/async-header"] == "true"
    assert server.get(path)[0] == 200

    server.cli(*update, "--async-header=false")
    server.expect(501, path, headers=ASYNC)
    assert {call.target for call in function.await_calls(2)} == {"/"}


def test_a_route_can_make_every_call_async(server, recorder):
    function = recorder()
    path = f"/{function.name}"
    flags = ["--function", function.name, "--url", path, "--invocation-mode", "async"]
    server.cli("route", "create", "--name", function.name, *flags)
    server.await_route(path)
    assert server.read(f"triggers/http{path}")["spec"]["invocationMode"] == "async"
    assert function.await_calls(1, accepted(server.get(path)))[0].method == "GET"
    accepted(server.get(path, headers={"X-Fission-Invoke-Mode": "sync"}))

    server.cli("route", "update", "--name", function.name, "--invocation-mode", "sync")
    server.expect(200, path)
    done = server.run("route", "update", "--name", function.name, "--invocation-mode", "later")
    assert_refused(done, "later")


def test_path_parameters_and_the_full_url_are_kept(server, recorder):
    function = recorder()
    path = f"/{function.name}/7/a%2Fb%20c"
    function.add_route("--url", f"/{function.name}/{{id}}/{{rest}}", "--method", "PUT")
    server.await_route(path)
    forged = {"X-Fission-Params-Id": "8", "X-Fission-Params-Role": "admin"}
    accepted(server.get(f"{path}?x=%2F", method="PUT", headers=ASYNC | forged))
    (call,) = function.await_calls(1)
    parameters = {k: v for k, v in call.headers.items() if k.startswith("x-fission-params-")}
    assert parameters == {"x-fission-params-id": "7", "x-fission-params-rest": "a/b c"}
    assert call.headers["x-fission-full-url"] == f"{path}?x=%2F"
    assert (call.method, call.target) == ("PUT", "/?x=%2F")


@pytest.mark.parametrize("keep", [False, True], ids=["stripped", "kept"])
def test_the_subpath_and_query_arrive_as_in_an_ordinary_call(server, recorder, keep):
    function = recorder()
    prefix = f"/{function.name}"
    function.add_route("--prefix", prefix, *["--keepprefix"] * keep)
    server.await_route(prefix)
    for rest in ("", "/", "/a/b%2Fc?d=%20&d=+&e", "//a/../b"):
        assert server.get(prefix + rest)[0] == 200
        ordinary = function.calls()[-1]
        (call,) = function.await_calls(1, accepted(server.get(prefix + rest, headers=ASYNC)))
        assert call.target == ordinary.target


def test_an_internal_url_keeps_its_subpath_and_not_the_token(server, recorder):
    function = recorder()
    function.submit("/a/b?c=d", method="PATCH")
    (call,) = function.await_calls(1)
    assert (call.method, call.target) == ("PATCH", "/a/b?c=d")
    assert server.token not in str(call.headers)
    status, headers, _ = internal(server, f"{function.path}-absent", headers=ASYNC)
    assert (status, headers["X-Fission-Route-Miss"]) == (404, "1")


def test_content_and_custom_headers_are_kept_but_not_credentials_or_forgeries(server, recorder):
    function = recorder()
    path = function.route()
    function.answer(400)
    kept = {"content-type": "text/csv", "accept": "text/plain", "x-tenant": "corner shop"}
    kept |= {"stripe-signature": "t=1,v1=5257a8", "idempotency-key": "order-7"}
    kept |= {"user-agent": "shop/1", "accept-language": "nb", "if-match": '"v7"'}
    dropped = ["Authorization", "Proxy-Authorization", "Cookie", "X-Fissile-Token"]
    dropped += ["X-Fission-Invocation-Id", "X-Fission-Timer-Name", "X-Kubernetes-Event-Type"]
    dropped += ["X-Fission-Function-Name", "X-Fission-Full-Url", "X-Fissile-Tick-Time"]
    dropped += ["X-Forwarded-For", "X-Forwarded-Host", "X_Fission_Params_Id"]
    counts = {"X-Fission-Invocation-Attempt": "9", "X-Fission-Invocation-Depth": "9"}
    headers = ASYNC | kept | counts | dict.fromkeys(dropped, "forged")
    id = accepted(server.get(path, method="POST", body=b"a,b", headers=headers))
    (call,) = function.await_calls(1)
    assert call.headers.items() >= kept.items()
    assert [name for name, value in call.headers.items() if "forged" in value] == []
    assert (call.id, call.attempt, call.depth) == (id, 1, 0)
    assert "x-fission-invoke-mode" not in call.headers
    function.await_dead_letters(1)
    stored = server.cli("fn", "dlq", "show", "--id", id)
    assert ("order-7" in stored, "forged" in stored) == (True, False)


def test_a_body_may_have_256_kib_of_any_bytes(recorder):
    function = recorder()
    body = bytes(range(256)) * 1024
    status, _, answer = function.offer(body=body + b"!")
    assert (status, json.loads(answer)["reason"]) == (413, "body_too_large")
    function.submit(body=body)
    assert [call.body == body for call in function.await_calls(1)] == [True]


def test_a_dedup_key_collapses_calls_of_one_function(recorder):
    function, other = recorder(), recorder()
    key = {"X-Fission-Dedup-Key": "order-1"}
    with ThreadPoolExecutor(8) as pool:
        (id,) = set(pool.map(lambda _: function.submit(headers=key), range(8)))
    function.await_calls(1)
    assert function.submit(headers=key) == id

    assert other.await_calls(1, other.submit(headers=key))
    last = function.submit(headers={"X-Fission-Dedup-Key": "order-2"})
    function.await_calls(1, last)
    assert [call.id for call in function.calls()] == [id, last]


def test_fn_test_prints_the_id(server, recorder):
    function = recorder()
    flags = ["--async", "--method", "POST", "--body", "hi", "--subpath", "/a", "-q", "b=c"]
    output = server.cli("fn", "test", "--name", function.name, *flags)
    (call,) = function.await_calls(1)
    assert output == f"Invocation ID: {call.id}\n"
    assert (call.target, call.body) == ("/a?b=c", b"hi")


def test_a_functions_flags_set_its_policy(server, recorder):
    retry = ["--async-retry-max-attempts", "5", "--async-retry-backoff", "2s"]
    retry += ["--async-retry-backoff-cap", "1m"]
    function = recorder(*retry, "--async-max-age", "1h", "--async-on-success", "next")
    policy = {
        "retry": {"maxAttempts": 5, "backoffBase": "2s", "backoffCap": "1m"},
        "maxAge": "1h",
        "onSuccess": {"function": {"type": "name", "name": "next"}},
    }
    assert server.read(f"functions/{function.name}")["spec"]["invocation"] == policy

    server.update(function.name, "--async-on-success", "", "--async-on-failure-topic", "failed")
    del policy["onSuccess"]
    policy["onFailure"] = {"topic": {"messageQueueType": "kafka", "topic": "failed"}}
    assert server.read(f"functions/{function.name}")["spec"]["invocation"] == policy

    for flags, fault in (
        (["--async-retry-max-attempts", "101"], "max-attempts"),
        (["--async-retry-backoff-cap", "1s"], "backoffCap"),
        (["--async-max-age", "200h"], "maxAge"),
        (["--async-max-age", "old"], "maxAge"),
        (["--async-on-success-topic", "a b"], "topic"),
        (["--async-on-failure", "team/other"], "onFailure"),
        (["--async-on-success", "a", "--async-on-success-topic", "b"], "async-on-success"),
    ):
        assert_refused(server.try_update(function.name, *flags), fault)
    assert server.read(f"functions/{function.name}")["spec"]["invocation"] == policy
