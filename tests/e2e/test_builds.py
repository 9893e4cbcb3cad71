"""The build manager: when a package is built, what its command gets, and what is told of it."""

import json

import pytest

from tests.e2e.building import (
    COMMAND,
    FAIL,
    await_build,
    build_status,
    download,
    files_of,
    folder_of,
    in_background,
    leave_a_child,
    literal,
    outlive_the_child,
    publish,
    sign,
    source,
    source_flags,
    submit,
    text_of,
    wait_at,
)
from tests.e2e.confining import has_namespaces
from tests.e2e.install import INLINE_LIMIT, assert_refused, row
from tests.harness.clients import wait_until

UNCHANGED = "nothing is built"


def create(name, *flags, env="python"):
    return ["pkg", "create", "--name", name, "--env", env, *flags]


def built_code(server, name):
    return files_of(download(server, "getdeploy", name))["main.py"].decode()


def test_a_package_made_through_the_api_is_built_and_its_function_waits(server, name, gate):
    submit(server, name, source(server, "say('compiling')", wait_at(gate)))
    server.cli("fn", "create", "--name", name, "--pkg", name, "--no-wait")
    server.route(name)
    gate.await_inside(1)
    assert row(server.cli("pkg", "list"), name)["BUILD_STATUS"] == "running"
    server.await_phase(name, "Building")
    assert_refused(server.run("pkg", "getdeploy", "--name", name), "running")
    gate.open()
    assert "compiling" in await_build(server, name, "succeeded")["buildlog"]
    assert server.condition(f"packages/{name}", "BuildSucceeded")["status"] == "True"
    server.expect(200, f"/{name}")
    assert text_of(server, f"/{name}") == "v1"


def test_the_command_gets_its_arguments_and_fissions_variables(server, name):
    script = (
        '#!/bin/sh\nset -e\ntest "$(pwd)" = "$SRC_PKG"\ntest ! -e "$DEPLOY_PKG"\n'
        'mkdir "$DEPLOY_PKG"\necho "$#: $* $(cat "$SRC_PKG/data/word")" >"$DEPLOY_PKG/main.py"\n'
    )
    code = server.zip({"make.sh": script, "data/word": "tea", "ballast": "0" * INLINE_LIMIT})
    server.cli(*create(name, "--src", code, "--buildcmd", "./make.sh --fast  one"))
    assert files_of(download(server, "getdeploy", name)) == {"main.py": b"2: --fast one tea\n"}


def test_an_output_that_is_one_file_is_the_function(server, name):
    script = "import os; open(os.environ['DEPLOY_PKG'], 'w').write('def main(): return \"one\"')"
    code = server.zip({"build.py": script})
    publish(server, name, "--env", "python", "--src", code, "--buildcmd", COMMAND)
    assert text_of(server, f"/{name}") == "one"


def test_the_log_reaches_the_cli_while_the_build_runs_and_is_kept(server, name, gate):
    steps = ["say('first')", "print('second', file=sys.stderr)", wait_at(gate), "say('third')"]
    with in_background(server, *create(name, *source_flags(server, *steps))) as (cli, printed):
        wait_until(lambda: "first\nsecond\n" in printed(), "the start of the log")
        assert cli.poll() is None
        gate.open()
        assert cli.wait(60) == 0
    assert printed().count("first\nsecond\nthird\n") == 1
    assert "first\nsecond\nthird" in server.cli("pkg", "info", "--name", name)


def test_a_long_log_keeps_its_start_and_its_end(server, name):
    steps = ["for n in range(20_000): print('line', n, 'x' * 40)", "say('y' * 300_000)", FAIL]
    assert "a semicolon" in server.run(*create(name, *source_flags(server, *steps))).stderr
    log = build_status(server, name)["buildlog"]
    assert len(log) < 70_000
    for part in ("line 0 ", "lines are left out", "expected a semicolon"):
        assert part in log


