"""Which thread runs a call, and what the runtimes do on a link beyond the protocol's rules."""

from urllib.parse import quote

import pytest
from mux_client import CANCEL, CONSTANTS, IN_TURN, RESET, RETURN, frame, lines
from python_instance import FASTAPI, FLASK, PATIENCE_SECONDS, read_until, wait_until
from python_link import KEY, LinkedInstance, call

both = pytest.mark.parametrize("script", [FLASK, FASTAPI], ids=["flask", "fastapi"])

THREADS = """
    import os, threading, time
    from flask import Response, request

    crowd = threading.Barrier(64)

    def hold():
        print("held")
        while not os.path.exists("release"):
            time.sleep(0.005)

    def main():
        return eval(request.args.get("code", "None")) or threading.current_thread().name
"""


def evaluating(code):
    return f"/?code={quote(code)}"


@both
def test_with_one_slot_a_module_level_sqlite_connection_works(script):
    with LinkedInstance(script) as instance:
        instance.load("""
            import atexit, sqlite3
            database = sqlite3.connect(":memory:")
            def main(*_): return list(database.execute("select 1").fetchone())
            atexit.register(lambda: print(main()))
        """)
        link = instance.link()
        for _ in range(20):
            assert instance.over_http().json == instance.request().json == [1]
            link.send(call(0, flags=IN_TURN))
            answer = link.answer(0)
            assert answer.ending == RETURN or answer.json == [1]
        instance.process.terminate()
        assert instance.process.wait(PATIENCE_SECONDS) == 0
        assert instance.log == "[1]\n"


def test_a_call_whose_client_has_left_does_not_keep_the_only_slot():
    with LinkedInstance() as instance:
        instance.load(THREADS)
        link = instance.link(call(0, evaluating("hold()")))
        wait_until(lambda: "held" in instance.log)
        link.close()
        for answer in (instance.request(), instance.over_http()):
            assert answer.status == 200 and answer.text != "MainThread"
        (instance.folder / "release").touch()
        wait_until(lambda: instance.request().text == "MainThread")


def test_64_slow_calls_run_together_and_quick_ones_then_share_a_thread():
    with LinkedInstance() as instance:
        instance.load(THREADS, slots=64)
        link = instance.link()

        def threads_for(code):
            link.send(*(call(number, evaluating(code)) for number in range(64)))
            answers = [link.answer(number) for number in range(64)]
            assert {answer.status for answer in answers} == {200}
            return len({bytes(answer.body) for answer in answers})

        assert threads_for("crowd.wait(60) and None") == 64
        wait_until(lambda: threads_for("None") == 1)
        # Too quick for the watcher to step in, and too slow to run one after another.
        wait_until(lambda: threads_for("time.sleep(0.001)") > 1)


@pytest.mark.parametrize(
    "code",
    [
        "Response('a', 103)",
        "Response('a', 1000)",
        "Response('a', '200 a\\r\\nb: c')",
        "Response('a', headers={'a b': 'c'})",
        "Response('a', headers={'a': '\\0'})",
        "Response('a', headers={'a': 'b' * 65536})",
        "Response('a', headers=[('a', 'b')] * 128)",
    ],
)
def test_a_head_that_the_link_cannot_carry_fails_only_its_call(code):
    with LinkedInstance() as instance:
        instance.load(THREADS)
        assert instance.request(evaluating(code)).status == 500
        assert "ValueError" in instance.log


def test_answers_that_overfill_the_socket_arrive_whole():
    with LinkedInstance() as instance:
        instance.load("def main(): print('made'); return bytes(range(250)) * 1000", slots=128)
        link = instance.link(*map(call, range(128)))
        wait_until(lambda: instance.log.count("made") == 128)
        assert all(link.answer(number).body == bytes(range(250)) * 1000 for number in range(128))


