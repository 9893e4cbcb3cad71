"""WSGI and ASGI applications: how they are found, what they are told, and their lifespan."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from python_instance import FASTAPI, FLASK, PATIENCE_SECONDS, wait_until
from python_link import KEY, LinkedInstance, call
from python_parent import Child, Parent
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

WSGI = """
def app(environ, start_response):
    start_response("200 OK", [])
    return [b"found"]
"""
ASGI = """
async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"found"})
"""
APP = "from flask import Flask\napp = Flask(__name__)\napp.route('/')(lambda: 'found')\n"
DECOY = APP.replace("found", "decoy")
FACTORY = """
from flask import Flask
def create_app(word="found"):
    made = Flask(__name__)
    made.route("/")(lambda: word)
    return made
"""
SCRIPT = "def main():\n    raise SystemExit\nif __name__ == '__main__':\n    main()\n"
ROUTED = {
    "Host": "shop.example",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Prefix": "/caf%C3%A9",
    "X-Forwarded-For": "198.51.100.1, 192.0.2.7",
}


@pytest.fixture(scope="module")
def parents():
    with Parent(FLASK) as flask, Parent(FASTAPI) as fastapi:
        yield {"python": flask, "fastapi": fastapi}


@pytest.fixture
def instance(parents):
    with Child(parents["python"]) as child:
        yield child


@pytest.fixture(params=["python", "fastapi"])
def either(request, parents):
    with Child(parents[request.param]) as child:
        yield child


@pytest.mark.parametrize("entry", ["", "app:app", "app.app", "app.py"])
@pytest.mark.parametrize("code", [WSGI, ASGI], ids=["wsgi", "asgi"])
def test_both_environments_serve_both_interfaces(either, code, entry):
    answer = either.specialize({"app.py": code}, entry, slots=1, slotsDefault=True)
    assert answer.headers["X-Fissile-Slots"] == ("100" if code == ASGI else None), answer.text
    assert either.request().text == "found"


@pytest.mark.parametrize(
    ("code", "entry"),
    [
        (APP, ""),
        (APP, "app"),
        (APP + "app.run()", "hello:app"),
        (APP.replace("\n", "\r\n").encode("utf-16"), ""),
        ({"app.py": APP.replace("\n", "\r\n").encode("utf-16")}, ""),
        ({"main.py": APP + SCRIPT}, ""),
        ({"main.py": DECOY + "from a import main", "a.py": "def main(): return 'found'"}, ""),
        ({"main.py": APP + "def main(): app.run()"}, ""),
        ({"main.py": APP + "@app.get('/other')\ndef main(): return 'decoy'"}, ""),
        ({"main.py": "from os import *\nstat('main.py')\n" + APP}, ""),
        ({"main.py": APP.replace("app", "main")}, ""),
        ({"main.py": DECOY + "def main(): return 'found'"}, ""),
        ({"main.py": SCRIPT, "src/shop/__init__.py": FACTORY}, ""),
        ({"app.py": DECOY, "wsgi.py": APP.replace("app", "application")}, ""),
        ({"hello.py": APP.replace("app", "site"), "tool.py": "1 / 0"}, ""),
        ({"app/__init__.py": "", "app/main.py": "from app.a import app", "app/a.py": APP}, ""),
        ({"app/main.py": "from a import app", "app/a.py": APP, "README": ""}, ""),
        ({"app/main.py": APP, "admin/app.py": DECOY, "tests/app.py": DECOY}, ""),
        ({"src/app.py": "from a import app", "src/a.py": APP, "README": ""}, ""),
        ({"src/shop/main.py": "from shop.a import app", "src/shop/a.py": APP, "README": ""}, ""),
        ({"project/flaskr/__init__.py": FACTORY, "project/README": ""}, ""),
        ({"server.py": "app = print", "api.py": APP}, ""),
        ({"app.py": DECOY, "b.py": APP, ".flaskenv": "\ufeffFLASK_APP='b.py' # ours\r\n"}, ""),
        ({"app.py": DECOY, "b.py": APP, "pyproject.toml": "tool.fastapi.entrypoint='b:app'"}, ""),
        ({"a/b.py": FACTORY, "README": ""}, "a.b:create_app()"),
        ({"a/b.py": FACTORY, "README": ""}, "a/b.py:create_app"),
        ({"a.py": FACTORY}, "a.create_app"),
        ({"a.py": FACTORY.replace("found", "decoy")}, "a:create_app(word='fo' 'und')"),
        ({"a.py": APP}, "a:app.wsgi_app"),
        ({"a.py": WSGI.replace("environ", "e").replace("start_response", "s")}, "a:app"),
        ({"a.py": "def create_app(): return 'found'"}, "a.create_app"),
        ({"site2/__init__.py": "", "site2/wsgi.py": WSGI}, "site2.wsgi"),
        ({".libraries/ready/__init__.py": APP, "requirements.txt": "ready"}, "ready:app"),
        ({"app.py": "assert open('word').read() == 'here'\n" + APP, "word": "here"}, ""),
    ],
)
def test_where_an_application_is_found(instance, code, entry):
    instance.load(code, entry)
    assert instance.request().text == "found"


def test_the_variable_beats_the_usual_places(instance):
    instance.load({"app.py": DECOY, "b.py": FACTORY}, env={"FLASK_APP": "b"})
    assert instance.request().text == "found"


@pytest.mark.parametrize(
    ("code", "entry", "expected"),
    [
        ({"a.py": "x = 1"}, "", ["No WSGI or ASGI application", "Procfile", "holds: a.py"]),
        ({"a.py": APP, "b.py": APP}, "", ["Several files", "a.py, b.py"]),
        ({"a.py": APP}, "a:web", ['a.py has no "web"', "defines: app"]),
        ({"a.py": APP}, "b:app", ['"b:app" needs b.py']),
        ({"a.py": "app = {}"}, "a:app", ["of the type dict, and not a WSGI"]),
        ({"a.py": "def make(): pass"}, "a:make()", ["returned an object of the type NoneType"]),
        ({"a.py": FACTORY}, "a:create_app(os)", ["only literal arguments"]),
        ({"app.py": APP + "1 / 0"}, "", ['"app.py", line 4', "ZeroDivisionError"]),
        ({"app.py": APP, ".flaskenv": "FLASK_APP=b"}, "", [".flaskenv", "needs b.py"]),
        ({"app.py": APP, "pyproject.toml": "entrypoint"}, "", ["pyproject.toml is not valid"]),
    ],
)
def test_what_fits_nothing_is_explained_and_leaves_no_trace(instance, code, entry, expected):
    answer = instance.specialize(code, entry)
    assert answer.status == 500
    assert [part for part in expected if part not in answer.text] == [], answer.text
    instance.load("import os\ndef main(): return os.getcwd()")
    assert instance.request().text == str(instance.folder)


def test_a_shared_runtime_refuses_applications_and_commands(parents):
    with Child(parents["python"], FISSILE_SHARED="1") as instance:
        for members in ({}, {"entry": "app.app"}, {"entry": "app:app"}, {"command": ["true"]}):
            answer = instance.specialize({"app.py": APP}, uid="a", **members)
            assert "needs a process of its own" in answer.text


FLASK_WITNESS = """
    from flask import Flask, request
    app = Flask(__name__)
    app.route("/items/", endpoint="items")(lambda: "")

    @app.post("/up/<path>")
    def witness(path):
        upload = request.files["file"]
        sent = [request.headers["X-Word"], request.cookies["c"]]
        sent = [word.encode("latin-1").decode() for word in sent]
        words = [path, request.args["q"], *sent, upload.filename]
        return [words, list(upload.read()), request.script_root, request.remote_addr]
