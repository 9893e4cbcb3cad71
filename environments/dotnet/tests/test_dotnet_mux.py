"""The key, on a Unix socket."""

import json
import socket
import subprocess

from mux_client import load, request


def test_only_the_key_reaches_the_function(dotnet, installed, functions, tmp_path):
    address = str(tmp_path / "socket")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        process = subprocess.Popen(
            [dotnet, installed / "runtime/out/Fissile.Runtime.dll"],
            env={"FISSILE_LISTEN_FD": str(listener.fileno())},
            pass_fds=[listener.fileno()],
        )
    try:
        members = {"filepath": str(functions), "functionName": "Conformance"}
        assert load(address, "sesame", 1, "", **members) == "key"
        assert request(address, "GET", "/?do=echo")[0] == 403
        assert request(address, "GET", "/healthz")[2] == b"OK\n"
        seen = request(address, "GET", "/?do=echo", headers={"X-Fissile-Key": "sesame"})[2]
        assert "x-fissile-key" not in json.loads(seen)["headers"]
    finally:
        process.kill()
        process.wait()
