"""A mistake gives one clear message and exit status 1, and leaves nothing half-made."""

import contextlib
import socket
import sqlite3
import subprocess

import pytest

from tests.e2e.install import BROKEN, EXAMPLES, assert_refused
from tests.harness.clients import binary

HELLO = EXAMPLES / "python/hello.py"
SYNTAX_ERROR = "def main():\n    greeting = 'hello'\n    return greeting +\n"
LISTENERS = ["--router-addr", "--control-addr", "--metrics-addr", "--internal-addr"]


@pytest.fixture(scope="module")
def refuses(server):
    """Runs a command that must fail with these fragments, and must change nothing."""
    server.add_environment("node", "--poolsize", "1", image="nodejs")
    server.deploy("taken")

    def check(words, *fragments, **env):
        before = server.contents()
        assert_refused(server.run(*words, **env), *fragments)
        assert server.contents() == before

    return check


def create(*flags, name="new", env="python"):
    return ["fn", "create", "--name", name, "--env", env, *flags]


def serve(data, **addresses):
    listeners = dict.fromkeys(LISTENERS, "127.0.0.1:0") | addresses
    flags = [word for pair in listeners.items() for word in pair]
    command = [binary(), "serve", "--data-dir", data, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=30)


def test_a_python_syntax_error_names_the_file_and_line(server, refuses):
    code = server.write("greet.py", SYNTAX_ERROR)
    refuses(create("--code", code, "--url", "/new"), "greet.py", "line 3", "SyntaxError")


def test_a_javascript_syntax_error_names_the_file_and_line(server, refuses):
    code = server.write("greet.js", "module.exports = async () => {\n  return 1 +;\n};\n")
    refuses(create("--code", code, env="node"), "greet.js:2", "SyntaxError")


def test_a_large_zip_that_does_not_load_leaves_no_archive(server, refuses):
    refuses(create("--deploy", server.large_zip(SYNTAX_ERROR)), "main.py", "line 3")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (BROKEN, "no database"),
        ("import no_such_library", "no_such_library"),
        ("def handler(): ...", "main"),
        ("import os; os._exit(7)", "status 7"),
    ],
)
def test_code_that_does_not_load_is_refused_with_the_cause(server, refuses, source, cause):
    refuses(create("--code", server.write("code.py", source)), cause)


@pytest.mark.parametrize(
    ("words", "fragments"),
    [
        (create("--code", "absent.py"), ["absent.py", "no such file"]),
        (create("--deploy", "absent/*"), ["absent/*"]),
        (create("--code", EXAMPLES / "go"), ["main.py", "not in the package"]),
        (create("--code", HELLO, "--src", HELLO), ["--code", "cannot be used with"]),
        (create("--src", HELLO, "--deploychecksum", "0" * 64), ["--deploychecksum"]),
        (create(), ["--code"]),
        (create("--code", HELLO, env="ruby"), ["'ruby' not found", "node, python"]),
        (create("--code", HELLO, name="Not_Valid"), ["metadata.name", "lowercase"]),
        (create("--code", HELLO, name="taken"), ["'taken'", "already exists"]),
        (create("--code", HELLO, "--url", "/taken"), ["already has the route"]),
        (create("--code", HELLO, "--url", "/readyz"), ["reserved"]),
        (create("--code", HELLO, "--entrypoint", "absent"), ["absent"]),
        (create("--code", HELLO, "--secret", "absent"), ["secret", "absent"]),
        (create("--code", HELLO, "--minscale", "2"), ["--minscale", "newdeploy"]),
        (create("--code", HELLO, "--targetcpu", "50"), ["--targetcpu", "newdeploy"]),
        (create("--executortype", "container"), ["run-container"]),
        (create("--code", HELLO, "--specializationtimeout", "5"), ["120"]),
        (create("--code", HELLO, "--colour"), ["--colour"]),
        (["fn", "update", "--name", "absent", "--code", HELLO], ["'absent'", "not found"]),
        (["fn", "update", "--name", "taken", "--env", "ruby"], ["'ruby' not found"]),
        (["fn", "test", "--name", "absent"], ["'absent'", "not found"]),
        (["pkg", "create", "--env", "ruby", "--code", HELLO], ["'ruby' not found"]),
        (["route", "create", "--function", "taken", "--url", "/{open"], ["spec.relativeurl"]),
        (["secret", "create", "--name", "new", "--from-file", "absent.txt"], ["absent.txt"]),
    ],
    ids=lambda value: " ".join(getattr(word, "name", word) for word in value),
)
def test_a_wrong_command_says_what_is_wrong(refuses, words, fragments):
    refuses(words, *fragments)