"""
FASTAPI_WITNESS = """
    from fastapi import FastAPI, Request, UploadFile
    app = FastAPI()
    app.get("/items/")(lambda: "")

    @app.post("/up/{path}")
    def witness(path: str, q: str, file: UploadFile, request: Request):
        sent = (request.headers["X-Word"], request.cookies["c"])
        words = [path, q, *(word.encode("latin-1").decode() for word in sent), file.filename]
        return [words, list(file.file.read()), request.scope["root_path"], request.client.host]
"""


@pytest.mark.parametrize(
    ("script", "code"), [(FLASK, FLASK_WITNESS), (FASTAPI, FASTAPI_WITNESS)], ids=["wsgi", "asgi"]
)
def test_an_application_gets_what_the_client_sent(script, code):
    part = '--b\r\nContent-Disposition: form-data; name="file"; filename="é 日"\r\n\r\n'.encode()
    body = part + bytes(range(256)) + b"\r\n--b--\r\n"
    word = "é 日".encode().decode("latin-1")
    headers = {**ROUTED, "Content-Type": "multipart/form-data; boundary=b"}
    headers |= {"X-Word": word, "Cookie": f'c="{word}"'}
    with LinkedInstance(script) as instance:
        instance.load({"app.py": code})
        for ask in (instance.request, instance.over_http):
            answer = ask("/up/%C3%A9%20%E6%97%A5?q=%C3%A9+%E6%97%A5", "POST", body, headers)
            assert answer.json == [["é 日"] * 5, list(range(256)), "/café", "192.0.2.7"]
        moved = instance.over_http("/items", headers=ROUTED)
        assert moved.headers["Location"] == "https://shop.example/caf%C3%A9/items/"


def test_a_function_knows_its_scheme_and_prefix_and_keeps_its_path(parents):
    with Child(parents["python"]) as flask, Child(parents["fastapi"]) as fastapi:
        flask.load("""
            from flask import current_app, request
            current_app.route("/items/")(lambda: "")
            def main(): return [request.url, request.path]
        """)
        assert flask.request("/a", headers=ROUTED).json == ["https://shop.example/café/a", "/a"]
        moved = flask.request("/items", headers=ROUTED)
        assert moved.headers["Location"] == "https://shop.example/caf%C3%A9/items/"
        fastapi.load("def main(request): return [str(request.base_url), request.url.path]")
        base, path = fastapi.request("/a", headers=ROUTED).json
        assert (base.replace("%C3%A9", "é"), path) == ("https://shop.example/café/", "/a")


def test_an_applications_own_root_path_wins(parents):
    with Child(parents["fastapi"]) as instance:
        instance.load(
            "import fastapi\napp = fastapi.FastAPI(root_path='/v')\napp.get('/a')(lambda: 1)"
        )
        assert instance.request("/a", headers=ROUTED).json == 1


def test_a_chunked_body_gets_a_length_for_wsgi(instance):
    instance.load("""
        def app(environ, start_response):
            start_response("200 OK", [])
            return [environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))]
    """)
    assert instance.request("/", "POST", iter([b"a" * 2**20] * 2)).body == b"a" * 2**21


LIVING = """
    import asyncio, contextlib, logging, os, sqlite3, threading
    from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect

    logging.basicConfig(format="own %(message)s")
    database = sqlite3.connect(":memory:")
    everyone = threading.Barrier(8)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        yield {"word": os.environ["WORD"], "loop": asyncio.get_running_loop()}
        logging.warning("shutdown")

    app = FastAPI(lifespan=lifespan)
    app.get("/crowd")(lambda: everyone.wait(60))
    app.get("/fail")(lambda: 1 / 0)

    @app.get("/")
    async def index(request: Request):
        database.execute("select 1")
        return [request.state.word, request.state.loop is asyncio.get_running_loop()]

    @app.websocket("/ws")
    async def echo(socket: WebSocket, then: str = ""):
        if then == "refuse":
            return await socket.close()
        if then == "deny":
            return await socket.send_denial_response(Response("no", 401))
        await socket.accept(*socket.scope["subprotocols"][-1:])
        await socket.send_text(f"{socket.state.word} {socket.url}")
        assert then != "fail"
        try:
            while True:
                await socket.send_bytes(await socket.receive_bytes())
        except WebSocketDisconnect as end:
            print("left with", end.code, end.reason)
