"""The function that most tests deploy. It tells what it sees, and misbehaves on request.

The same file is a Python function and, run as a program, a container function. Its query:

    gate=FOLDER   signs in there, and waits until the folder has a file `open`
    sleep=SECONDS works for that long
    ledger=FILE   appends `entry` to the file
    say=TEXT      prints the text
    exit=STATUS   ends the process
    child=1       starts a process, and gives its id
    inspect=1     gives the variables, secrets and config maps
"""

import json
import os
import subprocess
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

VERSION = "v1"

calls = set()
lock = threading.Lock()


def files(variable):
    root = Path(os.environ[variable])
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def act(query, call):
    if "gate" in query:
        gate = Path(query["gate"])
        (gate / f"{os.getpid()}.{call}").touch()
        while not (gate / "open").exists():
            time.sleep(0.01)
    if "sleep" in query:
        time.sleep(float(query["sleep"]))
    if "ledger" in query:
        with open(query["ledger"], "a") as ledger:
            ledger.write(query["entry"] + "\n")
    if "say" in query:
        print(query["say"], flush=True)
    if "exit" in query:
        os._exit(int(query["exit"]))


def answer(query, peer_port):
    call = uuid.uuid4().hex
    with lock:
        calls.add(call)
        facts = {"version": VERSION, "pid": os.getpid(), "calls": len(calls), "peer": peer_port}
    try:
        act(query, call)
    finally:
        with lock:
            calls.remove(call)
    if "child" in query:
        facts["child"] = subprocess.Popen(["sleep", "120"]).pid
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

    Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()


if __name__ == "__main__":
    serve()
