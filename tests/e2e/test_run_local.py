"""`fn run-local`, which needs no server."""

import contextlib
import os
import re
import subprocess

import pytest

from tests.e2e.install import EXAMPLES, assert_refused
from tests.harness.clients import binary, fetch, wait_until

pytestmark = pytest.mark.one_machine("it has a platform of its own")


def run_local(tmp_path, *flags, **options):
    (scratch := tmp_path / "tmp").mkdir(exist_ok=True)
    env = {**os.environ, "TMPDIR": str(scratch), "FISSILE_URL": "http://127.0.0.1:1"}
    return {"args": [binary(), "fn", "run-local", *flags], "env": env, "text": True, **options}


def run_once(tmp_path, *flags):
    done = subprocess.run(**run_local(tmp_path, *flags), capture_output=True, check=False)
    assert list((tmp_path / "tmp").glob("fissile-*")) == []
    return done


@contextlib.contextmanager
def watching(tmp_path, code):
    """Gives the URL, and the file with all that is printed."""
    log = tmp_path / "log"
    with log.open("w") as out:
        flags = ["--code", code, "--watch", "--port", "0"]
        process = subprocess.Popen(**run_local(tmp_path, *flags), stdout=out, stderr=out)
    try:
        yield (
            wait_until(lambda: re.search(r"Serving at (\S+)", log.read_text()), "a URL", 120)[1],
            log,
        )
    finally:
        process.terminate()
        assert process.wait(30) == 0
    assert list((tmp_path / "tmp").glob("fissile-*")) == []


@pytest.mark.parametrize(
    "example",
    ["python/hello.py", "nodejs/hello.js", "go/hello.go", "php/hello.php", "binary/hello.sh"],
)
def test_a_file_is_called_once_in_the_runtime_that_its_name_implies(tmp_path, example):
    done = run_once(tmp_path, "--code", EXAMPLES / example)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("Hello, world!\n")


def test_variables_come_from_a_file_and_a_flag_wins(tmp_path):
    (code := tmp_path / "show.sh").write_text('#!/bin/sh\necho "$A $B"\n')
    (variables := tmp_path / "local.env").write_bytes(b"\xef\xbb\xbfA=a=1\r\n# none\r\nB=2\r\n")
    flags = ["--image", "binary", "--env", "ours", "--env-from", variables, "-e", "B=3"]
    done = run_once(tmp_path, "--code", code, *flags)
    assert (done.returncode, done.stdout) == (0, "a=1 3\n"), done.stderr


def test_bad_input_is_named(tmp_path):
    (broken := tmp_path / "broken.py").write_text("def main(:\n")
    (nameless := tmp_path / "code").write_text("?")
    assert_refused(run_once(tmp_path, "--code", broken), "broken.py", "line 1")
    assert_refused(run_once(tmp_path, "--code", nameless), "--image")
    assert_refused(run_once(tmp_path, "--code", tmp_path / "absent.py"), "absent.py")


def test_a_source_is_built_again_on_save_and_a_failed_build_leaves_it_serving(tmp_path):
    hello = (EXAMPLES / "go/hello.go").read_text()
    (code := tmp_path / "hello.go").write_text(hello)
    with watching(tmp_path, code) as (url, log):
        code.write_text(hello.replace("Fprintln", "Absent"))
        wait_until(lambda: "undefined: fmt.Absent" in log.read_text(), "the error")
        assert fetch(url, "/")[2] == b"Hello, world!\n"
        code.write_text(hello.replace("Hello", "Hi"))
        wait_until(lambda: "Reloaded" in log.read_text(), "the reload")
        assert fetch(url, "/")[2] == b"Hi, world!\n"


def test_a_folder_is_reloaded_on_save_and_a_broken_save_leaves_it_serving(tmp_path):
    (folder := tmp_path / "my app").mkdir()
    main = "import flask, words\ndef main():\n    print('called')\n"
    main += "    return words.WORD + flask.request.path"
    (folder / "main.py").write_text(main)
    (words := folder / "words.py").write_text("WORD = 'one'")
    with watching(tmp_path, folder) as (url, log):
        assert fetch(url, "/a/b", "PUT")[2] == b"one/a/b"
        wait_until(lambda: "called" in log.read_text(), "the function's output")
        words.write_text("WORD = ")
        wait_until(lambda: "SyntaxError" in log.read_text(), "the error")
        assert fetch(url, "/")[2] == b"one/"
        words.write_text("WORD = 'two'")
        wait_until(lambda: "Reloaded" in log.read_text(), "the reload")
        assert fetch(url, "/")[2] == b"two/"
