"""Every function's history, and going back in it."""

import json

import pytest
import yaml

from tests.e2e.archiving import BUILD, COPY, answer, saying, source_zip, stored
from tests.e2e.building import download, files_of, source_flags, wait_at
from tests.e2e.install import BROKEN, assert_refused, digest
from tests.e2e.traffic import call
from tests.e2e.versions import Versioned, collect_archives, history, needing, revisions
from tests.harness.clients import wait_until


def test_a_rollback_brings_back_code_and_settings_and_a_second_one_undoes_it(server, name):
    function = Versioned(server, name, "-e", "WORD=one", "--fntimeout", "60")
    assert_refused(function.run("rollback"), name)
    function.update("-e", "WORD=two", "--fntimeout", "7")
    first, second = history(server, name)
    assert list(first) == ["REVISION", "TIME", "BY", "CHANGES", "SAME-AS"]
    assert (revisions(server, name), second["BY"]) == ("1 2*", "admin")
    assert "code" in second["CHANGES"]

    def state():
        facts = call(server, name, inspect=1)
        timeout = server.read(f"functions/{name}")["spec"]["functionTimeout"]
        return facts["version"], facts["variables"]["WORD"], timeout

    assert function.cli("rollback") == f"function '{name}' rolled back: 2 -> 1\n"
    assert state() == ("v1", "one", 60)
    assert "VERSION = 'v1'" in function.cli("get")
    function.cli("rollback")
    assert (state(), revisions(server, name)) == (("v2", "two", 7), "1 2 3 4*")
    assert [it["SAME-AS"] for it in history(server, name)[2:]] == ["1", "2"]
    function.cli("rollback", "--to", "1")
    assert state() == ("v1", "one", 60)
    assert_refused(function.run("rollback", "--to", "99"), "99")
    entries = json.loads(function.cli("history", "-o", "json"))
    assert (len(entries), entries) == (5, yaml.safe_load(function.cli("history", "-o", "yaml")))


def test_diff_shows_the_settings_and_each_file(server, name):
    files = {"main.py": saying("one"), "same.txt": "same\n", "gone.txt": "gone\n"}
    server.deploy(name, "--fntimeout", "60", code=server.zip(files))
    server.cli("fn", "publish", "--name", name)
    files = {"main.py": saying("two"), "same.txt": "same\n", "new.bin": b"\0\xff"}
    server.update(name, "--fntimeout", "7", code=server.zip(files))

    def diff(*flags):
        return server.cli("fn", "diff", "--name", name, *flags)

    def changed(*flags):
        return {line[0] + line[1:].strip() for line in diff(*flags).splitlines() if line}

    expected = {"-return 'one'", "+return 'two'", "-gone"}
    expected |= {"-functionTimeout: 60", "+functionTimeout: 7"}
    assert expected <= changed()
    assert expected <= changed("--from", f"{name}-v1", "--to", "2")
    assert "+return 'one'" in changed("--from", "2", "--to", "1")
    assert "new.bin" in diff() and "same.txt" not in diff() and "\0" not in diff()
    assert "@@" not in diff("--from", "1", "--to", f"{name}-v1")
    assert_refused(server.run("fn", "diff", "--name", name, "--from", "9"), "9")


@pytest.mark.slow
def test_code_that_does_not_load_is_no_entry_and_a_rollback_goes_to_the_newest(server, name):
    function = Versioned(server, name)
    function.update()
    assert function.try_update(on_load=BROKEN).returncode == 1
    assert revisions(server, name) == "1 2*"
    function.cli("rollback")
    assert function.served() == {"v2"}
    assert "VERSION = 'v2'" in function.cli("get")
    server.await_phase(name, "Available")


@pytest.mark.alone
def test_a_rollback_works_after_a_kill_and_a_collection(server):
    codes = [server.large_zip(saying(text)) for text in ("one", "two", "three")]
    server.deploy("shop", code=codes[0])
    server.update("shop", code=codes[1])
    server.cli("fn", "publish", "--name", "shop")
    server.cli("alias", "create", "--name", "prod", "--function", "shop", "--version", "1")
    server.update("shop", code=codes[2])
    server.cli("fn", "publish", "--name", "shop")
    server.cli("alias", "update", "--name", "prod", "--version", "2")
    server.kill()
    server.start()
    server.cli("fn", "gc-versions", "--name", "shop", "--keep", "1")
    collect_archives(server)

    assert revisions(server, "shop") == "1 2 3*"
    assert_refused(server.run("archive", "delete", "--id", digest(codes[0])), "shop")
    server.cli("fn", "rollback", "--name", "shop", "--to", "1")
    assert answer(server, "shop") == "one"
    for text in ("three", "two"):
        assert server.cli("fn", "test", "--name", "shop:prod").strip() == text
        server.cli("fn", "rollback", "--name", "shop", "--alias", "prod")


@pytest.mark.slow
@pytest.mark.alone
def test_ten_entries_are_kept_with_their_archives(server, name):
    codes = [server.large_zip(saying(str(number))) for number in range(1, 13)]
    server.deploy(name, code=codes[0])
    for code in codes[1:]:
        server.update(name, code=code)
    assert revisions(server, name) == "3 4 5 6 7 8 9 10 11 12*"
    collect_archives(server)
    assert [digest(code) in stored(server) for code in codes] == [False] * 2 + [True] * 10
    assert_refused(server.run("fn", "rollback", "--name", name, "--to", "2"), "2")
    server.cli("fn", "rollback", "--name", name, "--to", "3")
    assert answer(server, name) == "3"