def test_a_failure_exits_with_the_compilers_words_and_the_package_keeps_them(server, name):
    steps = [r"os.write(1, b'caf\xe9 \x1b[31mred\x1b[0m \x00\n')", FAIL]
    done = server.run(*create(name, *source_flags(server, *steps)))
    assert done.returncode == 1
    for text in (done.stderr, server.cli("pkg", "info", "--name", name)):
        for part in ("caf\ufffd red", "main.c:3: expected a semicolon", "status 1"):
            assert part in text
    assert row(server.cli("pkg", "list", "--status", "failed"), name)["READY"] == "False"


@pytest.mark.parametrize(
    ("script", "command", "fragments"),
    [
        ("exit 0", "sh make.sh", ["wrote nothing to $DEPLOY_PKG"]),
        ('mkdir "$DEPLOY_PKG"', "sh make.sh", ["wrote nothing to $DEPLOY_PKG"]),
        ('ln -s "$SRC_PKG" "$DEPLOY_PKG"', "sh make.sh", ["not a link"]),
        ("echo stopping; exit 7", "sh make.sh", ["stopping", "status 7"]),
        ("#!/bin/sh\n", "make.sh", ["./make.sh"]),
        ("#!/bin/sh\r\n", "./make.sh", ["Windows line ending"]),
        ("exit 0", "sh make.sh && true", ["buildcmd", "shell"]),
    ],
    ids=["nothing", "empty", "link", "status", "not-on-path", "crlf", "needs-a-shell"],
)
def test_a_function_that_does_not_build_is_told_why_and_leaves_nothing(
    server, name, script, command, fragments
):
    flags = ["--env", "python", "--src", server.zip({"make.sh": script}), "--buildcmd", command]
    assert_refused(server.run("fn", "create", "--name", name, *flags), *fragments)
    assert name not in server.cli("pkg", "list") + server.cli("fn", "list")


def test_a_command_starts_at_the_top_of_the_source_where_a_folder_keeps_its_name(server, name):
    files = {"make.sh": '#!/bin/sh\ncp app/a.py "$DEPLOY_PKG"', "a.py": "def main(): return 'in'"}
    flags = ["--src", folder_of(server, files), "--buildcmd", "app/make.sh"]
    publish(server, name, "--env", "python", *flags)
    assert text_of(server, f"/{name}") == "in"


def test_builds_of_one_environment_run_at_the_same_time(server, name, gate):
    for word in ("one", "two"):
        submit(server, f"{name}-{word}", source(server, wait_at(gate, word), answer=word))
    assert set(gate.await_inside(2)) == {"one", "two"}
    gate.open()
    for word in ("one", "two"):
        await_build(server, f"{name}-{word}", "succeeded")
        assert word in built_code(server, f"{name}-{word}")


@pytest.mark.one_machine("the release's bound is shared with other tests")
def test_a_build_past_the_bound_is_pending_until_another_ends_or_is_deleted(start, gate):
    server = start("--max-builds", "2")
    for count, name in enumerate(("one", "two"), 1):
        submit(server, name, source(server, wait_at(gate, name)))
        gate.await_inside(count)
    for name in ("three", "four"):
        submit(server, name, source(server, wait_at(gate, name)))
        wait_until(lambda n=name: "Waiting" in build_status(server, n).get("buildlog", ""), name)
        assert build_status(server, name)["buildstatus"] == "pending"
    assert set(gate.inside()) == {"one", "two"}
    server.cli("pkg", "delete", "--name", "one")
    assert set(gate.await_inside(3)) == {"one", "two", "three"}
    gate.open()
    for name in ("two", "three", "four"):
        await_build(server, name, "succeeded")


def test_a_build_is_stopped_at_its_deadline(server, name, gate):
    code = source(server, leave_a_child(name), wait_at(gate))
    submit(server, name, code, annotations={"fissile/build-timeout": "2"})
    log = await_build(server, name, "failed")["buildlog"]
    assert "deadline of 2 s" in log
    assert "fissile/build-timeout" in log
    server.cli(*create(f"{name}-next", *source_flags(server, outlive_the_child(name))))


