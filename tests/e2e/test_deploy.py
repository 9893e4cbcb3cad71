"""`fissile deploy` takes a project's folder to a URL, by way of the ordinary resources."""

import json
import shutil
import socket
import time

import pytest

from tests.e2e.building import folder_of
from tests.e2e.confining import without
from tests.e2e.install import assert_refused
from tests.harness.clients import ROOT, wait_until

CLI = pytest.mark.one_machine("the CLI makes the same calls to either kind of API")
FLASK = """\
import os
from flask import Flask, redirect, request

app = Flask(__name__)

@app.route("/", methods=["GET", "PUT"])
def home():
    return f"{request.method} {os.environ.get('WORD', 'one')}"

@app.get("/items/")
def items():
    return request.url

@app.get("/away")
def away():
    return redirect(request.args["to"])
"""
FASTAPI = """\
from fastapi import FastAPI, Request

app = FastAPI()

@app.get("/items/{id}")
def item(id: int, request: Request):
    return {"id": id, "docs": request.url_for("item", id=1).path}
"""
EXPRESS = """\
const app = require("express")();
app.get("/items/:id", (request, response) => response.json({ id: request.params.id }));
app.get("/events", (request, response) => response.write(`data: ${Date.now()}\\n\\n`));
module.exports = app;
"""
SERVER = """\
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = f"{self.path} {open('word').read()} {self.headers['X-Fissile-Key']}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

address = (os.environ.get("BIND", os.environ["HOST"]), int(os.environ["PORT"]))
http.server.ThreadingHTTPServer(address, Handler).serve_forever()
"""


def express(server):
    """With its libraries, since a test cluster reaches no registry."""
    folder = folder_of(server, {"app.js": EXPRESS})
    shutil.copytree(
        ROOT / "environments/nodejs/runtime/node_modules", folder / "node_modules", symlinks=True
    )
    return folder


def text(server, path, **options):
    server.soon(lambda: server.get(path, **options)[0] == 200, f"200 from {path}")
    return server.get(path, **options)[2].decode()


def test_a_folder_is_served_under_its_name_and_updated_by_the_same_command(server, name):
    folder = folder_of(server, {"app.py": FLASK}, name=f"{name.upper()}_Shop")
    url = server.cli("deploy", folder).splitlines()[-1]
    name += "-shop"
    assert url.endswith(f"/{name}/")
    assert server.on_cluster or url == f"{server.url}/{name}/"
    assert text(server, f"/{name}/", method="PUT") == "PUT one"
    assert server.read(f"triggers/http/{name}")["spec"]["functionref"]["name"] == name

    (folder / "app.py").write_text(FLASK.replace("one", "two"))
    assert server.cli("deploy", folder).splitlines()[-1] == url
    assert text(server, f"/{name}") == "GET two"

    (folder / "app.py").write_text(FLASK + "raise RuntimeError('no database')")
    assert_refused(server.run("deploy", folder), "no database", "last good revision")
    assert text(server, f"/{name}/") == "GET two"


def test_a_missing_environment_is_made_for_fastapi_and_for_express(server, name):
    server.cli("deploy", folder_of(server, {"main.py": FASTAPI}), "--name", f"{name}-a")
    assert json.loads(text(server, f"/{name}-a/items/7")) == {"id": 7, "docs": f"/{name}-a/items/1"}
    server.cli("deploy", express(server), "--name", f"{name}-b")
    assert json.loads(text(server, f"/{name}-b/items/7")) == {"id": "7"}
    used = [server.read(f"functions/{name}-{end}")["spec"]["environment"]["name"] for end in "ab"]
    assert used == ["fastapi", "nodejs"]


