"""The binary runtime: any script or executable, which gets a request as input and variables."""

import contextlib
import http.client
import random
import shutil
from pathlib import Path

import pytest

from tests.e2e.building import folder_of, publish, text_of
from tests.e2e.install import EXAMPLES, assert_refused
from tests.e2e.traffic import connect
from tests.harness.clients import wait_until

SCRIPT = '#!/bin/sh\nword="Grüße"\nif true; then\n  echo "$word"\nfi\n'
SHELL = '#!/bin/sh\neval "$HTTP_X_RUN"\n'
SPARC_HEADER = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\x2b\x00"
LARGE = 16 << 20


@pytest.fixture(scope="module")
def server(server):
    """It has the function `shell`, which runs what a header says."""
    server.add_environment("binary", "--poolsize", "1", image="binary")
    files = {"main.sh": SHELL, "sibling": "#!/bin/sh\necho beside", "data": "kept"}
    (folder := folder_of(server, files)).joinpath("sibling").chmod(0o755)
    publish(server, "shell", "--code", folder, "--rpp", "10", "-e", "HTTP_X_OWN=ours")
    return server


def run(server, command, body=None, path="/shell", **headers):
    method = "GET" if body is None else "POST"
    return server.get(path, method=method, body=body, headers={"X-Run": command, **headers})


@contextlib.contextmanager
def half_sent(server, command, first):
    """A call whose body has begun. Gives the response, and a socket for the body's other chunks."""
    connection = connect(server)
    connection.putrequest("POST", "/shell")
    connection.putheader("X-Run", command)
    connection.putheader("Transfer-Encoding", "chunked")
    connection.endheaders()
    with contextlib.closing(connection), connection.sock.dup() as socket:
        send_chunk(socket, first)
        with connection.getresponse() as response:
            yield response, socket


def send_chunk(socket, content):
    socket.sendall(b"%x\r\n%s\r\n" % (len(content), content))


def test_the_examples_run(server, name):
    publish(server, name, "--code", EXAMPLES / "binary/hello.sh")
    assert text_of(server, f"/{name}") == "Hello, world!\n"
    server.update(name, "--src", EXAMPLES / "binary/shout")
    request = {"method": "POST", "body": b"tea", "headers": {"X-Name": "Ada"}}
    assert text_of(server, f"/{name}", **request) == "Hello, Ada!\nTEA"


@pytest.mark.one_machine("the executable is linked to this machine's libraries")
def test_an_executable_needs_no_executable_bit_and_sees_both_spellings_of_a_header(server, name):
    program = server.write("env", Path(shutil.which("sh")).read_bytes())
    publish(server, name, "--env", "binary", "--code", program)
    request = {"body": rb"tr '\0' '\n' </proc/$$/environ", "headers": {"X-Tea-Kind": "green"}}
    lines = text_of(server, f"/{name}", method="POST", **request).splitlines()
    assert {"HTTP_X_TEA_KIND=green", "HTTP_X-TEA-KIND=green"} <= set(lines)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"), id="notepad"),
        *(
            pytest.param(content, id=name, marks=pytest.mark.one_machine("one form is enough"))
            for name, content in {
                "powershell": SCRIPT.replace("\n", "\r\n").encode("utf-16"),
                "no-first-line": SCRIPT.partition("\n")[2],
                "absent-shell": SCRIPT.replace("/bin/sh", "/opt/homebrew/bin/bash"),
            }.items()
        ),
    ],
)
def test_a_script_runs_however_it_was_saved(server, name, content):
    publish(server, name, "--code", server.write("greet.sh", content))
    assert text_of(server, f"/{name}") == "Grüße\n"