@pytest.mark.slow
def test_what_a_rollback_would_not_undo_makes_no_entry_and_stays(server, name):
    server.cli("secret", "create", "--name", name, "--from-literal", "WORD=hunter1")
    function = Versioned(server, name, "--env-from-secret", name)
    function.update()
    server.cli("secret", "update", "--name", name, "--from-literal", "WORD=hunter2")
    server.update(name, "--versioning", "manual", "--provisioned-concurrency", "1")
    assert revisions(server, name) == "1 2*"
    function.cli("rollback")
    facts, spec = call(server, name, inspect=1), server.read(f"functions/{name}")["spec"]
    assert (facts["version"], facts["variables"]["WORD"]) == ("v1", "hunter2")
    assert (spec["versioning"]["mode"], spec["provisionedConcurrency"]["target"]) == ("manual", 1)
    assert "hunter" not in str(server.status(name)) + function.cli("diff")


@pytest.mark.slow
def test_a_rollback_to_a_version_and_one_of_an_annotation(server, name):
    function = Versioned(server, name, "--annotation", "fissile/load-timeout=50").with_versions(1)
    server.update(name, "--annotation", "fissile/load-timeout=40")
    function.update()
    function.cli("rollback", "--to", function.version(1))
    annotations = server.read(f"functions/{name}")["metadata"]["annotations"]
    assert (function.served(), annotations["fissile/load-timeout"]) == ({"v1"}, "50")
    # The function must not have come to share the version's package.
    function.update()
    assert (function.served(), function.code_of(function.version(1))) == ({"v3"}, "v1")


@pytest.mark.slow
def test_a_built_package_goes_back_with_its_source_and_without_a_build(server, name, note):
    count = f"python3 -c \"import urllib.request as r; r.urlopen('{note.url}', b'built ')\""
    sources = [source_zip(server, text, f"{count} && {COPY}") for text in ("one", "two")]
    server.cli("fn", "create", "--name", name, "--env", "python", "--src", sources[0], *BUILD)
    server.route(name)
    server.update(name, "--src", sources[1], *BUILD)
    assert "+    return 'two'" in server.cli("fn", "diff", "--name", name)
    server.cli("fn", "rollback", "--name", name)
    assert (answer(server, name), note.read().split()) == ("one", ["built"] * 2)
    package = server.read(f"packages/{server.package_of(name)}")
    assert package["spec"]["source"]["checksum"]["sum"] == digest(sources[0])
    server.cli("pkg", "rebuild", "--name", package["metadata"]["name"], "--force")
    assert (answer(server, name), note.read().split()) == ("one", ["built"] * 3)


@pytest.mark.slow
def test_a_rollback_leaves_alone_another_function_of_the_same_package(server, name):
    function, other = Versioned(server, name), f"{name}-other"
    shared = server.package_of(name)
    server.cli("fn", "create", "--name", other, "--pkg", shared)
    server.route(other)
    server.cli("pkg", "update", "--name", shared, "--code", server.probe("v2"), "--force")
    wait_until(lambda: function.served() == function.served(other) == {"v2"}, "the new code")
    server.soon(lambda: revisions(server, name) == "1 2*", "an entry for the package's change")
    function.cli("rollback")
    assert (function.served(), function.served(other)) == ({"v1"}, {"v2"})
    assert server.package_of(name) != shared == server.package_of(other)


@pytest.mark.slow
def test_a_rollback_brings_back_code_whose_package_is_gone(server, name):
    function = Versioned(server, name)
    old = server.package_of(name)
    server.cli("pkg", "create", "--name", name, "--env", "python", "--code", server.probe("v2"))
    server.update(name, "--pkg", name)
    server.cli("pkg", "delete", "--name", old)
    function.cli("rollback")
    assert function.served() == {"v1"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["newdeploy", "container"])
def test_other_kinds_of_function_go_back_too(server, name, kind):
    function = Versioned(server, name, kind=kind)
    function.update()
    assert "@@" in function.cli("diff")
    function.cli("rollback")
    assert (function.served(), revisions(server, name)) == ({"v1"}, "1 2 3*")


@pytest.mark.slow
def test_a_rollback_to_code_that_no_longer_loads_fails_and_the_function_serves_on(
    server, name, note
):
    note.write()
    function = Versioned(server, name, on_load=needing(note))
    function.update()
    note.delete()
    assert_refused(function.run("rollback"), "LookupError")
    assert (function.served(), revisions(server, name)) == ({"v2"}, "1 2*")


@pytest.mark.slow
@pytest.mark.one_machine("it waits on the metric of builds")
def test_a_build_that_was_running_does_not_undo_a_rollback(server, name, gate):
    server.cli("fn", "create", "--name", name, "--env", "python", *source_flags(server))
    server.route(name)
    server.update(name, *source_flags(server, wait_at(gate), answer="v2"), "--no-wait")
    gate.await_inside(1)
    server.cli("fn", "rollback", "--name", name)
    gate.open()
    wait_until(lambda: server.metric("fissile_builds_active") == 0, "the end of the build")
    assert files_of(download(server, "getdeploy", server.package_of(name))) == {
        "main.py": b"def main(): return 'v1'"
    }
    assert answer(server, name) == "v1"


@pytest.mark.slow
def test_a_rollback_leaves_alone_what_is_staged_in_a_former_package(server, name):
    function = Versioned(server, name)
    former = server.package_of(name)
    server.cli("pkg", "create", "--name", name, "--env", "python", "--code", server.probe("v2"))
    server.update(name, "--pkg", name)
    server.cli("pkg", "update", "--name", former, "--code", staged := server.probe("staged"))
    function.cli("rollback")
    assert function.served() == {"v1"}
    assert download(server, "getdeploy", former) == staged.read_bytes()