@CLI
@pytest.mark.parametrize(("flags", "instances"), [([], 1), (["--rpp", "1"], 3)])
def test_an_app_serves_streams_side_by_side_unless_told_otherwise(server, name, flags, instances):
    server.cli("deploy", express(server), "--name", name, *flags)
    streams = [socket.create_connection(("127.0.0.1", server.port()), 30) for _ in range(3)]
    for stream in streams:
        stream.sendall(f"GET /{name}/events HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        assert stream.recv(4096).startswith(b"HTTP/1.1 200")
    assert len(server.instances(name)) >= instances
    assert instances > 1 or len(server.instances(name)) == 1
    for stream in streams:
        stream.close()


@CLI
def test_redirects_and_links_stay_under_the_prefix(server, name):
    server.cli(
        "deploy", folder_of(server, {"app.py": FLASK}), "--name", name, "--prefix", f"{name}/a/"
    )
    base, host = f"/{name}/a", {"Host": "shop.test"}

    def location(path, **headers):
        status, found, _ = server.get(path, headers=host | headers)
        return status, found["Location"]

    assert location(f"{base}/items") == (308, f"http://shop.test{base}/items/")
    assert location(f"{base}/away?to=/login") == (302, f"{base}/login")
    assert location(f"{base}/away?to=http://other.test/a") == (302, "http://other.test/a")
    assert location("/a.css?v=1", Referer=f"http://shop.test{base}/items/?q") == (
        307,
        f"{base}/a.css?v=1",
    )
    assert location("/a.css", Referer=f"http://other.test{base}/") == (404, None)
    assert location("/a.css", Referer="http://shop.test/elsewhere") == (404, None)
    forged = host | {"X-Forwarded-Prefix": "/forged"}
    assert text(server, f"{base}/items/", headers=forged) == f"http://shop.test{base}/items/"


@CLI
def test_a_host_gets_the_root_and_a_later_run_keeps_the_route_and_its_guards(server, name):
    folder, host = folder_of(server, {"app.py": FLASK}), f"{name}.test"
    flags = ["--host", host, "--cors-origin", "https://a.test/", "--deny-source-range", "192.0.2.1"]
    (folder / "private").write_text("")
    server.cli("deploy", folder, "--name", name, "--exclude", "private")
    url = server.cli("deploy", folder, "--name", name, *flags).splitlines()[-1]
    assert url == f"http://{host}:{server.port()}/"
    before = server.read(f"triggers/http/{name}")
    assert_refused(server.run("deploy", folder, "--name", name, "--deny-source-range", ""), "empty")
    done = server.run("deploy", folder, "--name", name)
    assert (done.stdout.splitlines()[-1], "Left out: " in done.stderr) == (url, True)
    after = server.read(f"triggers/http/{name}")
    assert (after["spec"], after["metadata"]["annotations"]) == (
        before["spec"],
        before["metadata"]["annotations"],
    )
    asking = {"Host": host, "Origin": "https://a.test", "Access-Control-Request-Method": "PUT"}
    status, headers, _ = server.get("/", method="OPTIONS", headers=asking)
    assert (status, headers["Access-Control-Allow-Headers"]) == (204, "Authorization, Content-Type")


@CLI
def test_a_function_with_a_guarded_route_gets_no_second_route(server, name):
    folder = folder_of(server, {"app.py": FLASK})
    server.cli("fn", "create", "--name", name, "--env", "python", "--src", folder)
    closed = ["--deny-source-range", "0.0.0.0/0", "--prefix", f"/{name}-admin"]
    server.cli("route", "create", "--function", name, *closed)
    assert server.cli("deploy", folder, "--name", name).splitlines()[-1].endswith(f"/{name}-admin/")
    assert [server.get(f"/{name}{end}/")[0] for end in ("", "-admin")] == [404, 403]
    server.cli("route", "create", "--function", name, "--url", f"/{name}-open")
    assert_refused(server.run("deploy", folder, "--name", name, "--limit-rps", "1"), f"{name}-2")


@CLI
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_variables_and_secrets_come_from_a_file(server, name, encoding):
    file = server.write(".env", "# A note\r\nWORD=pa$$ wörd\r\n".encode(encoding))
    folder = folder_of(server, {"app.py": FLASK})
    server.cli("deploy", folder, "--name", name, "--env-file", file)
    assert text(server, f"/{name}/") == "GET pa$$ wörd"
    server.cli("secret", "create", "--name", name, "--from-env-file", file)
    server.cli("deploy", folder, "--name", name, "-e", "WORD-", "--env-from-secret", name)
    assert text(server, f"/{name}/") == "GET pa$$ wörd"


@CLI
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"notes.txt": ""}, ["notes.txt", "package.json", "Procfile"]),
        ({"go.mod": "", "Cargo.toml": ""}, ["go.mod and Cargo.toml", "--env go"]),
        ({"tools.py": "SIZE = 1"}, ["tools.py"]),
        ({"a.py": "", "Procfile": "web: exit 3"}, ["status 3"]),
    ],
    ids=["no app", "two languages", "no entry point", "a server that ends"],
)
def test_what_fits_nothing_fails_and_leaves_nothing(server, name, files, words):
    assert_refused(server.run("deploy", folder_of(server, files), "--name", name), *words)
    assert name not in "".join(server.cli(kind, "list") for kind in ("fn", "pkg", "route"))


def test_a_procfile_starts_a_server_in_the_projects_folder(server, name):
    files = {
        "serve.py": SERVER,
        "word": "tea",
        "Procfile": "release: false\r\nweb: python3 serve.py\r\n",
    }
    done = server.run("deploy", folder_of(server, files), "--name", name, "-e", "PORT=3000")
    assert done.returncode == 0, done.stderr
    assert "every address" not in done.stdout + done.stderr
    assert text(server, f"/{name}/a?b") == "/a?b tea None"


