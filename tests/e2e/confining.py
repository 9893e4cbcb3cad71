"""What this machine can confine with, found without Fissile, and functions that run commands."""

import ctypes
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e import refusing
from tests.harness.clients import wait_until

MEANS = ["namespaces", "landlock"]
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
PYTHON_SHELL = """
import json, subprocess
def run(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return json.dumps([done.returncode, done.stdout])
def main():
    from flask import request
    return run(request.get_data().decode())
if __name__ == "__main__":
    import http.server, os
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            answer = run(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer.encode())
    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
NODE_SHELL = """
const { spawnSync } = require("node:child_process");
module.exports = ({ request }) => {
  const done = spawnSync(request.body, { shell: true, encoding: "utf8" });
  return { status: 200, body: [done.status, done.stdout] };
};
"""


@functools.cache
def has_namespaces():
    command = [*OWN_MOUNTS, "--pid", "--fork", "--mount-proc", "true"]
    return subprocess.run(command, capture_output=True).returncode == 0


def landlock_version():
    return max(0, ctypes.CDLL(None).syscall(refusing.LANDLOCK_CREATE_RULESET, None, 0, 1))


def has_memory_cgroups():
    """Under cgroup v2, `serve` needs a group to itself, and here it shares that of the tests."""
    own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
    return bool(own) and os.access(f"/sys/fs/cgroup/memory{own[1]}", os.W_OK)


def without(*means):
    """A prefix for a command."""
    return [sys.executable, "-IS", refusing.__file__, ",".join(means)]


def confined_by(means):
    """The prefix with which `serve` must choose this means. Skips a test that cannot have it."""
    if not (has_namespaces() if means == "namespaces" else landlock_version()):
        pytest.skip(f"this machine has no {means}")
    return [] if means == "namespaces" else without("namespaces")


def shell(server, name, kind="python", *flags):
    """Deploys a function that runs commands, and gives the way to run one."""
    if kind == "nodejs":
        server.add_environment(name, "--poolsize", "0", image="nodejs")
        server.deploy(name, *flags, env=name, code=server.write("shell.js", NODE_SHELL))
    else:
        code = server.write("shell.py", PYTHON_SHELL)
        server.deploy(name, *flags, kind="poolmgr" if kind == "python" else kind, code=code)
    return functools.partial(output_of, server, name)


def post(server, name, command):
    headers = {"Content-Type": "text/plain"}
    return server.get(f"/{name}", method="POST", body=command.encode(), headers=headers)


def output_of(server, name, command):
    """None if the command fails."""
    status, _, body = post(server, name, command)
    assert status == 200, body
    code, output = json.loads(body)
    return output.strip() if code == 0 else None


def await_fault(server, name, cause):
    wait_until(lambda: cause in server.status(name).get("lastFault", ""), f"the fault '{cause}'")
