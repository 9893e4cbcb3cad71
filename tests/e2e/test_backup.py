"""`export` and `import`, from one install to another."""

import base64
import contextlib
import gzip
import random
import stat
import subprocess
from pathlib import Path

import pytest

from tests.e2e.archiving import answer, await_build, saying, sha256, stored
from tests.e2e.backups import PASSWORD, Backup, furnish, settings_of, stored_objects
from tests.e2e.commandline import Offline
from tests.e2e.fixtures import running
from tests.e2e.install import BROKEN, INLINE_LIMIT, assert_refused, digest
from tests.harness.clients import wait_until

whole_installs = pytest.mark.one_machine("it needs whole installs, and a cluster has one")

ANSWERS = {"teller": "hush grün", "stored": "stored", "built": "built", "shop": "shop"}
LIMPING = ["inline", "stored", "setting"]
ENDED_CANARY = ("CanaryConfig", "default", "ended")
UP_TO_DATE = "Everything up to date.\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with running(None, tmp_path_factory.mktemp("source"), python=False) as install:
        furnish(install)
        yield install


@pytest.fixture(scope="module")
def file(source):
    source.cli("export", "-o", source.folder / "all.tar")
    return source.folder / "all.tar"


@pytest.fixture
def target(start):
    return start("--drain-delay", "0s", python=False)


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    with running(None, tmp_path_factory.mktemp("untouched"), python=False) as install:
        yield install


def assert_empty(install):
    assert (stored_objects(install), stored(install)) == ({}, set())


