"""An export carries versions, aliases and both kinds of history."""

import pytest

from tests.e2e.archiving import answer, saying
from tests.e2e.backups import Backup
from tests.e2e.fixtures import running
from tests.e2e.install import assert_refused, digest
from tests.e2e.versions import collect_archives, history, revisions
from tests.harness.clients import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.one_machine("it needs whole installs")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Of `shop`'s four codes, the second and third are versions. `prod` has moved to the later."""
    with running(None, tmp_path_factory.mktemp("source")) as install:
        install.codes = [install.large_zip(saying(it)) for it in ("one", "two", "three", "four")]
        install.deploy("shop", code=install.codes[0])
        for code in install.codes[1:3]:
            install.update("shop", code=code)
            install.cli("fn", "publish", "--name", "shop")
        install.update("shop", code=install.codes[3])
        install.cli("alias", "create", "--name", "prod", "--function", "shop", "--version", "1")
        install.cli("alias", "update", "--name", "prod", "--version", "2")
        install.cli(
            "route", "create", "--name", "prod", "--url", "/prod", "--function", "shop:prod"
        )
        install.cli("export", "-o", install.folder / "all.tar")
        yield install


@pytest.fixture
def target(start):
    return start("--drain-delay", "0s", python=False)


@pytest.mark.parametrize("namespace", ["default", "copy"])
def test_both_rollbacks_work_after_an_import_and_a_collection(source, target, namespace):
    words = ["import", source.folder / "all.tar", "--into", namespace]
    target.cli(*words, "--wait")
    assert (answer(target, "shop"), answer(target, "prod")) == ("four", "three")
    assert target.cli(*words).endswith("Everything up to date.\n")
    collect_archives(target)

    def fn(verb, *flags):
        return target.cli("fn", verb, "--name", "shop", "-n", namespace, *flags)

    assert fn("history") == source.cli("fn", "history", "--name", "shop")
    fn("rollback", "--to", "1")
    fn("rollback", "--alias", "prod")
    assert (answer(target, "shop"), answer(target, "prod")) == ("one", "two")
    assert fn("publish").startswith("created shop-v3\n")
    fn("delete")
    assert target.read("functionversions") == target.read("functionaliases") == []


def test_no_history_leaves_out_the_entries_and_their_archives(source, target, tmp_path):
    source.cli("export", "-o", tmp_path / "a.tar", "--no-history")
    assert set(Backup(tmp_path / "a.tar").files) == {
        f"archives/{digest(code)}" for code in source.codes[1:]
    }
    target.cli("import", tmp_path / "a.tar", "--wait")
    assert (len(history(target, "shop")), answer(target, "prod")) == (1, "three")


def test_an_import_over_the_install_that_has_moved_on_goes_back(source, target):
    target.cli("import", source.folder / "all.tar", "--wait")
    target.update("shop", code=target.write("a.py", saying("five")))
    target.cli("fn", "publish", "--name", "shop")
    target.cli("alias", "update", "--name", "prod", "--version", "3")
    assert_refused(target.run("import", source.folder / "all.tar"), "--overwrite")
    target.cli("import", source.folder / "all.tar", "--overwrite", "--wait")
    assert (answer(target, "shop"), answer(target, "prod")) == ("four", "three")
    assert revisions(target, "shop").endswith("*")


def test_retention_waits_for_what_names_an_imported_version(source, target):
    """Here that never comes."""
    backup = Backup(source.folder / "all.tar")
    backup.manifest["objects"] = [
        it for it in backup.objects() if it["kind"] not in ("FunctionAlias", "HTTPTrigger")
    ]
    backup.objects("Function")[0]["spec"]["versioning"] = {"mode": "manual", "retain": 1}
    for version in backup.objects("FunctionVersion"):
        version["spec"]["publishedAt"] = "2026-01-01T00:00:00Z"
    target.cli("import", target.write("a.tar", backup.to_bytes()), "--wait")
    for timeout in ("7", "8"):
        target.update("shop", "--fntimeout", timeout)
        target.cli("fn", "publish", "--name", "shop")

    def versions():
        return target.cli("fn", "versions", "--name", "shop", "-o", "name").split()

    wait_until(lambda: "shop-v3" not in versions(), "a collection")
    assert versions() == ["shop-v1", "shop-v2", "shop-v4"]
