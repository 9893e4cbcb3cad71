"""Weighted routes: exact shares, and clients that are pinned to one side."""

from collections import Counter

import pytest

from tests.harness.servers import wait_until
from tests.protocol.wire import PATIENCE, request, response

REQUESTS, CLIENTS = 1000, 4
ONE_POINT = REQUESTS // 100
PINS = {"pin-header": "X-User", "pin-cookie": "side"}


def with_functions(site):
    site.function("a")
    site.function("b")
    return site


@pytest.fixture(scope="module", params=[1, 2, 4], ids="{}-threads".format)
def threaded(launch, request):
    if request.param == 2:
        return request.getfixturevalue("weighted")
    return with_functions(launch("--router-threads", str(request.param)))


@pytest.fixture(scope="module")
def weighted(launch):
    return with_functions(launch())


def tell_name(call):
    call.answer(response("200 OK", body=call.request.header("X-Fission-Function-Name").encode()))


def side(client, path, *headers):
    """The function that answers."""
    answer = client.ask(request(f"GET {path}", *headers))
    assert answer.status == 200, answer.body
    return answer.body.decode()


def sides(site, path, count, *headers, protocol="http1"):
    client = site.connect(protocol)
    with site.origin.serving(tell_name):
        return Counter(side(client, path, *headers) for _ in range(count))


def test_concurrent_clients_are_split_within_one_point(threaded, background):
    weights = {"a": 3, "b": 64, "origin": 33}
    path = threaded.guarded({}, weights)

    def visit(client):
        return Counter(side(client, path) for _ in range(REQUESTS // CLIENTS))

    clients = [threaded.connect() for _ in range(CLIENTS)]
    with threaded.origin.serving(tell_name):
        counts = sum(background.map(visit, clients), Counter())
    expected = {name: weight * ONE_POINT for name, weight in weights.items()}
    assert counts == pytest.approx(expected, abs=ONE_POINT)


@pytest.mark.parametrize("protocol", ["http1", "h2"])
def test_a_short_run_on_one_connection_is_close_too(weighted, protocol):
    counts = sides(weighted, weighted.guarded({}, {"a": 25, "b": 75}), 100, protocol=protocol)
    assert counts["a"] == pytest.approx(25, abs=3)


def test_routes_that_are_called_in_turn_do_not_skew_each_other(weighted):
    paths = [weighted.guarded({}, {"a": 50, "b": 50}) for _ in range(2)]
    client = weighted.connect()
    with weighted.origin.serving(tell_name):
        counts = Counter((path, side(client, path)) for _ in range(100) for path in paths)
    assert [counts[path, "a"] for path in paths] == pytest.approx([50, 50], abs=3)


@pytest.mark.parametrize(("share", "only"), [(0, "b"), (100, "a")])
def test_a_weight_of_nothing_gets_nothing(weighted, share, only):
    path = weighted.guarded({}, {"a": share, "b": 100 - share})
    assert sides(weighted, path, 100) == {only: 100}


@pytest.fixture(scope="module")
def pinned(weighted):
    return weighted.guarded(PINS, {"a": 50, "b": 50})


PINNED = {
    "header": (["X-User: a"], "a"),
    "header in other letters": (["x-user: b"], "b"),
    "cookie": (["Cookie: side=b"], "b"),
    "among other cookies": (["Cookie: aside=b; sides=b; side=a; z=b"], "a"),
    "in a second line": (["Cookie: x=1", "Cookie: side=b"], "b"),
    "header before cookie": (["Cookie: side=a", "X-User: b"], "b"),
}


@pytest.mark.parametrize("protocol", ["http1", "h2"])
@pytest.mark.parametrize(("headers", "function"), PINNED.values(), ids=PINNED)
def test_a_functions_name_chooses_it(weighted, pinned, headers, function, protocol):
    assert sides(weighted, pinned, 10, *headers, protocol=protocol) == {function: 10}


@pytest.mark.parametrize("header", ["X-Other: a", "X-User:", "Cookie: side=", "Cookie: Side=a"])
def test_without_a_pin_the_weights_apply(weighted, pinned, header):
    assert set(sides(weighted, pinned, 10, header)) == {"a", "b"}


def test_a_name_reaches_a_function_without_weight_but_none_outside_the_route(weighted):
    path = weighted.guarded(PINS, {"a": 0, "b": 100})
    assert sides(weighted, path, 5, "X-User: a") == {"a": 5}
    assert sides(weighted, path, 5, "X-User: origin") == {"b": 5}


def test_a_route_serves_on_when_a_function_without_weight_is_deleted(weighted):
    weighted.function("spare")
    path, client = weighted.guarded(PINS, {"b": 100, "spare": 0}), weighted.connect()
    weighted.server.cli("fn", "delete", "--name", "spare")
    wait_until(lambda: client.ask(request("CUSTOM /spare")).status == 404, "the function to go")
    assert sides(weighted, path, 10) == {"b": 10}
    assert sides(weighted, path, 5, "Cookie: side=spare") == {"b": 5}


def test_pinned_requests_take_no_turn_from_the_others(weighted, pinned):
    client, counts = weighted.connect(), Counter()
    with weighted.origin.serving(tell_name):
        for _ in range(100):
            assert side(client, pinned, "X-User: a") == "a"
            counts[side(client, pinned)] += 1
    assert counts["a"] == pytest.approx(50, abs=3)


def test_any_other_value_keeps_its_side_and_moves_only_toward_the_growing_one(weighted):
    name = weighted.route({"a": 20, "b": 80}, settings=PINS, relativeurl="/users")
    client = weighted.connect()

    def users_of_a(form):
        return {user for user in range(100) if side(client, "/users", form.format(user)) == "a"}

    with weighted.origin.serving(tell_name):
        early = users_of_a("X-User: user-{}")
        assert len(early) == pytest.approx(20, abs=12)
        assert users_of_a("Cookie: side=user-{}") == early
        weights = ["--function", "a", "--weight", "60", "--function", "b", "--weight", "40"]
        weighted.server.cli("route", "update", "--name", name, *weights)
        wait_until(lambda: users_of_a("X-User: user-{}") != early, "the new weights", PATIENCE)
        late = users_of_a("X-User: user-{}")
    assert early < late
    assert len(late) == pytest.approx(60, abs=15)