@whole_installs
def test_the_file_is_a_private_tar_of_a_manifest_and_the_archives_in_use(source, tmp_path):
    source.cli("archive", "upload", "--name", unused := source.large_zip("unused"))
    (path := tmp_path / "my bäckup.tar").write_text("an older one")
    line = source.cli("export", "-o", path)
    backup = Backup(path)
    count = len(stored_objects(source)) - 1
    assert line == f"Exported {count} objects and {len(backup.files)} archives to {path}\n"
    assert list(tmp_path.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (backup.manifest["format"], len(backup.objects())) == (5, count)
    assert backup.manifest["version"] in source.cli("--version")
    assert all(name == f"archives/{sha256(content)}" for name, content in backup.files.items())
    assert {name.split("/")[1] for name in backup.files} == stored(source) - {digest(unused)}


@whole_installs
def test_everything_arrives_and_serves_and_a_second_import_changes_nothing(source, file, target):
    output = target.cli("import", file, "--wait")
    assert "1 secret created: " in output
    assert "6 functions created: " in output
    expected = settings_of(source)
    del expected[ENDED_CANARY]
    assert settings_of(target) == expected
    assert {name: answer(target, name) for name in ANSWERS} == ANSWERS
    assert base64.b64decode(target.read("secrets/vault")["data"]["password"]) == PASSWORD

    def generations():
        return {key: it["metadata"].get("generation") for key, it in stored_objects(target).items()}

    before = generations()
    assert target.cli("import", file).endswith(UP_TO_DATE)
    assert generations() == before


@whole_installs
@pytest.mark.parametrize("flags", [[], ["--rebuild"]], ids=["as built", "rebuild"])
def test_a_package_is_built_again_only_if_asked(source, file, target, flags):
    backup = Backup(file)
    (package,) = (it for it in backup.objects("Package") if it["metadata"]["name"] == "built")
    package["spec"]["buildcmd"] = "false"
    done = target.run("import", target.write("b.tar", backup.to_bytes()), "--wait", *flags)
    assert done.returncode == len(flags), done.stderr
    if flags:
        assert await_build(target, "built")["buildstatus"] == "failed"
    else:
        assert answer(target, "built") == "built"


@whole_installs
@pytest.mark.parametrize(
    ("flags", "env", "namespaces"),
    [
        (["-n", "shop"], {}, {"shop"}),
        (["-A"], {}, {"default", "shop"}),
        ([], {"FISSION_DEFAULT_NAMESPACE": "shop"}, {"default", "shop"}),
    ],
    ids=["-n", "-A", "the variable"],
)
def test_only_the_flag_narrows_an_export(source, tmp_path, flags, env, namespaces):
    assert source.run("export", "-o", tmp_path / "a.tar", *flags, **env).returncode == 0
    backup = Backup(tmp_path / "a.tar")
    assert {found["metadata"]["namespace"] for found in backup.objects()} == namespaces
    assert bool(backup.files) == ("default" in namespaces)


@whole_installs
def test_a_namespace_with_nothing_in_it_is_not_exported(source, tmp_path):
    assert_refused(source.run("export", "-o", tmp_path / "a.tar", "-n", "shpo"), "shpo")
    assert list(tmp_path.iterdir()) == []


@whole_installs
def test_no_secrets_leaves_them_out_and_keeps_config_maps(source, tmp_path):
    source.cli("export", "-o", tmp_path / "a.tar", "--no-secrets")
    backup = Backup(tmp_path / "a.tar")
    assert (len(backup.objects("Secret")), len(backup.objects("ConfigMap"))) == (0, 1)


@whole_installs
def test_into_moves_objects_with_their_references(source, target, tmp_path):
    source.cli("export", "-o", tmp_path / "a.tar", "-n", "default")
    target.cli("import", tmp_path / "a.tar", "--into", "copy")
    assert {namespace for _, namespace, _ in stored_objects(target)} == {"copy"}
    assert answer(target, "teller") == ANSWERS["teller"]


@whole_installs
def test_into_refuses_to_merge_objects_of_one_name(file, untouched):
    assert_refused(untouched.run("import", file, "--into", "one"), "one/old", "twice")
    assert_empty(untouched)


@whole_installs
def test_an_object_that_differs_stops_the_import_unless_it_may_be_overwritten(file, target):
    for name in ("paint", "other"):
        target.cli("configmap", "create", "--name", name, "--from-literal", "COLOUR=red")
    before = stored_objects(target)
    assert_refused(target.run("import", file), "paint", "--overwrite")
    assert (stored_objects(target), stored(target)) == (before, set())
    assert "1 configmap updated: " in target.cli("import", file, "--overwrite")
    assert answer(target, "teller") == ANSWERS["teller"]
    assert target.read("configmaps/other")["data"] == {"COLOUR": "red"}


@whole_installs
def test_a_dry_run_says_what_would_come(file, untouched):
    output = untouched.cli("import", file, "--dry-run")
    assert "6 functions would be created: " in output
    assert output.endswith("(dry run - no changes made)\n")
    assert_empty(untouched)


@pytest.fixture
def foreign(file, target):
    """The environment of `shop` has an image that does not run on one machine."""
    backup = Backup(file)
    for environment in backup.objects("Environment"):
        if environment["metadata"]["namespace"] == "shop":
            environment["spec"]["runtime"]["image"] = "shop.test/own:1"
    return target.write("foreign.tar", backup.to_bytes())


@whole_installs
def test_a_refused_object_stops_the_import_until_its_image_is_replaced(foreign, target):
    assert_refused(target.run("import", foreign), "shop.test/own:1")
    assert_empty(target)
    target.cli("import", foreign, "--image", "shop.test/own:1=python")
    assert answer(target, "shop") == "shop"


@whole_installs
def test_skip_refused_names_the_object_and_imports_the_rest(foreign, target):
    assert "shop.test/own:1" in target.cli("import", foreign, "--skip-refused")
    assert ("Environment", "shop", "python") not in stored_objects(target)
    assert answer(target, "stored") == "stored"


def edited(edit):
    def damage(file):
        edit(backup := Backup(file))
        return backup.to_bytes()

    return damage


def alter_an_archive(backup):
    name, content = backup.files.popitem()
    backup.files[name] = content[::-1]


DAMAGE = {
    "empty": (lambda _: b"", "bad.tar"),
    "not a tar": (lambda _: b"kind: Function\n" * 100, "bad.tar"),
    "compressed": (lambda file: gzip.compress(file.read_bytes()), "gunzip"),
    "cut in the manifest": (lambda file: file.read_bytes()[:700], "bad.tar"),
    "cut in an archive": (lambda file: file.read_bytes()[:-20_000], "bad.tar"),
    "an altered manifest": (lambda it: it.read_bytes().replace(b"@yearly", b"@hourly"), "damaged"),
    "an altered archive": (edited(alter_an_archive), "bad.tar"),
    "a missing archive": (edited(lambda it: it.files.popitem()), "archive"),
    "a newer format": (edited(lambda it: it.manifest.update(format=6)), "format"),
    "an unknown kind": (edited(lambda it: it.objects()[-1].update(kind="Gadget")), "Gadget"),
    "an invalid object": (
        edited(lambda it: it.objects("TimeTrigger")[0]["spec"].update(cron="never")),
        "spec.cron",
    ),
}


@whole_installs
@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_file_imports_nothing(file, untouched, case):
    damage, fragment = DAMAGE[case]
    assert_refused(untouched.run("import", untouched.write("bad.tar", damage(file))), fragment)
    assert_empty(untouched)


@whole_installs
def test_what_is_left_after_the_loss_of_an_archive_is_saved_and_can_be_restored(
    target, start, tmp_path
):
    target.add_environment("python", "--poolsize", "0")
    for name in ("kept", "lost"):
        code = target.large_zip(saying(name))
        target.deploy(name, "--no-wait", code=code)
    target.archive_file(digest(code)).unlink()
    assert_refused(target.run("export", "-o", tmp_path / "a.tar"), "a.tar.partial")
    other = start(python=False)
    other.cli("import", tmp_path / "a.tar.partial", "--skip-refused")
    assert answer(other, "kept") == "kept"


@pytest.fixture(scope="module")
def limping(tmp_path_factory):
    """An export of functions that serve their last good revisions."""
    with running(None, tmp_path_factory.mktemp("limping"), "--drain-delay", "0s") as install:
        install.deploy("inline", code=install.write("a.py", saying("inline")))
        install.deploy("stored", code=install.large_zip(saying("stored")))
        install.deploy("setting", code=install.write("a.py", saying("setting")))
        for name in LIMPING:
            wait_until(lambda name=name: "lastGood" in install.status(name), "a good revision")
        install.update("inline", "--no-wait", code=install.write("a.py", BROKEN))
        install.update("stored", "--no-wait", code=install.large_zip(BROKEN))
        install.update("setting", "--no-wait", "--entrypoint", "absent")
        for name in LIMPING:
            install.await_phase(name, "Failed")
            assert answer(install, name) == name
        install.cli("export", "-o", install.folder / "all.tar")
    return install.folder / "all.tar"


def assert_limping(install):
    assert install.api("POST", "/v2/gc?grace=0")[0] == 200
    assert [answer(install, name) for name in LIMPING] == LIMPING


@whole_installs
@pytest.mark.parametrize("flags", [[], ["--into", "copy"]], ids=["in place", "into"])
def test_a_restore_serves_the_last_good_revisions_that_the_original_served(limping, target, flags):
    target.cli("import", limping, "--wait", *flags)
    assert_limping(target)
    assert target.cli("import", limping, *flags).endswith(UP_TO_DATE)
    target.kill()
    target.start()
    assert_limping(target)


@whole_installs
def test_overwrite_brings_the_last_good_revision_too(limping, target):
    target.add_environment("python", "--poolsize", "0")
    for name in LIMPING:
        target.deploy(name, code=target.write("a.py", saying("replaced")))
    target.cli("import", limping, "--overwrite", "--wait")
    assert_limping(target)


@whole_installs
def test_a_trusted_key_refuses_an_unsigned_last_good_revision(start, target, tmp_path):
    key, public = tmp_path / "key.pem", tmp_path / "key.pub"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public], check=True)
    target.add_environment("python", "--poolsize", "0")
    target.deploy("unsigned")
    wait_until(lambda: "lastGood" in target.status("unsigned"), "a good revision")
    target.update("unsigned", "--no-wait", "--sign-key", key, code=target.write("a.py", BROKEN))
    target.cli("export", "-o", tmp_path / "a.tar")
    strict = start("--trusted-key", str(public), "--drain-delay", "0s", python=False)
    done = strict.run("import", tmp_path / "a.tar")
    assert (done.returncode, "not signed" in done.stderr) == (1, True), done.stderr
    assert strict.get("/unsigned")[0] == 503