@pytest.mark.one_machine("it is about a flag of `serve`")
def test_an_environments_deadline_goes_before_the_installs(start, gate):
    server = start("--build-timeout", "1")
    flags = source_flags(server, wait_at(gate))
    assert "deadline of 1 s" in server.run(*create("slow", *flags)).stderr
    server.cli("env", "update", "--name", "python", "--annotation", "fissile/build-timeout=2")
    assert_refused(server.run("pkg", "rebuild", "--name", "slow"), "deadline of 2 s")


@pytest.mark.alone
def test_a_crash_ends_a_build_and_a_restart_takes_up_only_that_one(server, name, gate, note):
    server.cli(*create(f"{name}-done", *source_flags(server, sign(note))))
    steps = [outlive_the_child(name), leave_a_child(name), wait_at(gate)]
    submit(server, name, source(server, *steps))
    gate.await_inside(1)
    server.kill()
    server.start()
    gate.await_inside(2)
    gate.open()
    await_build(server, name, "succeeded")
    assert "v1" in built_code(server, name)
    server.cli(*create(f"{name}-next", *source_flags(server, outlive_the_child(name))))
    assert note.read().split() == ["built"]


def test_only_a_change_or_force_builds_again(server, name, note):
    code = source(server, sign(note))
    server.cli(*create(name, "--src", code, "--buildcmd", COMMAND))
    assert UNCHANGED in server.run("pkg", "update", "--name", name, "--src", code).stderr
    assert UNCHANGED in server.cli("pkg", "rebuild", "--name", name)
    server.edit(f"packages/{name}", source=literal(code))
    assert UNCHANGED in server.cli("pkg", "rebuild", "--name", name)
    assert len(note.read().split()) == 1
    server.cli("pkg", "rebuild", "--name", name, "--force")
    assert len(note.read().split()) == 2
    server.cli("pkg", "update", "--name", name, "--buildcmd", f"{COMMAND} again")
    assert len(note.read().split()) == 3


def test_a_failed_build_is_tried_again_by_rebuild_and_by_the_same_source(server, name, note):
    code = source(server, sign(note), f"if len(ask({note.url!r}).read().split()) < 3: {FAIL}")
    assert server.run(*create(name, "--src", code, "--buildcmd", COMMAND)).returncode == 1
    assert_refused(server.run("pkg", "rebuild", "--name", name), "a semicolon")
    server.cli("pkg", "update", "--name", name, "--src", code)
    assert "semicolon" not in await_build(server, name, "succeeded").get("buildlog", "")
    assert len(note.read().split()) == 3


def test_a_newer_source_ends_the_running_build_and_its_follower_goes_on(server, name, gate):
    old = source_flags(server, leave_a_child(name), "say('old')", wait_at(gate))
    with in_background(server, *create(name, *old)) as (cli, printed):
        wait_until(lambda: "old\n" in printed(), "the old build's log")
        new = source_flags(server, outlive_the_child(name), "say('newer')", answer="v2")
        server.cli("pkg", "update", "--name", name, *new)
        assert cli.wait(60) == 0
    assert "newer\n" in printed()
    assert "v2" in built_code(server, name)
    assert "old" not in build_status(server, name)["buildlog"].split()


def test_the_last_of_many_quick_changes_is_the_one_built(server, name):
    submit(server, name, source(server))
    for number in range(20):
        server.edit(f"packages/{name}", source=literal(source(server, answer=f"take {number}")))
    server.cli("pkg", "rebuild", "--name", name)
    assert "take 19" in built_code(server, name)


def test_built_code_that_is_given_ends_the_running_build(server, name, gate):
    submit(server, name, source(server, leave_a_child(name), wait_at(gate)))
    gate.await_inside(1)
    server.cli("pkg", "update", "--name", name, "--deploy", server.zip({"main.py": "given"}))
    server.cli(*create(f"{name}-next", *source_flags(server, outlive_the_child(name))))
    await_build(server, name, "none")
    assert built_code(server, name) == "given"
    assert_refused(server.run("pkg", "rebuild", "--name", name), "no source")


