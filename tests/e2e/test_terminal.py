"""What the CLI writes to a terminal, to a pipe, and to a pipe that nobody reads."""

import os
import random
import re
import subprocess

import pytest

from tests.e2e.commandline import on_a_terminal
from tests.e2e.install import EXAMPLES, INLINE_LIMIT
from tests.harness.clients import binary

pytestmark = pytest.mark.one_machine("the CLI does this, whatever it talks to")

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
STATUSES = {"--help": 0, "check": 0, "fn list": 0, "fn get --name absent": 1, "fn lsit": 1}


@pytest.fixture(scope="module")
def server(server):
    server.deploy("hello", code=EXAMPLES / "python/hello.py")
    return server


@pytest.fixture
def upload(server):
    return ["archive", "upload", "--name", server.write("a", random.randbytes(16 * INLINE_LIMIT))]


def test_a_terminal_gets_colour(server):
    assert COLOUR.search(on_a_terminal(server, "--help"))


@pytest.mark.parametrize(("line", "status"), STATUSES.items())
@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}], ids=["NO_COLOR", "dumb"])
def test_a_terminal_that_wants_no_colour_gets_none(server, line, status, env):
    assert "\x1b" not in on_a_terminal(server, *line.split(), status=status, **env)


@pytest.mark.parametrize(("line", "status"), STATUSES.items())
def test_a_pipe_gets_no_colour(server, line, status):
    done = server.run(*line.split(), TERM="xterm")
    assert done.returncode == status
    assert "\x1b" not in done.stdout + done.stderr


def test_progress_has_no_colour_under_no_color(server, upload):
    shown = on_a_terminal(server, *upload, NO_COLOR="1")
    assert "uploaded" in shown
    assert not COLOUR.search(shown)


def test_verbosity_0_hides_progress_and_keeps_the_result(server, upload):
    shown = on_a_terminal(server, *upload, "-v", "0")
    assert re.fullmatch(r"File successfully uploaded with ID: \w+\r\n", shown)


def test_verbosity_2_names_the_server_but_not_its_token_and_leaves_the_output_alone(server):
    done = server.run("fn", "list", "-v", "2")
    assert done.stdout == server.cli("fn", "list")
    assert server.addresses["control"] in done.stderr
    assert server.token not in done.stderr


def run_into(server, line, **streams):
    command = [binary(), *line.split()]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(command, env=server.client_env, text=True, timeout=60, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "--version",
        "fn create --help",
        "completion bash",
        "completion zsh",
        "version",
        "check",
        "top",
        "fn list",
        "fn list -o yaml",
        "fn get --name hello",
        "fn describe --name hello",
        "env create --name x --image python --dry",
        "timer showschedule --cron @daily --round 1000",
    ],
)
def test_a_closed_pipe_ends_a_command_quietly(server, closed_pipe, line):
    done = run_into(server, line, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("line", "status"), [("fn test --name hello", 0), ("fn lsit", 1)])
def test_closed_standard_error_leaves_the_status_as_it_is(server, closed_pipe, line, status):
    assert run_into(server, line, stderr=closed_pipe).returncode == status


@pytest.mark.parametrize("line", ["fn list", "completion bash"])
def test_output_that_cannot_be_written_is_an_error(server, line):
    with open("/dev/full", "w") as full:
        done = run_into(server, line, stdout=full)
    assert done.returncode == 1
    assert re.fullmatch(r"Error: .*No space left.*\n", done.stderr)
