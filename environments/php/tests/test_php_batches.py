"""How the PHP runtime shares the calls of a link among its workers."""

import random

import pytest
from mux_client import (
    CANCEL,
    CONSTANTS,
    FIRST_WINDOW,
    IN_TURN,
    RESET,
    RETURN,
    UNREPEATABLE,
    call,
    frame,
    lines,
)
from python_instance import wait_until

FUNCTION = """<?php
chdir(getenv('TMPDIR'));
if (is_file('down')) die('cannot load');
function handler($context) {
    file_put_contents('begun', "$_GET[n] ", FILE_APPEND);
    echo $_GET['n'], $context['request']->getHeaderLine('X-Link');
    match ($_GET['do']) {
        'quick' => null,
        'sleep' => usleep($_GET['microseconds']),
        'large' => print str_repeat(' ', $_GET['size']),
        'headers' => array_map(fn ($n) => header("X-$n: a"), range(1, $_GET['count'])),
        'exit' => exit,
        'crash' => posix_kill(getmypid(), SIGKILL),
        'wait' => (function () { do usleep(2000); while (!file_exists('go')); })(),
    };
}"""


@pytest.fixture
def php(start):
    return start(linked=True)


def begun(php):
    file = php.folder / "begun"
    return [int(word) for word in file.read_text().split()] if file.exists() else []


@pytest.mark.parametrize(("slots", "flags"), [(1, IN_TURN), (1, 0), (8, 0)])
def test_each_call_runs_once_or_is_returned_whatever_its_neighbours_do(php, slots, flags):
    php.load(FUNCTION, slots=slots)
    chance, ran = random.Random(1), []
    links = {name: php.link(frame(CONSTANTS, payload=lines([("X-Link", name)]))) for name in "ab"}
    kinds = ["quick"] * 24 + ["sleep"] * 4 + ["large", "large", "exit", "crash"]
    for first in range(0, 1200, 20):
        calls = [(n, "ab"[n % 2], chance.choice(kinds)) for n in range(first, first + 20)]
        for name, link in links.items():
            sizes = {"microseconds": chance.randrange(6000), "size": chance.randrange(400_000)}
            link.send(*(call(n, do, flags, n=n, **sizes) for n, to, do in calls if to == name))
        for n, name, do in calls:
            answer = links[name].answer(n)
            if answer.ending == RETURN and flags:
                continue
            ran.append(n)
            expected = (500, "Internal server error") if do == "crash" else (200, f"{n}{name}")
            assert (answer.status, answer.body.decode().strip()) == expected
    assert sorted(begun(php)) == ran


def test_the_turn_waits_for_an_answer_that_cannot_be_repeated(php):
    php.load(FUNCTION, slots=1)
    link = php.link(call(1, "large", IN_TURN | UNREPEATABLE, n=1, size=FIRST_WINDOW))
    link.read_until(1, lambda answer: answer.window == 0)
    assert link.ask("quick", IN_TURN, n=2).ending == RETURN
    assert link.answer(1).status == 200
    assert link.ask("quick", IN_TURN, n=3).body == b"3"
    assert begun(php) == [1, 3]


@pytest.mark.parametrize(("slots", "at_once"), [(0, 1), (3, 3)])
def test_workers_keep_to_the_slots_and_a_cancelled_call_never_begins(php, slots, at_once):
    php.load(FUNCTION, slots=slots)
    link = php.link(*(call(n, "wait", n=n) for n in range(5)))
    wait_until(lambda: len(begun(php)) == at_once)
    waiting = min(set(range(5)) - set(begun(php)))
    link.send(frame(CANCEL, waiting))
    # The server has read that once it has answered on a later connection.
    php.link()
    (php.folder / "go").touch()
    assert [n for n in range(5) if link.answer(n).ending == RESET] == [waiting]
    assert sorted(begun(php)) == [n for n in range(5) if n != waiting]


def test_if_a_further_worker_cannot_load_its_calls_wait_for_the_first(php):
    php.load(FUNCTION, slots=4)
    (php.folder / "down").touch()
    link = php.link(call(1, "wait", n=1), call(2, "quick", n=2))
    wait_until(lambda: "cannot load" in php.log)
    (php.folder / "go").touch()
    assert [link.answer(n).body for n in (1, 2)] == [b"1", b"2"]


def test_a_head_that_is_too_large_ends_its_call_and_not_the_link(php):
    php.load(FUNCTION)
    link = php.link()
    assert link.ask("headers", n=1, count=128).ending == RESET
    assert "more than 128 headers" in php.log
    assert len(link.ask("headers", n=2, count=127).headers) == 128


def test_a_script_takes_one_call_of_a_batch_in_each_process(php):
    php.load("<?php echo $_GET['n'], ' ', $runs = ($runs ?? 0) + 1;")
    link = php.link(*(call(n, "", n=n) for n in range(5)))
    assert [link.answer(n).body for n in range(5)] == [b"%d 1" % n for n in range(5)]


def test_a_shared_instance_finds_the_function_in_the_constants(start):
    php = start(linked=True, FISSILE_SHARED="1")
    for uid in "ab":
        php.load(f"<?php function handler() {{ return '{uid}'; }}", uid=uid)
    link = php.link()
    for n, uid in enumerate("bac"):
        link.send(frame(CONSTANTS, payload=lines([("x-fission-function-uid", uid)])), call(n, ""))
    assert [link.answer(n).body for n in (0, 1)] == [b"b", b"a"]
    assert link.answer(2).status == 503
