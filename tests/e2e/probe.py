"""The function that most tests deploy. It tells what it sees, and misbehaves on request.

The same file is a Python function and, run as a program, a container function. Its query:

    arrivals=NOTE names its instance in that note of the witness
    gate=NOTE     waits until that note exists
    sleep=SECONDS works for that long
    ledger=NOTE   appends `entry` to that note
    say=TEXT      prints the text
    exit=STATUS   ends the process
    child=1       starts a process, and gives its name
    inspect=1     gives the variables, secrets and config maps
"""

import glob
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

IN_POD = "KUBERNETES_SERVICE_HOST" in os.environ


def process_name(pid):
    """The same from inside its namespace as from outside, where it has another number."""
    process = Path(f"/proc/{pid}")
    started = (process / "stat").read_text().rpartition(")")[2].split()[19]
    number = (process / "status").read_text().partition("NSpid:")[2].partition("\n")[0].split()[-1]
    return f"{started}-{(process / 'ns/pid').stat().st_ino}-{number}"


# The listed process of a Python instance is its init. A container function has none.
LISTED = os.getppid() if "fissile_runtime" in sys.modules else "self"
INSTANCE = socket.gethostname() if IN_POD else process_name(LISTED)

calls = set()
lock = threading.Lock()


def witness(note, line=None):
    """Appends a line to a note, or else reads it. A note that does not exist is an error."""
    _, _, host, path = note.split("/", 3)
    connection = http.client.HTTPConnection(host)
    connection.request("POST" if line else "GET", f"/{path}", line and f"{line}\n".encode())
    status = connection.getresponse().status
    connection.close()
    if status != 200:
        raise LookupError(note)


VERSION = "v1"


def files(variable):
    """A Kubernetes volume is links into hidden folders, which `glob` follows and leaves out."""
    root = Path(os.environ[variable])
    names = glob.glob("**", root_dir=root, recursive=True)
    return {name: (root / name).read_text() for name in names if (root / name).is_file()}


def act(query):
    if "arrivals" in query:
        witness(query["arrivals"], INSTANCE)
    if "gate" in query:
        witness(f"{query['gate']}?wait")
    if "sleep" in query:
        time.sleep(float(query["sleep"]))
    if "ledger" in query:
        witness(query["ledger"], query["entry"])
    if "say" in query:
        print(query["say"], flush=True)
    if "exit" in query:
        os._exit(int(query["exit"]))


def answer(query, peer_port):
    call = uuid.uuid4().hex
    with lock:
        calls.add(call)
        facts = {"version": VERSION, "instance": INSTANCE, "calls": len(calls), "peer": peer_port}
    try:
        act(query)
    finally:
        with lock:
            calls.remove(call)
    if "child" in query:
        facts["child"] = process_name(subprocess.Popen(["sleep", "120"]).pid)
    if "inspect" in query:
        facts["variables"] = dict(os.environ)
        facts["secrets"] = files("FISSILE_SECRETS_DIR")
        facts["configs"] = files("FISSILE_CONFIGS_DIR")
    return facts


def main():
    from flask import request

    return answer(request.args, int(request.environ["REMOTE_PORT"]))


def other():
    return {**main(), "version": "other"}


def echo(ws, clients):
    while (message := ws.receive()) is not None:
        ws.send(f"{INSTANCE} {message}")


def serve():
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query = dict(parse_qsl(urlsplit(self.path).query))
            body = json.dumps(answer(query, self.client_address[1])).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    # As a container's first process it would ignore SIGTERM, and be waited for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    Server(("" if IN_POD else "127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()


if __name__ == "__main__":
    serve()
