"""The FastAPI runtime: what a function is given, what it may return, and stopping."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from python_instance import FASTAPI, PATIENCE_SECONDS, Instance, read_until, wait_until
from python_link import LinkedInstance

FUNCTION = """
    import asyncio, datetime, inspect, logging, sys
    from fastapi import HTTPException
    from fastapi.responses import *
    from pydantic import BaseModel
    from starlette.background import BackgroundTask

    loop = asyncio.get_event_loop()
    prepared = loop.run_until_complete(asyncio.sleep(0, "prepared"))
    released = asyncio.Event()
    arrivals = []
    everyone = asyncio.Event()

    class Item(BaseModel):
        made: datetime.date

    def throw(error):
        raise error

    async def stream(fail=False):
        yield "first"
        if fail:
            raise ValueError
        await released.wait()
        yield "second"

    async def endless():
        while True:
            yield "piece"

    async def until_alone(request):
        while not await request.is_disconnected():
            await asyncio.sleep(0.01)
        print("client left")

    async def crowd():
        arrivals.append(1)
        if len(arrivals) == 100:
            everyone.set()
        await everyone.wait()

    async def main(request):
        if request.url.path == "/echo":
            return Response(await request.body())
        result = eval(request.query_params.get("code", "request.url.path"))
        return await result if inspect.isawaitable(result) else result
