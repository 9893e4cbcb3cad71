"""Both runtimes on the link."""

import contextlib
import os
import subprocess
import sys
import textwrap

from mux_client import load
from mux_conformance import Conformance
from python_instance import FASTAPI, FLASK

SHARED = """
    import os, signal, time
    from pathlib import Path

    at_once = [0, 0]

    def enter():
        at_once[0] += 1
        at_once[1] = max(at_once)

    def leave():
        at_once[0] -= 1
        return at_once[1]

    def spin(until):
        while not os.path.exists(until):
            sum(range(20_000))
        return "done"

    def broken():
        yield b"x"
        raise ValueError

    def prepare(query):
        if "mark" in query:
            Path(query["mark"]).touch()
        if query["do"] == "fail":
            raise ValueError
        if query["do"] == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return query["do"]

    def echo(request, query, body):
        headers = {name.lower(): value for name, value in request.headers.items()}
        return dict(method=request.method, q=query.get("q"), headers=headers, body=body.hex())
"""
FLASK_FUNCTION = """
    from flask import jsonify, request

    def wait(until):
        while not os.path.exists(until):
            time.sleep(0.005)
        return "done"

    def stream(query):
        for _ in range(int(query["pieces"])):
            yield b"x" * int(query["size"])
            if "until" in query:
                wait(query["until"])

    def main():
        query = request.args
        match prepare(query):
            case "echo":
                return echo(request, query, request.get_data())
            case "bytes":
                return b"x" * int(query["size"])
            case "stream":
                return stream(query)
            case "wait":
                return wait(query["until"])
            case "spin":
                return spin(query["until"])
            case "overlap":
                enter()
                time.sleep(0)
                return jsonify(leave())
            case "status":
                return "", int(query["code"]), [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
            case "break":
                return broken()
"""
FASTAPI_FUNCTION = """
    import asyncio
    from fastapi.responses import Response, StreamingResponse

    async def wait(until):
        while not os.path.exists(until):
            await asyncio.sleep(0.005)
        return "done"

    async def stream(query):
        for _ in range(int(query["pieces"])):
            yield b"x" * int(query["size"])
            if "until" in query:
                await wait(query["until"])

    async def main(request):
        query = request.query_params
        match prepare(query):
            case "echo":
                return echo(request, query, await request.body())
            case "bytes":
                return Response(b"x" * int(query["size"]))
            case "stream":
                return StreamingResponse(stream(query))
            case "wait":
                return Response(await wait(query["until"]))
            case "spin":
                return Response(spin(query["until"]))
            case "overlap":
                enter()
                await asyncio.sleep(0)
                return leave()
            case "status":
                response = Response(status_code=int(query["code"]))
                response.raw_headers += [(b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")]
                return response
            case "break":
                return StreamingResponse(broken())
"""


class PythonConformance(Conformance):
    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        (folder / "function.py").write_text(textwrap.dedent(SHARED + self.function))
        variables = {
            "PATH": os.environ["PATH"],
            "FISSILE_LISTEN_FD": str(listener.fileno()),
            "FISSILE_SPECIALIZE_KEY": "bearer",
        }
        command = [sys.executable, self.script]
        with subprocess.Popen(command, env=variables, pass_fds=[listener.fileno()]) as process:
            try:
                file = str(folder / "function.py")
                offers = load(listener.getsockname(), key, slots, "bearer", filepath=file)
                assert offers == "key, mux"
                yield process
            finally:
                process.kill()


class TestFlask(PythonConformance):
    script, function = FLASK, FLASK_FUNCTION


class TestFastApi(PythonConformance):
    script, function = FASTAPI, FASTAPI_FUNCTION
