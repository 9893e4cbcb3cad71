"""Specialization: the protocol, entry points, encodings and load errors."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from python_instance import Instance, check_both_families

HELLO = "def main():\n    return 'héllo'\n"


@pytest.fixture
def instance():
    with Instance() as started:
        yield started


@pytest.fixture(scope="module")
def never_loaded():
    with Instance() as started:
        yield started


def test_only_health_answers_before_loading_and_only_the_function_after(instance):
    assert instance.request("/healthz").status == 200
    assert instance.request("/").status == 503
    instance.load(HELLO)
    assert instance.request("/healthz").text == "héllo"
    assert instance.specialize(HELLO).status == 400
    assert instance.request("/specialize", "POST").status == 400


@pytest.mark.parametrize(
    ("body", "expected"), [(None, "unset"), (json.dumps({"env": {"WORD": "set"}}), "set")]
)
def test_version_1_loads_the_user_file(instance, body, expected):
    code = "import os\nword = os.getenv('WORD', 'unset')\ndef main(): return word"
    (instance.folder / "user").write_text(code)
    assert instance.request("/specialize", "POST", body).status == 200
    assert instance.request().text == expected


def test_of_simultaneous_loads_one_runs(instance):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(instance.specialize, ["print('imported')\n" + HELLO] * 8)
    assert sorted(answer.status for answer in answers) == [200] + [400] * 7
    assert instance.log == "imported\n"


def test_variables_that_python_reads_only_at_its_start_take_effect(instance):
    code = "import time, word\ndef main(): return [time.localtime(0).tm_hour, word.text]"
    folder = instance.write({"word.py": "text = 'found'"})
    instance.load(code, env={"TZ": "EAST-3", "PYTHONPATH": str(folder)})
    assert instance.request().json == [3, "found"]


def test_the_key_guards_both_paths_and_nothing_leaks_to_the_function():
    code = """
        import os, subprocess
        def main():
            files = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False)
            return [name for name in os.environ if "FISSILE" in name] + [b"socket" in files]
    """
    with Instance(FISSILE_SPECIALIZE_KEY="k") as instance:
        assert instance.request("/specialize", "POST").status == 401
        assert instance.specialize(code, headers={"Authorization": "Bearer é"}).status == 401
        instance.load(code, headers={"Authorization": "Bearer k"})
        assert instance.request().json == [False]


@pytest.mark.parametrize(
    "body", ["", "[]", "{}", '{"filepath": 1}', '{"filepath": "x", "env": {"A": 1}}']
)
def test_a_malformed_request_is_refused(never_loaded, body):
    assert never_loaded.request("/v2/specialize", "POST", body).status == 400


def test_a_request_over_8_mib_is_refused(never_loaded):
    assert never_loaded.specialize(HELLO, env={"A": "a" * 8 * 1024 * 1024}).status == 413


@pytest.mark.parametrize(
    ("code", "entry"),
    [
        (HELLO.replace("main", "other"), "ignored.other"),
        ({"main.py": HELLO.replace("main", "other")}, "other"),
        ({"a/b.py": "from .c import main", "a/c.py": HELLO}, "a.b.main"),
        ({"app/main.py": "from lib import main", "app/lib.py": HELLO, "__MACOSX/x": ""}, ""),
        ({"app/app.py": HELLO}, "app.main"),
        ({"random.py": "from lib import main", "lib.py": HELLO}, "random.main"),
        ({"main.py": "from requests import main", "requests.py": HELLO}, ""),
        ("import redis, requests, dateutil.parser\n" + HELLO, ""),
        ("import signal\nsignal.signal(signal.SIGUSR1, print)\n" + HELLO, ""),
        (HELLO.replace("\n", "\r\n").encode("utf-8-sig"), ""),
        (HELLO.replace("\n", "\r\n").encode("utf-16"), ""),
        (("# coding: cp1252\n" + HELLO).encode("cp1252"), ""),
        ({"main.py": "from lib import main", "lib.py": HELLO.encode("utf-16")}, ""),
    ],
)
def test_packages_that_load(instance, code, entry):
    instance.load(code, entry)
    assert instance.request().text == "héllo"
    assert not list(instance.folder.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("code", "entry", "expected"),
    [
        ("x = 1\ndef main(:\n", "", ['File "hello.py", line 2', "def main(:", "SyntaxError"]),
        ("x = 1\nreturn x\n", "", ['File "hello.py", line 2', "return x"]),
        ("x = 1\nx / 0\n", "", ['File "hello.py", line 2', "x / 0", "ZeroDivisionError"]),
        ({"main.py": "import a.b", "a/b.py": "if"}, "", ['"main.py", line 1', '"a/b.py", line 1']),
        ({"main.py": "import absent"}, "", ["No module named 'absent'"]),
        ("import sys\nsys.exit(3)", "", ["line 2", "sys.exit() while"]),
        (HELLO, "handler", ['no function "handler"', "defines: main"]),
        ({"app.py": HELLO, "a/b.py": ""}, "", ["needs main.py", "holds: app.py, a/b.py"]),
        ("def main(request): pass", "", ["must take no arguments"]),
        (HELLO.encode("cp1252"), "", ['"hello.py", line 2', "save the file as UTF-8"]),
        (HELLO.encode("utf-16-le"), "", ["hello.py", "UTF-16"]),
    ],
)
def test_a_load_error_is_told_in_the_users_terms(never_loaded, code, entry, expected):
    answer = never_loaded.specialize(code, entry)
    assert answer.status == 500
    for part in expected:
        assert part in answer.text
    for noise in ("fissile_runtime", "importlib", "deployarchive"):
        assert noise not in answer.text
    assert answer.text in never_loaded.log


def test_a_shared_runtime_keeps_packages_apart():
    main = """
        import importlib
        import early
        def main():
            import lib.late
            from lib.late import word
            return [early.word, lib.late.word, word, importlib.import_module("early").word]
    """

    def package(word):
        return {
            "main.py": main,
            "early.py": f"word = {word!r}",
            "lib/late.py": "from early import word",
        }

    with Instance(FISSILE_SHARED="1") as instance:

        def call(uid):
            return instance.request(headers={"X-Fission-Function-Uid": uid})

        instance.load(package("one"), uid="a")
        instance.load(package("two"), uid="b")
        instance.load(HELLO, uid="c")
        assert [call("a").json, call("b").json] == [["one"] * 4, ["two"] * 4]
        assert call("c").text == "héllo"
        assert call("d").status == 503
        assert instance.request("/healthz").status == 200

        assert instance.specialize("def", uid="a").status == 500
        assert call("a").json == ["one"] * 4
        instance.load(package("three"), uid="a")
        assert [call("a").json, call("b").json] == [["three"] * 4, ["two"] * 4]


def test_its_own_port_has_both_families_and_only_loopback_may_specialize():
    with ExitStack() as stack:
        instance = check_both_families(lambda **given: stack.enter_context(Instance(**given)))
        instance.load("from flask import request\ndef main(): return request.remote_addr")
        assert instance.request().text == "127.0.0.1"