@pytest.mark.parametrize("first", ["built", "given"])
def test_the_last_good_revision_serves_through_a_slow_and_a_failed_build(server, name, gate, first):
    given = ["--code", server.write("main.py", "def main(): return 'v1'")]
    publish(server, name, "--env", "python", *(given if first == "given" else source_flags(server)))

    def assert_a_new_instance_serves():
        old = server.await_instances(name, 1)
        server.kill_instance(*old)
        server.await_end(*old)
        server.expect(200, f"/{name}")
        assert text_of(server, f"/{name}") == "v1"

    update = ["fn", "update", "--name", name, *source_flags(server, wait_at(gate), FAIL)]
    with in_background(server, *update) as (cli, printed):
        gate.await_inside(1)
        assert text_of(server, f"/{name}") == "v1"
        assert_a_new_instance_serves()
        gate.open()
        assert cli.wait(60) == 1
    assert "last good revision" in printed()
    assert_a_new_instance_serves()
    server.update(name, *source_flags(server, answer="v2"))
    assert text_of(server, f"/{name}") == "v2"


def test_a_late_environment_starts_the_build_and_only_its_builder_starts_another(
    server, name, note
):
    step = f"ask({note.url!r}, os.environ['FLAVOUR'].encode() + b' ')"
    submit(server, name, source(server, step), env="late")
    assert "'late' does not exist" in await_build(server, name, "failed")["buildlog"]
    server.add_environment("late", "--poolsize", "0", "--builder-env", "FLAVOUR=mint")
    await_build(server, name, "succeeded")
    server.cli("env", "update", "--name", "late", "--runtime-env", "A=b", "--labels", "team=a")
    assert UNCHANGED in server.cli("pkg", "rebuild", "--name", name)
    server.cli("env", "update", "--name", "late", "--builder-env", "FLAVOUR=lime")
    wait_until(lambda: "lime" in note.read(), "the second build")
    await_build(server, name, "succeeded")
    server.cli("env", "delete", "--name", "late")
    assert "v1" in built_code(server, name)
    assert note.read().split() == ["mint", "lime"]


def test_a_build_has_no_token_among_its_variables(server, name, note):
    step = f"import json; ask({note.url!r}, json.dumps(dict(os.environ)).encode())"
    server.cli(*create(name, *source_flags(server, step)))
    assert server.token not in note.read()
    assert not [key for key in json.loads(note.read()) if "FISSILE" in key and "KEY" in key]


@pytest.mark.one_machine("a pod is confined by its node")
def test_a_build_sees_its_own_cache_and_nothing_of_the_platform(start, tmp_path):
    caches = tmp_path / "cache"
    env = {"XDG_CACHE_HOME": str(caches), "FISSILE_TOKEN": "t" * 32, "SERVERS_OWN": "private"}
    server = start(python=False, env=env)

    def look(package, environment, commands):
        script = f'{{ {commands}; echo end; }} >"$DEPLOY_PKG"'
        code = server.zip({"build.sh": script})
        server.cli(*create(package, "--src", code, env=environment))
        return files_of(download(server, "getdeploy", package))[package].decode().split()

    for environment in ("ours", "theirs"):
        server.add_environment(environment, "--poolsize", "0", image="binary")
        look(environment, environment, f'touch "$FISSILE_BUILD_CACHE/{environment}.mark"')
    assert len(list(caches.rglob("*.mark"))) == 2
    assert look("cache", "ours", 'ls "$FISSILE_BUILD_CACHE"') == ["ours.mark", "end"]
    assert look("folders", "ours", f"ls -A {server.data}; find {caches} -name '*.mark'") == ["end"]
    assert look("variables", "ours", 'echo "$FISSILE_TOKEN$SERVERS_OWN"') == ["end"]
    assert look("processes", "ours", f"true </proc/{server.pid}/environ && echo seen") == ["end"]
    if has_namespaces():
        assert look("numbers", "ours", f"test -e /proc/{server.pid} && echo seen") == ["end"]