@whole_installs
def test_wait_fails_for_a_function_that_has_never_loaded(target, tmp_path):
    target.add_environment("python", "--poolsize", "0")
    target.deploy("broken", "--no-wait", code=target.write("a.py", BROKEN))
    target.cli("export", "-o", tmp_path / "a.tar")
    done = target.run("import", tmp_path / "a.tar", "--into", "copy", "--wait")
    assert (done.returncode, "no database" in done.stderr) == (1, True), done.stderr


@whole_installs
def test_a_path_that_cannot_be_used_is_named(untouched, tmp_path):
    assert_refused(untouched.run("import", tmp_path / "absent.tar"), "absent.tar")
    assert_refused(untouched.run("export", "-o", tmp_path / "absent/a.tar"), "absent/a.tar")


@whole_installs
@pytest.mark.parametrize(
    "harm", [lambda it: it.write_text("?"), Path.unlink], ids=["altered", "lost"]
)
def test_an_export_that_fails_leaves_the_earlier_file(target, tmp_path, harm):
    """It may have the only copy of an archive."""
    target.add_environment("python", "--poolsize", "0")
    target.cli("pkg", "create", "--env", "python", "--deploy", code := target.large_zip("lost"))
    (folder := tmp_path / "backups").mkdir()
    (path := folder / "a.tar").write_text("earlier")
    harm(target.archive_file(digest(code)))
    assert_refused(target.run("export", "-o", path), digest(code))
    with contextlib.closing(Offline(tmp_path)) as offline:
        assert_refused(offline.run("export", "-o", path), offline.url)
    assert path.read_bytes() == b"earlier"


