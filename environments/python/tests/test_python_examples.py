"""The examples do what the manual says."""

import socket
import subprocess
import sys
import urllib.request

import pytest
from python_instance import EXAMPLES, FASTAPI, Instance, wait_until
from websockets.sync.client import connect

from tests.harness.ports import accepts, free_ports


def test_hello():
    with Instance() as instance:
        instance.load(EXAMPLES / "python" / "hello.py")
        assert instance.request().text == "Hello, world!\n"
        assert instance.log == ""


def test_greeter():
    with Instance() as instance:
        instance.load(EXAMPLES / "python" / "greeter")
        assert instance.request("/?name=Ada&language=fr").json == {"greeting": "Bonjour, Ada!"}
        assert "<h1>Hello, world!</h1>" in instance.request(headers={"Accept": "text/html"}).text
        assert instance.request("/?language=xx").status == 400


def test_flask_notes():
    with Instance() as instance:
        instance.load(EXAMPLES / "python" / "flask_notes")
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        moved = instance.request("/notes", "POST", "note=tea", form)
        assert "Noted: tea" in instance.request(moved.headers["Location"]).text


def test_fastapi_chat():
    with Instance(FASTAPI) as instance:
        instance.load(EXAMPLES / "python" / "fastapi_chat.py")
        with connect("ws://localhost/chat", sock=instance.connect()) as chat:
            chat.send("hi")
            assert chat.recv() == "You said: hi"
        assert instance.request().json == ["hi"]


def test_fastapi_orders():
    with Instance(FASTAPI) as instance:
        instance.load(EXAMPLES / "python" / "fastapi_orders.py")
        assert instance.request("/", "POST", '{"item": "tea"}').json == {"item": "tea", "count": 1}
        assert instance.request("/", "POST", '{"count": 0}').status == 422


@pytest.mark.parametrize("pod", [{}, {"KUBERNETES_SERVICE_HOST": "::1"}])
def test_container_server_leaves_loopback_only_in_a_pod(pod):
    (port,) = free_ports(1)
    command = [sys.executable, EXAMPLES / "container" / "server.py"]
    with subprocess.Popen(command, env={"PORT": str(port), **pod}) as server:
        try:
            wait_until(lambda: accepts(port))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{port}/") as response:
                assert response.read() == b"Hello, world!\n"
            for family, host in [(socket.AF_INET, "127.0.0.2"), (socket.AF_INET6, "::1")]:
                with socket.socket(family) as client:
                    assert (client.connect_ex((host, port)) == 0) == bool(pod)
        finally:
            server.kill()
