"""Making a function print, and reading its log."""

import contextlib
import http.client
import json
from urllib.parse import urlencode, urlsplit

from tests.e2e.traffic import call
from tests.harness.clients import wait_until

DROPPED = "fissile_function_log_dropped_lines_total"
# Prints the lines that a request asks for, or else its body.
PRINTER = """\
import itertools, sys, threading
from flask import request

def count(numbers):
    for number in numbers:
        sys.stdout.write(f"{number:099}\\n")
    sys.stdout.flush()

def main():
    if "flood" in request.args:
        threading.Thread(target=count, args=[itertools.count()], daemon=True).start()
    count(range(int(request.args.get("lines", 0))))
    sys.stdout.buffer.write(request.get_data())
    sys.stdout.flush()
    return "printed"
"""


def log(server, name, *flags):
    return server.cli("fn", "log", "--name", name, *flags).splitlines()


def entries(server, name, **query):
    return server.read(f"functions/{name}/logs?{urlencode(query)}")


def await_line(server, name, text):
    found = wait_until(lambda: entries(server, name, filter=text), f"'{text}' in the log")
    return found[-1]


def say(server, name, *lines):
    """Gives the last as the log has it."""
    call(server, name, say="\n".join(lines))
    return await_line(server, name, lines[-1])


def deploy_printer(server, name):
    server.deploy(name, "--concurrency", "1", code=server.write("printer.py", PRINTER))


@contextlib.contextmanager
def following(server, name, **query):
    """The lines of the API's stream, as they come."""
    control = http.client.HTTPConnection(urlsplit(server.addresses["control"]).netloc, timeout=60)
    with contextlib.closing(control):
        path = server.scoped(f"/v2/functions/{name}/logs/follow?{urlencode(query)}")
        control.request("GET", path, headers={"Authorization": f"Bearer {server.token}"})
        response = control.getresponse()
        assert response.status == 200
        yield (json.loads(line) for line in response if line.strip())
