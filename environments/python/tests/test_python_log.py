"""The marks in the log of both runtimes."""

import contextlib
import signal
import textwrap

import pytest
from log_conformance import KEY, LogMarks, Printer
from python_instance import FASTAPI, FLASK, Instance

SHARED = """
    import asyncio, contextlib, io, json, logging, logging.handlers, os, subprocess, sys, time
    from pathlib import Path

    logger = logging.getLogger("own")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.DEBUG)
    logger.propagate = False

    def act(query):
        match query["do"]:
            case "say":
                print(query["text"])
            case "part":
                print(query["text"], end="")
            case "levels":
                logger.debug("one"), logger.info("two"), logger.warning("three")
                logger.critical("four")
            case "record":
                logger.warning(query["text"])
            case "wait":
                print("before", query["name"])
                print("after", end=" ")
                Path(query["mark"]).touch()
                while not os.path.exists(query["until"]):
                    time.sleep(0.005)
                print(query["name"])
            case "fail":
                raise ValueError("on purpose")
            case "run":
                exec(query["code"], globals())
        return "done"
"""
FLASK_FUNCTION = """
    from flask import request

    def main():
        return act(request.args)
"""
WSGI_APP = """
    from urllib.parse import parse_qsl

    def app(environ, start_response):
        start_response("200 OK", [])
        yield act(dict(parse_qsl(environ["QUERY_STRING"], True))).encode()
"""
FASTAPI_FUNCTION = """
    async def main(request):
        return await asyncio.to_thread(act, request.query_params)
"""


@contextlib.contextmanager
def loaded(script, code, entry="", **members):
    with Instance(script) as instance:
        instance.load(textwrap.dedent(SHARED) + textwrap.dedent(code), entry, **members)
        yield instance


class TestFlask(LogMarks):
    def launch(self, **members):
        return loaded(FLASK, FLASK_FUNCTION, **members)

    @pytest.mark.parametrize(
        ("code", "texts"),
        [
            ("print('a', end=''); print('b\\nc')", ["ab", "c"]),
            ("print('a', end='', flush=True); print('b')", ["ab"]),
            ("print('a', end='', flush=True); print('b', file=sys.stderr)", ["a", "b"]),
            ("print('x' * 20000, end=''); print('y')", ["x" * 20000 + "y"]),
            ("json.dump({'a': [1]}, sys.stdout); print()", ['{"a": [1]}']),
            ("sys.stdout.buffer.write(bytearray(b'\\xff\\xfe\\n'))", ["\udcff\udcfe"]),
            ("sys.stderr.writelines(['a\\n', 'b'])", ["a", "b"]),
            ("request.environ['wsgi.errors'].write('a\\n')", ["a"]),
            ("with contextlib.redirect_stdout(s := io.StringIO()): print(1)\nprint(s.tell())", "2"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_each_way_to_print_is_marked(self, printer, code, texts):
        assert printer.ask("a", "run", code=code).status == 200
        printer.expect(*(("a", "-", text) for text in texts))

    def test_the_descriptor_still_serves_child_processes(self, printer):
        printer.ask("a", "run", code="subprocess.run(['echo', 'child'], stdout=sys.stdout)")
        printer.expect(("-", "-", "child"))

    def test_a_forked_child_has_no_id_since_it_may_outlast_the_call(self, printer):
        printer.ask("a", "run", code="os.wait() if os.fork() else print('child', end='')")
        printer.ask("b", "run", code="os.write(1, b'\\n')")
        printer.expect(("-", "-", "child"))

    def test_a_logged_traceback_is_part_of_its_record(self, printer):
        printer.ask("a", "run", code="try: 1 / 0\nexcept Exception: logger.exception('caught')")
        (found,) = printer.records(1)
        assert (found.id, found.level) == ("a", "error")
        assert found.text.startswith("caught\nTraceback") and found.text.endswith("by zero")

    def test_a_record_that_a_handler_has_kept_does_not_get_a_later_id(self, printer):
        keep = """
            kept = logging.Logger("kept")
            kept.addHandler(logging.handlers.MemoryHandler(9, target=logging.StreamHandler()))
            kept.info("early")
        """
        printer.ask("a", "run", code=textwrap.dedent(keep))
        printer.ask("b", "run", code="kept.error('late')")
        printer.expect(("-", "info", "early"), ("b", "error", "late"))

    def test_a_stream_of_the_functions_own_has_ids_only_if_it_does_not_gather_lines(self):
        with self.launch(key=KEY, slots=1, logMarks=True) as instance:
            printer = Printer(instance)
            printer.ask("a", "run", code="sys.stdout = io.TextIOWrapper(sys.stdout.buffer)")
            printer.ask("b", "say", text="gathered")
            printer.ask(
                "c", "run", code="sys.stdout.reconfigure(line_buffering=True); print('own')"
            )
            printer.expect(("-", "-", "gathered"), ("c", "-", "own"))

    def test_what_is_printed_outside_calls_has_no_id_and_is_not_lost(self):
        with self.launch(key=KEY, slots=1, logMarks=True) as instance:
            printer = Printer(instance)
            printer.ask("a", "run", code="import atexit; atexit.register(print, 'bye', end='')")
            instance.process.send_signal(signal.SIGTERM)
            printer.expect(("-", "-", "bye"))


class TestWsgiApp(LogMarks):
    def launch(self, **members):
        return loaded(FLASK, WSGI_APP, "mod:app", **members)


class TestFastApi(LogMarks):
    def launch(self, **members):
        return loaded(FASTAPI, FASTAPI_FUNCTION, **members)


@pytest.mark.parametrize(
    ("script", "code"),
    [(FLASK, FLASK_FUNCTION), (FASTAPI, "async def main(request): act(request.query_params)")],
    ids=["flask", "fastapi"],
)
def test_a_function_that_has_long_been_silent_has_ids_once_it_prints(script, code):
    with loaded(script, code, key=KEY, slots=1, logMarks=True) as instance:
        printer = Printer(instance)
        printer.keep_quiet(1100)
        printer.ask("a", "part", text="first")
        on_a_thread = """
            import concurrent.futures, contextvars
            with concurrent.futures.ThreadPoolExecutor() as pool:
                pool.submit(contextvars.copy_context().run, print, "second")
        """
        printer.ask("b", "run", code=textwrap.dedent(on_a_thread))
        printer.expect(("a", "-", "first"), ("b", "-", "second"))


def test_a_task_has_the_id_of_its_call_until_that_is_long_over():
    code = """
        async def serve(queue):
            while True:
                print(await queue.get())

        queue, tasks = asyncio.Queue(), []

        async def main(request):
            tasks or tasks.append(asyncio.create_task(serve(queue)))
            await asyncio.sleep(float(request.query_params["seconds"]))
            await queue.put(request.query_params["do"])
    """
    with loaded(FASTAPI, code, key=KEY, slots=8, logMarks=True) as instance:
        printer = Printer(instance)
        printer.ask("a", "first", seconds=0)
        printer.ask("b", "second", seconds=1.1)
        printer.expect(("a", "-", "first"), ("-", "-", "second"))
