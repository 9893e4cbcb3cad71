"""Collection removes the versions that nothing needs, with their packages and archives."""

import pytest

from tests.e2e.archiving import saying, stored
from tests.e2e.deliveries import await_metric
from tests.e2e.install import digest
from tests.e2e.versions import Versioned, collect_archives
from tests.harness.clients import wait_until


def publish_settings(function, count):
    """Versions that are quick to make, since none is loaded."""
    for number in range(1, count + 1):
        function.install.edit(f"functions/{function.name}", functionTimeout=100 + number)
        assert function.publish() == function.version(number)


def test_whatever_names_a_version_spares_it(server, name):
    function = Versioned(server, name)
    publish_settings(function, 11)

    def pinned(number):
        return f"{name}:{function.version(number)}"

    function.with_alias(1).move(2, "--weight", "90", "--secondary-version", "3")
    function.add_route(f"{name}-pinned", "--function", pinned(4))
    shares = ["--function", pinned(5), "--weight", "0", "--function", name, "--weight", "100"]
    function.add_route(f"{name}-split", *shares)
    triggers = {
        "timer": [pinned(6), "--cron", "@yearly"],
        "mqt": [pinned(7), "--topic", "orders", "--mqtype", "stan"],
        "watch": [pinned(8), "--type", "job"],
    }
    for kind, flags in triggers.items():
        server.cli(kind, "create", "--name", name, "--function", *flags)
    server.deploy(f"{name}-caller", "--async-on-failure", pinned(9), "--no-wait")

    assert function.cli("gc-versions", "--keep", "1") == "deleted 1, skipped 9, retained 1\n"
    assert function.numbers() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 11]
    assert function.call_inside(function.version(1))[0] == 200
    server.soon(lambda: server.api("GET", f"/v2/packages/{name}-v10-pkg")[0] == 404, "no package")
    server.soon(lambda: function.call_inside(function.version(10))[0] == 404, "no version")

    for kind in triggers:
        server.cli(kind, "delete", "--name", name)
    assert function.cli("gc-versions", "--keep", "1") == "deleted 3, skipped 6, retained 1\n"
    if not server.on_cluster:
        await_metric(server, 4, "fission_versiongc_deleted_total")
        await_metric(server, 15, "fission_versiongc_skipped_total", reason="referenced")


@pytest.mark.slow
def test_retention_runs_unasked_only_with_versioning_and_numbers_are_not_used_again(server, name):
    function = Versioned(server, name)
    publish_settings(function, 12)
    assert len(function.numbers()) == 12
    server.update(name, "--versioning", "manual", "--retain-versions", "2")
    wait_until(lambda: function.numbers() == [11, 12], "the retention")
    function.update()
    assert function.publish() == function.version(13)
    wait_until(lambda: function.numbers() == [12, 13], "the retention")


@pytest.mark.slow
@pytest.mark.alone
def test_an_archive_stays_for_as_long_as_a_version_has_it(server, name):
    code = server.large_zip(saying("first"))
    server.deploy(name, code=code)
    server.cli("fn", "publish", "--name", name)
    for number in range(10):
        server.update(name, code=server.write("a.py", saying(str(number))))
    server.cli("fn", "publish", "--name", name)
    collect_archives(server)
    assert server.cli("fn", "test", "--name", name, "--version", "1").strip() == "first"
    server.cli("fn", "gc-versions", "--name", name, "--keep", "1")
    wait_until(
        lambda: collect_archives(server) or digest(code) not in stored(server), "its archive to go"
    )