def test_a_server_is_reached_by_routers_and_not_from_the_network(server, name):
    asking = "import socket\n" + SERVER.replace(
        "open('word').read()",
        "self.server.socket.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)",
    )
    folder = folder_of(server, {"serve.py": asking, "Procfile": "web: python3 serve.py"})
    bind = "127.0.0.1" if server.on_cluster else "0.0.0.0"
    done = server.run("deploy", folder, "--name", name, "-e", f"BIND={bind}")
    assert done.returncode == (1 if server.on_cluster else 0)
    assert ("$HOST:$PORT" in done.stdout + done.stderr) == server.on_cluster
    assert server.on_cluster or text(server, f"/{name}/") == r"/ b'lo\x00' None"


@pytest.mark.one_machine("a pod has a network of its own")
def test_a_server_that_cannot_be_kept_from_the_network_does_not_serve(start):
    server = start(prefix=without("sockets"))
    folder = folder_of(
        server, {"serve.py": SERVER, "word": "tea", "Procfile": "web: python3 serve.py"}
    )
    done = server.run("deploy", folder, "--name", "open", "-e", "BIND=0.0.0.0")
    assert_refused(done, "every address", "$HOST:$PORT", "SYS_PTRACE")
    server.cli("deploy", folder, "--name", "closed")
    assert text(server, "/closed/") == "/ tea None"


@CLI
def test_a_server_in_no_language_of_ours_runs_as_a_binary_one(server, name):
    files = {"serve": f"#!/usr/bin/python3\n{SERVER}", "word": "tea", "Procfile": "web: serve"}
    (folder := folder_of(server, files)).joinpath("serve").chmod(0o755)
    server.cli("deploy", folder, "--name", name)
    assert server.read(f"functions/{name}")["spec"]["environment"]["name"] == "binary"
    assert text(server, f"/{name}/") == "/ tea None"
    (instance,) = server.instances(name)
    server.cli("fn", "delete", "--name", name)
    server.await_end(instance)


@CLI
@pytest.mark.parametrize("ballast", [0, 100], ids=["copied", "shared"])
def test_what_an_instance_changes_in_its_package_no_other_sees(server, name, ballast):
    code = """\
import os
def main():
    os.chdir(os.path.dirname(__file__))
    seen = open("word").read() + str(os.path.exists("gone"))
    open("word", "w").write("changed")
    os.remove("gone")
    return seen
"""
    files = {"main.py": code, "word": "first", "gone": "", **{f"b/{n}": "" for n in range(ballast)}}
    server.cli("deploy", folder_of(server, files), "--name", name, "--onceonly")
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        assert server.get(f"/{name}")[2] == b"firstTrue"


@CLI
def test_spec_writes_the_files_and_leaves_the_server_alone(start, monkeypatch):
    server = start(python=False)
    monkeypatch.chdir(folder := folder_of(server, {"app.py": FLASK}, name="shop"))
    for _ in range(2):
        server.cli("deploy", "--spec")
    written = {file.name for file in (folder / "specs").glob("*-*.yaml")}
    assert {"env-python.yaml", "function-shop.yaml", "route-shop.yaml"} < written
    assert server.read("functions") == server.read("environments") == []
    server.cli("spec", "apply", "--wait")
    assert text(server, "/shop/") == "GET one"


@CLI
def test_methods_come_in_lists_and_routes_are_named_after_their_function(server, name):
    server.cli(
        "fn",
        "create",
        "--name",
        name,
        "--code",
        server.probe(),
        "--env",
        "python",
        "--url",
        f"/{name}",
        "--method",
        "get,POST",
    )
    server.cli("route", "create", "--function", name, "--url", f"/{name}/all", "--method", "ANY")
    assert server.read(f"triggers/http/{name}")["spec"]["methods"] == ["GET", "POST"]
    assert server.read(f"triggers/http/{name}-2")["spec"]["relativeurl"] == f"/{name}/all"
    assert [server.get(f"/{name}{end}", method="PATCH")[0] for end in ("", "/all")] == [405, 200]


@CLI
@pytest.mark.slow
def test_a_stream_outlasts_a_minute_unless_that_limit_was_set(server, name):
    code = "import time\ndef main(): return (time.sleep(9) or 'a' for _ in range(7))"
    streams = []
    for end, flags in (("a", []), ("b", ["--fntimeout", "60"])):
        server.deploy(name + end, *flags, code=server.write("a.py", code))
        streams.append(socket.create_connection(("127.0.0.1", server.port()), 30))
        streams[-1].sendall(f"GET /{name}{end} HTTP/1.0\r\n\r\n".encode())
    bodies = []
    for stream in streams:
        with stream, stream.makefile("rb") as answer:
            wait_until(lambda answer=answer: answer.readline() == b"\r\n", "the end of the head")
            bodies.append(b"")
            try:
                while part := answer.read(1):
                    bodies[-1] += part
            except ConnectionResetError:
                pass
    assert bodies == [b"a" * 7, b"a" * 6]
