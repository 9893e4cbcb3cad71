"""Every release opens the data folders and the exports of all formats so far."""

import base64
import json
import shutil
from contextlib import closing

import pytest

from loadtest.crashing.ledger import is_within
from tests.e2e.archiving import answer, request, sha256, stored
from tests.e2e.backups import Backup, stored_objects
from tests.e2e.deliveries import dead_letters, dlq
from tests.e2e.formats.make import DATABASES, FORMATS, TOKEN, printing
from tests.e2e.on_machine import MachineInstall
from tests.e2e.versions import collect_archives, revisions
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("it is about the data folder of `serve`")

FIXTURES = sorted(FORMATS.glob("[0-9]*"), key=lambda folder: int(folder.name))
ANSWERS = {"inline": "hush grün", "shop": "shop", "archived": "archived", "built": "built"}


@pytest.fixture(scope="module", params=FIXTURES, ids=lambda folder: folder.name)
def fixture(request):
    return request.param


@pytest.fixture(scope="module")
def contents(fixture):
    return json.loads((fixture / "contents.json").read_text())


@pytest.fixture(scope="module")
def opened(fixture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("opened")
    shutil.copytree(fixture / "data", folder / "data")
    with closing(MachineInstall(folder, "--drain-delay", "0s", "--log-retention", "0s")) as install:
        yield install


def assert_has(install, objects, *metadata):
    """A later release may add members, and write statuses anew."""
    found = stored_objects(install)
    for old in objects:
        key = (old["kind"], old["metadata"]["namespace"], old["metadata"]["name"])
        expected = {member: value for member, value in old.items() if member != "status"}
        kept = ("labels", "annotations", *metadata)
        expected["metadata"] = {it: old["metadata"][it] for it in kept if it in old["metadata"]}
        assert is_within(expected, found.pop(key)), key
    assert not found


def test_every_object_and_archive_is_there(opened, fixture, contents):
    assert opened.token == TOKEN
    assert_has(opened, contents["objects"], "uid", "creationTimestamp", "generation")
    # A history keeps inline code as an archive, so there may be more.
    assert stored(opened) >= {file.name for file in (fixture / "data/archives").iterdir()}
    for id in stored(opened):
        assert sha256(request(opened, "GET", f"/v2/archives/{id}")[2]) == id


def test_functions_answer_after_a_collection_and_nothing_is_built_again(opened):
    assert opened.api("POST", "/v2/gc?grace=0")[0] == 200
    assert {name: answer(opened, name) for name in ANSWERS} == ANSWERS
    assert opened.read("packages/built")["status"]["buildstatus"] == "succeeded"
    assert opened.metric("fissile_builds_total") + opened.metric("fissile_builds_active") == 0


def test_a_volume_has_its_content(opened, fixture):
    # The first two formats have no volumes.
    assert ("kept" in opened.cli("volume", "list")) == (int(fixture.name) >= 3)
    assert int(fixture.name) < 3 or answer(opened, "keeper") == "kept"


def test_the_log_and_the_named_token_are_there(opened, fixture, contents):
    # The first three formats have neither.
    assert ("reader" in opened.cli("token", "list")) == (int(fixture.name) >= 4)
    if int(fixture.name) >= 4:
        assert opened.read("functions/keeper/logs")[: len(contents["log"])] == contents["log"]
        assert opened.run("fn", "list", FISSILE_TOKEN=contents["reader"]).returncode == 0


def test_the_last_good_revision_serves_for_code_that_does_not_load(opened):
    assert answer(opened, "broken") == "last good"
    opened.await_phase("broken", "Failed")


def test_the_canary_is_at_its_step(opened):
    status = opened.read("canaryconfigs/running")["status"]
    assert (status["status"], [step["weight"] for step in status["steps"]]) == ("pending", [50])
    for name in ("old", "new"):
        wait_until(lambda name=name: answer(opened, "running") == name, f"an answer of {name}")


def assert_has_both_calls(install, contents):
    wait_until(lambda: len(dead_letters(install, queue="async")["messages"]) == 2, "both calls")
    for body, reason in (("dead", "RetriesExhausted"), ("queued", "EventAgeExceeded")):
        _, letter = dlq(install, "GET", "show", id=contents["calls"][body])
        assert (base64.b64decode(letter["body"]).decode(), letter["reason"]) == (body, reason)


def test_the_queued_call_and_the_dead_letter_are_whole_and_can_be_delivered(opened, contents):
    assert_has_both_calls(opened, contents)
    notes = opened.write("notes", "")
    flags = ["--env-var", f"NOTES={notes}", "--mount", f"{notes.parent}:{notes.parent}"]
    opened.update("later", *flags, "--async-max-age", "1h")
    assert dlq(opened, "POST", "redrive", {"all": True}) == (200, {"count": 2})
    expected = {"dead n=1 red", "queued n=1 red"}
    wait_until(lambda: set(notes.read_text().splitlines()) == expected, "both deliveries")


def test_a_function_of_any_format_has_a_history_to_go_back_to(opened):
    for name in ("archived", "built"):
        opened.update(name, code=opened.write("main.sh", printing("updated")))
        assert (answer(opened, name), revisions(opened, name)) == ("updated", "1 2*")
        collect_archives(opened)
        opened.cli("fn", "rollback", "--name", name)
        assert answer(opened, name) == name


def assert_rolls_back(install):
    for route, flags in (("moved", []), ("prod", ["--alias", "prod"])):
        assert answer(install, route) == "second"
        install.cli("fn", "rollback", "--name", "moved", *flags)
        assert answer(install, route) == "first"


def test_versions_and_both_histories_are_there(opened, fixture):
    # The first four formats have none.
    assert ("prod" in opened.cli("alias", "list")) == (int(fixture.name) >= 5)
    if int(fixture.name) >= 5:
        assert_rolls_back(opened)


def test_the_export_is_imported_and_serves(start, fixture, contents):
    install = start("--drain-delay", "0s", python=False)
    install.cli("import", fixture / "export.tar")
    for old in (objects := Backup(fixture / "export.tar").objects()):
        old.get("spec", {}).get("package", {}).get("packageref", {}).pop("resourceversion", None)
    assert len(objects) == len(contents["objects"])
    assert_has(install, objects)
    assert {name: answer(install, name) for name in ANSWERS} == ANSWERS
    # The first format does not hold last good revisions.
    if fixture.name != "1":
        assert answer(install, "broken") == "last good"
    if int(fixture.name) >= 3:
        assert answer(install, "keeper") == "kept"
    if int(fixture.name) >= 4:
        assert_has_both_calls(install, contents)
    if int(fixture.name) >= 5:
        assert_rolls_back(install)


def test_the_present_format_has_a_fixture(start, tmp_path):
    """If not, see formats/make.py."""

    def versions(data, export):
        """SQLite's header has the `user_version`, which counts the migrations."""
        schemas = [(data / name).read_bytes()[60:64] for name in DATABASES]
        return schemas, Backup(export).manifest["format"]

    install, newest = start("--drain-delay", "0s", python=False), FIXTURES[-1]
    install.cli("configmap", "create", "--name", "a", "--from-literal", "a=b")
    install.cli("export", "-o", tmp_path / "a.tar")
    present = versions(install.data, tmp_path / "a.tar")
    assert present == versions(newest / "data", newest / "export.tar")