def test_a_function_is_carried_to_one_machine_and_back(start, name, tmp_path):
    """The binary runtime is one that `serve` need not download."""

    def large_code(install, word):
        script = f'#!/bin/sh\nprintf "{word} $WORD"\n'
        return install.zip({"main.sh": script, "ballast": random.randbytes(2 * INLINE_LIMIT)})

    def carry(origin, destination, *flags):
        origin.cli("export", "-o", tmp_path / "a.tar", "-n", origin.namespace)
        images = f"{origin.image('binary')}={destination.image('binary')}"
        place = ["--into", destination.namespace, "--image", images]
        destination.cli("import", tmp_path / "a.tar", *place, *flags)

    def await_answer(install, text):
        wait_until(lambda: install.get(f"/{name}")[2] == text, f"the answer {text}")

    install = start(python=False)
    install.add_environment(name, "--poolsize", "0", image="binary")
    install.cli("secret", "create", "--name", name, "--from-literal", "WORD=hush")
    flags = ["--env", name, "--deploy", large_code(install, "there"), "--env-from-secret", name]
    install.cli("fn", "create", "--name", name, *flags, "--entrypoint", "main.sh", "--no-wait")
    install.route(name)
    with running(None, tmp_path / "machine", python=False) as machine:
        carry(install, machine)
        await_answer(machine, b"there hush")
        machine.update(name, "--deploy", large_code(machine, "back"))
        carry(machine, install, "--overwrite")
    await_answer(install, b"back hush")
