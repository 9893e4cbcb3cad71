"""The init in front of Node.js. tests/e2e/test_runtime_cases.py shows that it collects orphans."""

import contextlib
import json
import os
import signal
import socket
import subprocess

import pytest

from tests.harness.ports import accepts
from tests.images.engine import ROOT

INIT = ROOT / "environments/nodejs/runtime/init"
COUNT_SIGTERMS = """let count = 0;
    process.on("SIGTERM", () => ++count === 1 && setTimeout(() => process.exit(10 + count), 200));
    setInterval(() => {}, 1000);
    console.log();"""


@contextlib.contextmanager
def started(program, listener=None, **variables):
    descriptors = [listener.fileno()] if listener else []
    # A shell can name only the descriptors below 10, and the platform's is 3.
    move = f"exec 3<&{descriptors[0]} {descriptors[0]}<&-;" if listener else ""
    with subprocess.Popen(
        ["bash", "-c", f'{move} exec /bin/sh "$@"', "-", INIT, "node", "-e", program],
        env={"PATH": os.environ["PATH"], **variables}
        | ({"FISSILE_LISTEN_FD": "3"} if listener else {}),
        pass_fds=descriptors,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("program", "status"),
    [("", 0), ("process.exit(7)", 7), ("process.kill(process.pid, 'SIGKILL')", 137)],
)
def test_it_exits_as_the_runtime_did(program, status):
    with started(program) as init:
        assert init.wait(60) == status


def test_in_a_pod_it_passes_sigterm_on():
    with started(COUNT_SIGTERMS) as init:
        init.stdout.readline()
        init.terminate()
        assert init.wait(60) == 11


def test_on_one_machine_the_socket_is_the_runtimes_alone_and_sigterm_comes_once():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    with started(f"fs.closeSync(3); {COUNT_SIGTERMS}", listener) as init:
        listener.close()
        init.stdout.readline()
        assert not accepts(port)
        os.killpg(init.pid, signal.SIGTERM)
        assert init.wait(60) == 11


def test_variables_that_a_shell_cannot_have_arrive_all_the_same():
    variables = {"log.level": "a *\nb\n", "1st": "", "-x": "é=", "USUAL": "a\nb.c=d"}
    with started("console.log(JSON.stringify(process.env))", **variables) as init:
        found = json.load(init.stdout)
    assert found.items() >= variables.items() and "b.c" not in found