@pytest.mark.one_machine("the runtime is the same program in a pod")
@pytest.mark.parametrize(
    ("files", "flags", "fragments"),
    [
        ({"tool.exe": b"MZ\x90\x00"}, [], ["tool.exe", "Windows"]),
        ({"tool": b"\xcf\xfa\xed\xfe"}, [], ["macOS"]),
        ({"tool": SPARC_HEADER.ljust(64, b"\0")}, [], ["tool"]),
        ({"tool": "#!/usr/bin/cobol\n"}, [], ["/usr/bin/cobol"]),
        ({"a.sh": "true", "b.sh": "true"}, [], ["--entrypoint", "a.sh, b.sh"]),
        ({"a.sh": "true"}, ["--entrypoint", "b.sh"], ["b.sh", "a.sh"]),
        ({"a.sh": "true"}, ["--entrypoint", "../a.sh"], ["inside the package"]),
    ],
    ids=["windows", "macos", "other-cpu", "interpreter", "several", "absent", "outside"],
)
def test_what_cannot_run_is_refused_at_upload(server, name, files, flags, fragments):
    code = ["--env", "binary", "--deploy", server.zip(files), *flags]
    assert_refused(server.run("fn", "create", "--name", name, *code), *fragments)


def test_path_has_the_systems_programs_and_the_packages(server):
    assert run(server, "sibling; cat data | tr a-z A-Z")[2] == b"beside\nKEPT"


def test_the_request_is_in_variables(server):
    names = "REQUEST_METHOD QUERY_STRING CONTENT_LENGTH CONTENT_TYPE HTTP_X_FOO HTTP_X_OWN"
    command = "echo " + " ".join(f'"${name}"' for name in names.split()) + ' "${HTTP_PROXY-none}"'
    headers = {"Content-Type": "a/b", "X-Foo": "$(two  words)", "X-Own": "theirs", "Proxy": "x"}
    answer = run(server, command, b"abc", "/shell?a=1&b=%20", **headers)[2]
    assert answer == b"POST a=1&b=%20 3 a/b $(two  words) ours none\n"
    assert run(server, 'echo "${HTTP_X_FOO-gone}"')[2] == b"gone\n"


def test_output_comes_while_input_is_still_being_sent(server):
    with half_sent(server, "cat", b"first\n") as (response, socket):
        assert response.readline() == b"first\n"
        send_chunk(socket, b"second\n")
        assert response.readline() == b"second\n"
        send_chunk(socket, b"")
        assert response.read() == b""


def test_a_large_body_is_echoed_to_a_client_that_sends_it_all_first(server):
    body = random.randbytes(LARGE)
    status, headers, answer = run(server, "cat", body)
    assert (status, headers["Content-Type"]) == (200, "application/octet-stream")
    assert (len(answer), hash(answer)) == (LARGE, hash(body))


@pytest.mark.parametrize("command", ["echo done", "head -c 1 >/dev/null; echo done"])
def test_input_may_go_unread(server, command):
    for size in (1, 100_000, LARGE):
        assert run(server, command, bytes(size))[::2] == (200, b"done\n")


def test_a_program_does_not_take_a_broken_body_for_a_whole_one(server):
    def marks():
        return run(server, 'cd "${TMPDIR:-/tmp}"; kill -0 $(cat pid) && echo runs; ls whole; true')

    command = 'cd "${TMPDIR:-/tmp}"; echo $$ >pid; echo started; cat; touch whole'
    with half_sent(server, command, b"half") as (response, _):
        assert response.readline() == b"started\n"
        assert marks()[2] == b"runs\n"
    wait_until(lambda: b"runs" not in marks()[2], "the program's end")
    assert marks()[2] == b""


@pytest.mark.parametrize(
    ("command", "cause"), [("echo partial; exit 3", b"status 3"), ("kill -9 $$", b"signal")]
)
def test_a_failure_gives_500_and_the_instance_goes_on(server, command, cause):
    before = server.instances("shell")
    status, _, body = run(server, command)
    assert status == 500
    assert cause in body
    assert run(server, "echo out; echo aside >&2")[::2] == (200, b"out\n")
    assert server.instances("shell") == before


def test_a_failure_after_the_answer_has_begun_cuts_it_short(server):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        run(server, "head -c 1000000 /dev/zero; exit 1")