"""


def test_the_lifespan_surrounds_the_requests(either):
    failed = either.specialize({"main.py": LIVING})
    assert failed.status == 500
    assert "failed to start" in failed.text and "KeyError: 'WORD'" in failed.text
    either.load({"main.py": LIVING}, env={"WORD": "kept"})
    assert either.request().json == ["kept", True]
    assert either.request("/fail").status == 500
    wait_until(lambda: "ZeroDivisionError" in either.log)
    either.terminate()
    assert either.exit_code() == 0
    assert either.log.endswith("own shutdown\n")


def test_plain_routes_run_side_by_side_on_a_link():
    with LinkedInstance(FASTAPI) as instance:
        instance.load(LIVING, env={"WORD": ""}, slotsDefault=True)
        link = instance.link(*(call(number, "/crowd") for number in range(8)))
        assert sorted(json.loads(link.answer(number).body) for number in range(8)) == [*range(8)]


def test_a_plain_function_gets_a_thread_where_calls_overlap(parents):
    code = "import threading\nall = threading.Barrier(8)\ndef main(request): return all.wait(60)"
    with Child(parents["fastapi"]) as instance, ThreadPoolExecutor(8) as pool:
        instance.load(code, slots=8)
        assert sorted(pool.map(lambda _: instance.request().json, range(8))) == [*range(8)]


def test_websockets(parents):
    with Child(parents["fastapi"]) as instance:
        instance.load(LIVING, env={"WORD": "hi"}, key=KEY)

        def open_socket(query="", **options):
            headers = {"X-Fissile-Key": KEY, "X-Forwarded-Prefix": "/shop"}
            url = f"ws://localhost/ws{query}"
            return connect(url, sock=instance.connect(), additional_headers=headers, **options)

        def close_code(socket):
            with pytest.raises(ConnectionClosed) as closed:
                [socket.recv(PATIENCE_SECONDS) for _ in range(2)]
            return closed.value.rcvd.code

        with open_socket(subprotocols=["a", "b"]) as socket:
            assert (socket.subprotocol, socket.recv()) == ("b", "hi ws://localhost/shop/ws")
            socket.send(bytes(range(256)) * 1024)
            assert socket.recv() == bytes(range(256)) * 1024
            socket.close(4000, "bye")
        wait_until(lambda: "left with 4000 bye" in instance.log)
        for then, status in [("refuse", 403), ("deny", 401)]:
            with pytest.raises(InvalidStatus) as refused, open_socket(f"?then={then}"):
                pass
            assert refused.value.response.status_code == status
        with open_socket("?then=fail") as socket:
            assert close_code(socket) == 1011
        with open_socket() as socket:
            instance.terminate()
            assert close_code(socket) == 1001
        assert instance.exit_code() == 0


SHORTENED = """
    import flask
    from flask import after_this_request, request, session, url_for
    from werkzeug.middleware.proxy_fix import ProxyFix

    class Own(flask.Flask):
        pass

    app = {kind}(__name__)
    app.wsgi_app = ProxyFix(app.wsgi_app)
    app.secret_key = "k"
    app.teardown_request(lambda _: print(request.endpoint, request.view_args))

    @app.route("/<word>/", methods=["GET", "POST"])
    def view(word):
        if word == "session":
            session.get("a")
        elif word == "after":
            after_this_request(lambda response: (response.set_cookie("a", "b"), response)[1])
        elif word == "inner":
            with app.test_request_context("/a/"):
                return app.full_dispatch_request().status
        elif word == "shortened":
            return [type(request._get_current_object()) is not flask.Request]
        facts = [request.url, request.remote_addr, request.args, request.form]
        return dict(z=facts, a=url_for("view", word=word, _external=True))
