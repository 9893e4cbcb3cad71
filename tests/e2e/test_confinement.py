"""What an instance on one machine can reach, asked of the instance itself."""

import json
import subprocess
import sys

import pytest

from harness.clients import wait_until
from tests.e2e.traffic import call, send

pytestmark = pytest.mark.one_machine("a pod is confined by its node")

KINDS = ["python", "nodejs", "container"]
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


def shell(server, name, kind, *flags):
    """Deploys a function that runs commands, and gives the way to run one."""
    if kind == "nodejs":
        server.add_environment(name, "--poolsize", "0", image="nodejs")
        server.deploy(name, *flags, env=name, code=server.write("shell.js", NODE_SHELL))
    else:
        code = server.write("shell.py", PYTHON_SHELL)
        server.deploy(name, *flags, kind="poolmgr" if kind == "python" else kind, code=code)

    def run(command):
        headers = {"Content-Type": "text/plain"}
        _, _, body = server.get(f"/{name}", method="POST", body=command.encode(), headers=headers)
        status, output = json.loads(body)
        return output.strip() if status == 0 else None

    return run


def require(server, complaint):
    if line := next((line for line in server.log().splitlines() if complaint in line), None):
        pytest.skip(line)


@pytest.mark.parametrize("kind", KINDS)
def test_an_instance_has_a_pods_paths_and_nothing_of_the_platform_or_of_others(server, name, kind):
    require(server, "functions are not confined")
    for secret in (name, f"{name}-other"):
        server.cli("secret", "create", "--name", secret, "--from-literal", f"key={secret}")
    server.deploy(f"{name}-other", "--secret", f"{name}-other", "-e", "MARK=theirs")
    run = shell(server, name, kind, "--secret", name, "-e", "MARK=ours")
    assert run("cat /secrets/default/*/key") == name
    assert run("test -d /userfunc -a -d /configs && touch $HOME/file && ls /instance") == "file"
    assert run(f"ls -A {server.data}; ls -A /.instances; true") == ""
    assert run(f"umount {server.data} || umount /secrets") is None
    assert run(f"unshare -rm sh -c 'umount -l {server.data}; cat {server.data}/token'") is None
    assert run(r"cat /proc/[0-9]*/environ | tr '\0' '\n' | grep -c MARK=theirs; true") == "0"
    assert run(f"kill -0 {server.pid}") is None
    assert run("test $(id -u) != 0 -a $(id -g) != 0 && id -un") is not None
    assert run("grep -c '^Cap\\(Prm\\|Eff\\|Amb\\):.0*$' /proc/1/status") == "3"


def test_an_instance_cannot_change_the_runtime_that_later_ones_will_run(server, name):
    require(server, "functions are not confined")
    script = "$(tr '\\0' '\\n' </proc/1/cmdline | sed -n 2p)"
    assert shell(server, name, "python")(f"test -r {script} -a ! -w {script}") == ""


@pytest.mark.parametrize("kind", KINDS)
def test_without_confinement_serve_says_so_once_and_variables_give_the_paths(start, kind):
    server = start("--no-confinement")
    server.cli("secret", "create", "--name", "db", "--from-literal", "key=hush")
    run = shell(server, "shell", kind, "--secret", "db")
    command = "test -d $USERFUNCVOL -a -d $FISSILE_CONFIGS_DIR && cat $FISSILE_SECRETS_DIR/*/db/key"
    assert run(command) == "hush"
    assert server.log().count("functions are not confined") == 1


@pytest.mark.parametrize("flags", [[], ["--no-confinement"]], ids=["confined", "unconfined"])
def test_all_that_a_forked_instance_started_ends_with_a_killed_server(start, flags):
    server = start(*flags)
    server.deploy("probe")
    facts = call(server, "probe", child=1)
    assert server.is_running(facts["child"])
    server.kill()
    server.await_end(facts["instance"], facts["child"])


def test_a_parent_that_is_killed_is_replaced(start):
    server = start()
    server.deploy("probe")
    before = call(server, "probe")["instance"]
    parent = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(server.process_of(before))])
    server.kill_instance(server.identify({"name": "parent", "pid": int(parent)}))
    server.await_end(before)
    assert call(server, "probe")["instance"] != before


@pytest.mark.parametrize("kind", ["poolmgr", "container"])
def test_an_instance_that_exceeds_its_memory_limit_is_killed_and_that_is_said(server, name, kind):
    require(server, "memory limits are not applied")
    greedy = "def act(query):\n    b'x' * (int(query['take']) << 20)"
    code = server.probe()
    code.write_text(code.read_text().replace("def answer(", f"{greedy}\n\ndef answer("))
    server.deploy(name, "--maxmemory", "64", kind=kind, code=code)
    assert send(server, name, "POST", take=8).status == 200
    assert send(server, name, "POST", take=128).status == 502
    cause = "exceeding its memory limit of 64 MiB"
    wait_until(lambda: cause in server.status(name).get("lastFault", ""), cause)
    assert send(server, name, "POST", take=8).status == 200


def test_a_function_reaches_another_by_the_routers_url(server, name):
    server.deploy(f"{name}-other")
    fetch = f"u.urlopen(os.environ['FISSILE_ROUTER_URL'] + '/{name}-other').status"
    command = f'{sys.executable} -c "import os, urllib.request as u; print({fetch})"'
    assert shell(server, name, "python")(command) == "200"