def test_a_body_is_held_to_its_content_length():
    with LinkedInstance() as instance:
        instance.load(THREADS)
        code = "Response(iter(['ab', 'cd']), headers={'Content-Length': %d})"
        assert instance.request(evaluating(code % 3)).body == b"abc"
        assert instance.link(call(0, evaluating(code % 5))).answer(0).ending == RESET


@both
def test_a_shared_runtime_finds_the_function_by_the_constants(script):
    with LinkedInstance(script, FISSILE_SHARED="1") as instance:
        link = None
        for uid, status in [("a", 200), ("b", 200), ("absent", 503)]:
            if status == 200:
                instance.load(f"def main(*_): return ['{uid}']", uid=uid)
            link = link or instance.link()
            link.send(frame(CONSTANTS, payload=lines([("X-Fission-Function-Uid", uid)])), call(0))
            answer = link.answer(0)
            assert answer.status == status and f'"{uid}"'.encode() in answer.body


@both
def test_a_function_that_exits_in_its_sigterm_handler_ends_the_instance(script):
    with LinkedInstance(script) as instance:
        instance.load("""
            import signal, sys, time
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
            def main(*_):
                print("held")
                while True:
                    time.sleep(0.005)
        """)
        instance.link(call(0))
        wait_until(lambda: "held" in instance.log)
        instance.process.terminate()
        assert instance.process.wait(PATIENCE_SECONDS) == 7


def test_sigterm_closes_a_websocket_that_has_the_only_slot():
    with LinkedInstance() as instance, instance.connect() as client:
        instance.load("def main(ws, clients): ws.send('ready'); ws.receive()")
        headers = {
            "Host": "localhost",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Key": "A" * 22 + "==",
            "Sec-WebSocket-Version": 13,
            "X-Fissile-Key": KEY,
        }
        client.sendall(b"GET / HTTP/1.1\r\n" + lines(headers.items()) + b"\r\n")
        read_until(client, b"ready")
        instance.process.terminate()
        read_until(client, (1001).to_bytes(2, "big"))
        assert instance.process.wait(PATIENCE_SECONDS) == 0


def test_calls_that_come_after_sigterm_are_returned():
    with LinkedInstance() as instance:
        instance.load(THREADS, slots=2)
        link = instance.link(call(0, evaluating("hold()")))
        wait_until(lambda: "held" in instance.log)
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        link.send(call(1))
        assert link.answer(1).ending == RETURN
        (instance.folder / "release").touch()
        assert link.answer(0).status == 200


def test_each_fastapi_call_is_a_task_with_its_own_context_and_learns_of_a_cancel():
    with LinkedInstance(FASTAPI) as instance:
        instance.load(
            """
            import asyncio, contextvars
            seen, tasks = contextvars.ContextVar("seen", default=False), set()

            async def main(request):
                was_seen = seen.get()
                seen.set(True)
                tasks.add(asyncio.current_task())
                while request.url.path == "/wait" and not await request.is_disconnected():
                    await asyncio.sleep(0.005)
                return [was_seen, len(tasks - {None})]
            """,
            slots=3,
        )
        link = instance.link(call(0, "/wait"), call(1), call(2))
        assert sorted(link.answer(number).json for number in (1, 2)) == [[False, 2], [False, 3]]
        link.send(frame(CANCEL, 0))
        assert link.answer(0).ending == RESET


def test_an_answer_does_not_wait_for_a_background_task_that_blocks_the_loop():
    with LinkedInstance(FASTAPI) as instance:
        instance.load(
            """
            import asyncio, os, time
            from fastapi import Response
            from starlette.background import BackgroundTask

            async def block():
                while not os.path.exists("release"):
                    time.sleep(0.005)

            async def main(request):
                await asyncio.sleep(0)
                return Response("done", background=BackgroundTask(block))
            """,
            slots=2,
        )
        link = instance.link(call(0), call(1))
        assert link.answer(0).body == b"done"
        (instance.folder / "release").touch()
        assert link.answer(1).body == b"done"