"""


def test_the_shortcuts_through_flask_change_no_answer(parents):
    def answers(instance):
        for headers in ({"Host": "a.example"}, ROUTED):
            for method in ("GET", "HEAD", "POST", "PUT"):
                for path in (
                    "a/?b=c+d",
                    "a?b",
                    "%C3%A9/?%C3%A9",
                    "session/",
                    "after/",
                    "inner/",
                    "",
                ):
                    answer = instance.request(f"/{path}", method, headers=headers)
                    del answer.headers["Date"]
                    yield answer.status, answer.headers.items(), answer.body

    with Child(parents["python"]) as short, Child(parents["python"]) as whole:
        short.load(SHORTENED.format(kind="flask.Flask"))
        whole.load(SHORTENED.format(kind="Own"))
        assert list(answers(short)) == list(answers(whole))
        assert short.log == whole.log
        assert [each.request("/shortened/").json for each in (short, whole)] == [[True], [False]]


def test_nor_do_those_through_fastapi(parents):
    code = """
        import datetime, fastapi
        app, kept = fastapi.FastAPI(), {"a": [1.5, None, "é"]}

        class Changing(fastapi.responses.JSONResponse):
            def render(self, content):
                content["a"].append(True)
                return super().render(content)

        app.get("/plain", response_class=Changing)(lambda: kept)
        app.get("/rich")(lambda: {"on": datetime.date(2020, 1, 2), "_sa": 1})
        app.get("/nan")(lambda: [float("nan")])
        app.get("/object")(lambda: fastapi.responses.JSONResponse(object()))
    """
    with Child(parents["fastapi"]) as short, Child(parents["python"]) as whole:
        for instance in (short, whole):
            instance.load(code)
            answers = [instance.request(f"/{path}") for path in ("plain", "plain", "rich")]
            plain = '{"a":[1.5,null,"é",true]}'
            assert [answer.text for answer in answers] == [plain, plain, '{"on":"2020-01-02"}']
            assert [instance.request(path).status for path in ("/nan", "/object")] == [500, 500]
            wait_until(lambda own=instance: "object is not JSON serializable" in own.log)