@pytest.mark.one_machine("a cluster runs any image")
@pytest.mark.parametrize(
    ("words", "fragments"),
    [
        (["fn", "run-container", "--name", "new", "--image", "nginx"], ["--command"]),
        (["fn", "run-container", "--name", "new", "--command", "./absent"], ["absent"]),
        (["env", "create", "--name", "new", "--image", "cobol-env"], ["cobol", "python", "node"]),
        (["env", "update", "--name", "python", "--image", "cobol-env"], ["cobol-env"]),
    ],
    ids=lambda words: " ".join(words),
)
def test_what_cannot_run_without_images_is_refused(refuses, words, fragments):
    refuses(words, *fragments)


def test_a_container_that_ends_without_listening_is_refused(server, refuses):
    flags = server.container_flags(server.write("quit.py", "raise SystemExit(1)"))
    refuses(["fn", "run-container", "--name", "new", *flags], "status 1", "PORT")


def test_an_empty_file_is_refused(server, refuses):
    refuses(create("--code", server.write("blank.py", "")), "blank.py", "empty")


@pytest.mark.parametrize(
    "damage",
    [lambda z: z[: len(z) // 2], lambda z: z.replace(b"Hello", b"Jello"), lambda _: b"<html>"],
    ids=["cut-short", "changed", "no-zip"],
)
def test_a_corrupt_zip_is_refused(server, refuses, damage):
    code = server.write("code.zip", damage(server.large_zip(HELLO.read_text()).read_bytes()))
    refuses(create("--deploy", code), "code.zip", "corrupt")
    refuses(["fn", "update", "--name", "taken", "--deploy", code], "code.zip", "corrupt")


def test_a_zip_entry_cannot_leave_its_folder(server, refuses):
    code = server.zip({"main.py": HELLO.read_text(), "../outside.txt": "x"})
    refuses(create("--deploy", code), "../outside.txt")


@pytest.mark.parametrize("command", ["secret", "configmap"])
@pytest.mark.parametrize("mib", [2, 10])
def test_an_oversized_secret_or_config_map_is_told_the_limit(server, refuses, command, mib):
    file = server.write("large.txt", b"a" * (mib << 20))
    refuses([command, "create", "--name", "new", "--from-file", file], "1 MiB")


def test_a_wrong_token_is_named(refuses):
    refuses(create("--code", HELLO), "token", "FISSILE_TOKEN", FISSILE_TOKEN="wrong")


def test_a_router_with_a_wrong_token_ends(refuses):
    words = ["router", "--router-addr", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"]
    refuses(words, "token", FISSILE_TOKEN="wrong")


@pytest.mark.one_machine("it stops `serve`")
def test_a_stopped_server_is_named_with_the_way_to_start_it(start):
    server = start(python=False)
    server.stop()
    done = server.run(*create("--code", HELLO))
    assert_refused(done, server.addresses["control"], "fissile serve")


@pytest.mark.one_machine("it is about the ports of `serve`")
@pytest.mark.parametrize("flag", LISTENERS)
def test_a_taken_port_is_named_with_its_flag_and_no_folder_is_made(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        assert_refused(serve(tmp_path / "data", **{flag: address}), address, flag, "in use")
    assert not (tmp_path / "data").exists()


@pytest.mark.one_machine("images bring their interpreters")
@pytest.mark.parametrize(
    ("image", "variable"), [("python", "FISSILE_PYTHON"), ("nodejs", "FISSILE_NODE")]
)
def test_a_missing_interpreter_is_named(start, tmp_path, image, variable):
    server = start(python=False, env={variable: str(tmp_path / "absent")})
    done = server.run("env", "create", "--name", "new", "--image", image)
    assert_refused(done, tmp_path / "absent", "not found", variable)
    assert server.read("environments") == []


@pytest.mark.one_machine("it is about the data folder")
def test_a_second_serve_on_a_folder_is_refused_and_harms_nothing(server, refuses):
    note, instances = (server.data / "addresses.json").read_text(), server.instances("taken")
    assert_refused(serve(server.data), server.data, "already using", "--data-dir")
    assert (server.data / "addresses.json").read_text() == note
    assert server.get("/taken?inspect=1")[0] == 200
    assert server.instances("taken") == instances


@pytest.mark.one_machine("it is about the data folder")
def test_a_newer_schema_is_refused_by_name_and_left_alone(start):
    server = start(python=False)
    server.stop()
    with contextlib.closing(sqlite3.connect(server.data / "store.db")) as store:
        store.execute("PRAGMA user_version = 99")
    assert_refused(serve(server.data), "store.db", "schema version 99")
    with contextlib.closing(sqlite3.connect(server.data / "store.db")) as store:
        assert store.execute("PRAGMA user_version").fetchone() == (99,)
