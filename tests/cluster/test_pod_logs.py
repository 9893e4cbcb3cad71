"""What `fn log` has of pods when there is no database."""

import json

import pytest

from tests.e2e.logs import await_line, log
from tests.e2e.traffic import send
from tests.harness.clients import wait_until


def test_a_pods_lines_are_found_by_their_request_id(server, name):
    server.deploy(name, "--concurrency", "1")
    texts = ["plain", json.dumps({"level": "warn", "message": "structured"})]
    ids = [send(server, name, say=text).headers["X-Fission-Request-ID"] for text in texts]
    await_line(server, name, "structured")
    assert [log(server, name, "--request-id", id) for id in ids] == [[text] for text in texts]
    assert log(server, name, "--level", "warn") == texts[1:]


@pytest.mark.alone
def test_a_crashed_pods_last_lines_outlast_the_executor_and_go_with_the_function(server, name):
    release = server.release
    server.deploy(name, "--concurrency", "1")
    answer = send(server, name, "POST", say="last words", exit=3)
    assert answer.status == 502
    pod = await_line(server, name, "last words")["instance"]
    kept = f"fissile-log-{server.read(f'functions/{name}')['metadata']['uid']}"
    wait_until(lambda: not server.objects.find("pods", pod), "the pod to go")
    wait_until(lambda: server.objects.find("secrets", kept), "its lines to be kept")

    release.kill(release.leader())
    release.settle()
    wait_until(lambda: server.run("fn", "log", "--name", name).returncode == 0, "an executor")
    assert log(server, name, "--pod", pod).count("last words") == 1
    assert log(server, name, "--request-id", answer.headers["X-Fission-Request-ID"]) == [
        "last words"
    ]

    server.cli("fn", "delete", "--name", name)
    wait_until(lambda: not server.objects.find("secrets", kept), "the Secret to go")