"""
JSON = "application/json"


@pytest.fixture(scope="module")
def instance():
    with Instance(FASTAPI) as started:
        started.load(FUNCTION)
        yield started


@pytest.fixture(scope="module")
def linked():
    with LinkedInstance(FASTAPI) as started:
        started.load(FUNCTION)
        yield started


@pytest.fixture(params=["instance", "linked"])
def either(request):
    return request.getfixturevalue(request.param)


def evaluate(instance, code, **options):
    return instance.request(f"/?code={quote(code)}", **options)


def head_for(code):
    return f"GET /?code={quote(code)} HTTP/1.1\r\n\r\n".encode()


@pytest.mark.parametrize(
    ("code", "status", "content_type", "body"),
    [
        ("'é'", 200, JSON, '"é"'),
        ("{'_sa_state': 1, 'a': [{'_sa': 2}], 3: 1.5}", 200, JSON, '{"a":[{}],"3":1.5}'),
        ("{'b': [1, {'a': None}], 'a': True}", 200, JSON, '{"b":[1,{"a":null}],"a":true}'),
        ("None", 200, JSON, "null"),
        ("{'a': 1}, 201", 200, JSON, '[{"a":1},201]'),
        ("Item(made='2020-01-02')", 200, JSON, '{"made":"2020-01-02"}'),
        ("PlainTextResponse('a', 299)", 299, "text/plain; charset=utf-8", "a"),
        ("StreamingResponse(iter('abc'), media_type='x/y')", 200, "x/y", "abc"),
        ("Response(status_code=204)", 204, None, ""),
        ("throw(HTTPException(418, 'tea'))", 418, JSON, '{"detail":"tea"}'),
        ("[prepared, loop is asyncio.get_running_loop()]", 200, JSON, '["prepared",true]'),
    ],
)
def test_return_forms(either, code, status, content_type, body):
    answer = evaluate(either, code)
    assert (answer.status, answer.headers["Content-Type"]) == (status, content_type)
    assert answer.text == body


@pytest.mark.parametrize(
    "code", ["1 / 0", "sys.exit(1)", "object()", "float('nan')", "Response(headers={'a': '\\n'})"]
)
def test_a_failure_is_a_500(either, code):
    before = either.log.count("The function failed")
    assert evaluate(either, code).status == 500
    wait_until(lambda: either.log.count("The function failed") > before)
    assert "fissile_runtime" not in either.log
    assert either.request().status == 200


@pytest.mark.parametrize("path", ["/a//b/", "/docs", "/openapi.json", "/healthz"])
@pytest.mark.parametrize("method", ["GET", "PATCH", "PURGE"])
def test_every_path_and_method_reaches_the_function(either, path, method):
    assert either.request(path, method).json == path


def test_the_request_is_as_it_was_sent(instance):
    code = quote("[request.scope['path'], request.headers.getlist('x-a_b'), request.client.host]")
    head = f"GET /%C3%A9?code={code} HTTP/1.1\r\nX-A_b: 1\r\nX-A_b: 2\r\nConnection: close\r\n\r\n"
    assert instance.send_raw(head.encode()).endswith('["/é",["1","2"],"127.0.0.1"]'.encode())


def test_bodies_read_or_not(instance):
    body = bytes(range(256)) * 16384
    assert evaluate(instance, "request.json()", method="POST", body="[1]").json == [1]
    assert instance.request("/echo", "POST", body).body == body
    assert instance.request("/echo", "POST", iter([body, body])).body == body * 2
    assert instance.request("/", "POST", body).json == "/"
    malformed = b"POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"
    assert instance.send_raw(malformed).startswith(b"HTTP/1.1 400 ")


def test_a_stream_is_sent_as_it_is_made(instance):
    with instance.connect() as client:
        client.sendall(head_for("StreamingResponse(stream())"))
        read_until(client, b"first\r\n")
        evaluate(instance, "released.set()")
        read_until(client, b"second\r\n0\r\n\r\n")


def test_a_failed_stream_does_not_look_complete(instance):
    assert instance.send_raw(head_for("StreamingResponse(stream(True))")).endswith(b"first\r\n")


def test_a_function_learns_that_its_client_has_left(instance):
    code = "StreamingResponse(endless(), background=BackgroundTask(print, 'stream ended'))"
    with instance.connect() as streamed, instance.connect() as waiting:
        streamed.sendall(head_for(code))
        waiting.sendall(head_for("until_alone(request)"))
        read_until(streamed, b"piece")
    wait_until(lambda: "stream ended" in instance.log and "client left" in instance.log)


def test_100_requests_run_at_once(instance):
    with ThreadPoolExecutor(100) as pool:
        answers = pool.map(lambda _: evaluate(instance, "crowd()"), range(100))
    assert {answer.status for answer in answers} == {200}


@pytest.mark.parametrize(("level", "logged"), [("", 1), ("debug", 2), ("ERROR", 0), ("loud", 1)])
def test_with_one_slot_a_plain_function_runs_on_the_loop_and_logs(level, logged):
    code = """
        import asyncio, logging
        def handle(request):
            logging.debug("noted")
            logging.info("noted")
            return asyncio.get_running_loop().is_running()
    """
    with Instance(FASTAPI) as instance:
        instance.load({"app/a/b.py": code}, "a.b.handle", env={"LOG_LEVEL": level}, slots=1)
        assert instance.request().json is True
        assert instance.log.count("noted") == logged


def test_a_functions_own_logging_setup_wins():
    with Instance(FASTAPI) as instance:
        instance.load("""
            import logging
            logging.basicConfig(level="DEBUG", format="own %(message)s")
            async def main(request): logging.debug("noted")
        """)
        instance.request()
        assert instance.log.endswith("own noted\n")


def test_loading_is_as_for_flask():
    with Instance(FASTAPI) as instance:
        assert instance.request("/healthz").status == 200
        assert "must take one argument" in instance.specialize("def main(): pass").text
        assert 'File "hello.py", line 1' in instance.specialize("1 / 0").text
        instance.load("import uvicorn\ndef main(request): pass")
        assert instance.specialize(FUNCTION).status == 400


def test_sigterm_waits_for_requests_and_background_tasks():
    code = """
        import asyncio, os
        from fastapi import Response
        from starlette.background import BackgroundTask

        async def later():
            while not os.path.exists("release"):
                await asyncio.sleep(0.01)
            print("finished")

        async def main(request):
            return Response(await request.body(), background=BackgroundTask(later))
    """
    with Instance(FASTAPI) as instance, instance.connect() as busy:
        instance.load(code)
        busy.sendall(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
        read_until(busy, b"100 Continue\r\n\r\n")
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        busy.sendall(b"late")
        read_until(busy, b"late")
        assert busy.recv(1) == b""
        busy.close()
        (instance.folder / "release").touch()
        assert instance.process.wait(PATIENCE_SECONDS) == 0
        assert instance.log == "finished\n"
