"""How a built function serves: the launcher's descriptors, HTTP, panics and SIGTERM."""

import http.client
import re
import subprocess

import pytest
from go_function import PATIENCE_SECONDS, Instance, build, refusal
from mux_client import request
from python_instance import read_until, wait_until

FUNCTION = r"""
    package main

    import ("fmt"; "io"; "net/http"; "strings"; "time"; "early.example/child")

    func Handler(w http.ResponseWriter, r *http.Request) {
        switch r.URL.Path {
        case "/early":
            io.WriteString(w, child.Early)
        case "/late":
            io.WriteString(w, child.Inheritance())
        case "/panic":
            w.Header().Set("Set-Cookie", "a=b")
            w.Header().Set("Content-Length", "3")
            panic("broken")
        case "/panic-nil":
            panic(nil)
        case "/panic-after-nothing":
            io.Copy(w, io.LimitReader(strings.NewReader(""), 1))
            panic("broken")
        case "/panic-after-hints":
            w.WriteHeader(http.StatusEarlyHints)
            panic("broken")
        case "/panic-midway":
            io.WriteString(w, "half")
            panic("broken")
        case "/abort":
            panic(http.ErrAbortHandler)
        case "/stream":
            control := http.NewResponseController(w)
            if control.EnableFullDuplex() != nil || control.SetWriteDeadline(time.Time{}) != nil {
                panic("no control")
            }
            io.WriteString(w, "first")
            w.(http.Flusher).Flush()
            io.Copy(w, r.Body)
        case "/hijack":
            connection, buffered, _ := w.(http.Hijacker).Hijack()
            io.WriteString(connection, "taken\n")
            line, _ := buffered.ReadString('\n')
            if line == "panic\n" {
                panic("broken")
            }
            io.WriteString(connection, line)
            connection.Close()
        default:
            body, _ := io.ReadAll(r.Body)
            fmt.Fprintf(w, "%s %s %s", r.Method, r.RequestURI, body)
        }
    }
"""
CHILD = """
    package child

    import "os/exec"

    var Early = Inheritance()

    func Inheritance() string {
        output, _ := exec.Command("sh", "-c", "env; ls -l /proc/$$/fd").Output()
        return string(output)
    }
"""
STREAM = b"POST /stream HTTP/1.1\r\nHost: function\r\nContent-Length: 4\r\n\r\n"


@pytest.fixture(scope="module")
def binary():
    # The path sorts before the server's, and with this `go` line recover cannot see panic(nil).
    go_mod = "module early.example\ngo 1.20\n"
    return build({"go.mod": go_mod, "hello.go": FUNCTION, "child/child.go": CHILD}).binary


@pytest.fixture
def instance(binary):
    with Instance(binary) as started:
        yield started


@pytest.mark.parametrize(
    ("method", "target"),
    [("POST", "//a/../b/./%2F?x=1"), ("GET", "/healthz"), ("PUT", "/specialize"), ("OPTIONS", "*")],
)
def test_a_request_arrives_as_it_was_sent_and_is_not_logged(instance, method, target):
    assert instance.request(target, method, "body")[2] == f"{method} {target} body"
    assert instance.log == ""


def test_without_a_key_it_offers_nothing(instance):
    assert instance.reported == b"\n"


def test_the_socket_may_be_blocking(binary):
    with Instance(binary, blocking=True) as instance:
        assert instance.request()[0] == 200
        instance.process.terminate()
        assert instance.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize("path", ["/early", "/late"])
def test_a_child_inherits_nothing_of_the_launchers(binary, path):
    with Instance(binary, GREETING="hi", FISSILE_CALL_KEY="key") as instance:
        answer = request(instance.address, "GET", path, headers={"X-Fissile-Key": "key"})
    inheritance = answer[2].decode()
    assert "GREETING=hi" in inheritance
    assert "FISSILE_" not in inheritance
    assert "socket:" not in inheritance
    assert re.findall(r"(\d+) -> pipe:", inheritance) == ["1", "2"]


@pytest.mark.parametrize("variable", ["FISSILE_LISTEN_FD", "FISSILE_READY_FD"])
@pytest.mark.parametrize("value", ["three", "999"])
def test_a_bad_descriptor_is_named(binary, variable, value):
    assert f'Cannot use {variable}="{value}"' in refusal(binary, **{variable: value})


def test_without_a_socket_it_listens_on_port(binary):
    with subprocess.Popen([binary], env={"PORT": "0"}, stderr=subprocess.PIPE) as process:
        try:
            port = int(process.stderr.readline().rpartition(b":")[2])
            for host in ("127.0.0.1", "::1"):
                client = http.client.HTTPConnection(host, port, timeout=PATIENCE_SECONDS)
                client.request("GET", "/")
                assert client.getresponse().read() == b"GET / "
                client.close()
        finally:
            process.kill()
    assert 'PORT "70000"' in refusal(binary, FISSILE_LISTEN_FD="", PORT="70000")


@pytest.mark.parametrize("path", ["/panic", "/panic-nil", "/panic-after-nothing"])
def test_a_panic_gives_500_and_is_logged_and_survived(instance, path):
    status, headers, text = instance.request(path)
    assert (status, text, headers["Set-Cookie"]) == (500, "Internal server error\n", None)
    assert f"panic serving GET {path}: " in instance.log
    assert re.search(r"hello\.go:\d+", instance.log)
    assert instance.request()[0] == 200


def test_early_hints_are_not_yet_an_answer(instance):
    with instance.begin("/panic-after-hints") as client:
        assert b"HTTP/1.1 500 " in read_until(client, b"Internal server error\n")


def test_a_panic_midway_cuts_the_answer_short(instance):
    with pytest.raises(http.client.IncompleteRead) as caught:
        instance.request("/panic-midway")
    assert caught.value.partial == b"half"
    assert instance.log.count("panic serving") == 1
    assert instance.request()[0] == 200


def test_a_panic_closes_a_hijacked_connection(instance):
    with instance.begin("/hijack") as client:
        read_until(client, b"taken\n")
        client.sendall(b"panic\n")
        assert client.recv(1) == b""


def test_an_abort_closes_the_connection_in_silence(instance):
    with instance.begin("/abort") as client:
        assert client.recv(1) == b""
    assert instance.log == ""


def test_sigterm_lets_a_stream_finish_and_closes_other_connections(instance):
    with instance.connect() as unused, instance.begin("/") as idle, instance.connect() as client:
        read_until(idle, b"GET / ")
        client.sendall(STREAM)
        read_until(client, b"first\r\n")
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        assert (unused.recv(1), idle.recv(1)) == (b"", b"")
        client.sendall(b"last")
        read_until(client, b"last\r\n0\r\n\r\n")
        assert instance.process.wait(PATIENCE_SECONDS) == 0
    assert instance.log == ""


def test_sigterm_waits_for_a_handler_that_hijacked(instance):
    with instance.begin("/hijack") as client:
        read_until(client, b"taken\n")
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        client.sendall(b"echo\n")
        assert read_until(client, b"\n") == b"echo\n"
        assert instance.process.wait(PATIENCE_SECONDS) == 0
