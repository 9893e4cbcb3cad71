"""The quick start, and the examples that need no build, deployed as the manual says.

The others run in test_languages.py, test_binary.py and test_own_environment.py.
"""

import json
import os
import subprocess

import pytest
from websockets.sync.client import connect as open_websocket

from tests.e2e.install import EXAMPLES
from tests.harness.clients import binary

HELLO = b"Hello, world!\n"
LANGUAGES = {"python": "hello.py", "nodejs": "hello.js"}
ENTRY_POINTS = {"python": "main.main", "nodejs": "index"}


def body_of(server, path, **options):
    status, _, body = server.get(path, **options)
    assert status == 200, body
    return body


@pytest.mark.one_machine("the CLI finds `serve` through its data folder")
def test_the_quick_start_needs_no_url_and_no_token(start):
    server = start(python=False)
    env = {k: v for k, v in os.environ.items() if k not in ("FISSILE_URL", "FISSILE_TOKEN")}
    env["FISSILE_DATA_DIR"] = str(server.data)
    for command in (
        "env create --name python --image ghcr.io/fission/python-env",
        "fn create --name hello --env python --code hello.py",
        "route create --name hello --url /hello --function hello",
    ):
        subprocess.run([binary(), *command.split()], cwd=EXAMPLES / "python", env=env, check=True)
    assert body_of(server, "/hello") == HELLO
    assert server.get("/router-healthz")[0] == 200
    assert server.get("/nowhere")[0] == 404
    assert server.metric("fission_function_calls_total", function_name="hello", code="200") == 1
    assert server.metric("fission_function_overhead_seconds_count", function_name="hello") == 1


@pytest.mark.parametrize("version", ["1", "2", "3"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_one_file_runs_at_every_environment_version(server, name, language, version):
    server.add_environment(name, "--version", version, "--poolsize", "1", image=language)
    server.deploy(name, env=name, code=EXAMPLES / language / LANGUAGES[language])
    assert body_of(server, f"/{name}") == HELLO


@pytest.mark.parametrize("form", ["zip", "folder", "glob"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_greeter_runs_however_its_files_are_given(server, name, language, form):
    folder = EXAMPLES / language / "greeter"
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    given = {"zip": server.zip(files), "folder": folder, "glob": folder / "*"}[form]
    server.add_environment(name, "--poolsize", "0", image=language)
    code = ["--deploy", given, "--entrypoint", ENTRY_POINTS[language]]
    server.cli("fn", "create", "--name", name, "--env", name, *code, "--url", f"/{name}")
    server.await_route(f"/{name}")
    answer = body_of(server, f"/{name}?name=Zo%C3%AB&language=fr")
    assert json.loads(answer) == {"greeting": "Bonjour, Zoë!"}
    assert server.get(f"/{name}?language=xx")[0] == 400
    if language == "python":
        page = body_of(server, f"/{name}", headers={"Accept": "text/html"})
        assert b"<h1>Hello, world!</h1>" in page


def test_an_entry_point_may_lie_deep_in_a_zip(server, name):
    code = server.zip({"shop/cart.py": "def total():\n    return '42'\n"})
    server.deploy(name, "--entrypoint", "shop.cart.total", code=code)
    assert body_of(server, f"/{name}") == b"42"


@pytest.mark.one_machine("the command is a file of this machine")
def test_the_container_example_runs_from_a_relative_path(server, name, monkeypatch):
    monkeypatch.chdir(EXAMPLES / "container")
    server.cli("fn", "run-container", "--name", name, "--command", "./server.py", "--minscale", "1")
    server.route(name)
    assert body_of(server, f"/{name}") == HELLO


@pytest.mark.one_machine("a cluster runs the image itself")
@pytest.mark.parametrize(
    ("image", "language"),
    [
        ("fission/python-env:1.34.1", "python"),
        ("registry.example:5000/team/python-env-3.11", "python"),
        ("ghcr.io/fission/node-env-22:latest", "nodejs"),
    ],
)
def test_an_image_name_selects_a_built_in_runtime(server, name, image, language):
    server.add_environment(name, "--poolsize", "0", image=image)
    server.deploy(name, env=name, code=EXAMPLES / language / LANGUAGES[language])
    assert body_of(server, f"/{name}") == HELLO


def test_flask_sees_the_request_and_fissions_headers(server, name):
    code = server.write(
        "echo.py",
        "from flask import current_app, request\n"
        "current_app.config['SHOP'] = 'corner'\n"
        "def main():\n"
        "    return [current_app.config['SHOP'], request.get_json(),\n"
        "            request.headers['X-Fission-Params-Item'],\n"
        "            request.headers['X-Fission-Function-Name']]\n",
    )
    route = ["--url", f"/{name}/{{item}}", "--method", "PUT"]
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", code, *route)
    server.await_route(f"/{name}/tea")
    request = {"method": "PUT", "body": b"[1]", "headers": {"Content-Type": "application/json"}}
    assert json.loads(body_of(server, f"/{name}/tea", **request)) == ["corner", [1], "tea", name]


def test_the_fastapi_example_checks_an_order(server, name):
    server.add_environment(name, "--poolsize", "0", image="python-fastapi")
    server.deploy(name, env=name, code=EXAMPLES / "python/fastapi_orders.py")
    answer = body_of(server, f"/{name}", method="POST", body=b'{"item": "tea"}')
    assert json.loads(answer) == {"item": "tea", "count": 1}
    assert server.get(f"/{name}", method="POST", body=b'{"count": 0}')[0] == 422


def test_the_chat_example_passes_a_message_on(server, name):
    server.add_environment(name, "--poolsize", "0", image="nodejs")
    server.deploy(name, "--rpp", "10", env=name, code=EXAMPLES / "nodejs/chat.js")
    url = f"{server.url.replace('http://', 'ws://')}/{name}"
    with open_websocket(url, proxy=None) as one, open_websocket(url, proxy=None) as other:
        other.send("hello")
        assert (one.recv(30), other.recv(30)) == ("hello", "hello")
