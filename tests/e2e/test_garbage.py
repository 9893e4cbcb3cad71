"""Collection removes the archives that nothing needs, and no others."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.e2e.archiving import (
    BUILD,
    COPY,
    answer,
    archive_id,
    await_build,
    begin_upload,
    drafts,
    package,
    saying,
    serve_package,
    sha256,
    source_zip,
    stored,
    upload,
)
from tests.e2e.held_bucket import held_bucket
from tests.e2e.install import BROKEN, assert_refused, digest
from tests.harness.clients import wait_until

pytestmark = pytest.mark.alone


def collect(install, query="grace=0"):
    status, collected = install.api("POST", f"/v2/gc?{query}")
    assert status == 200, collected
    return collected


def unused(install, size=1000):
    return upload(install, random.randbytes(size))["checksum"]["sum"]


def await_collection(install, id):
    wait_until(lambda: collect(install) and id not in stored(install), f"the removal of {id}")


def test_an_unused_archive_goes_once_its_grace_is_over(server):
    collect(server)
    id = unused(server, 1234)
    assert id not in collect(server, "")["archives"]
    assert id not in server.cli("archive", "gc")
    assert f"Would remove archive {id}" in server.cli("archive", "gc", "--grace", "0", "--dry-run")
    foreseen = collect(server, "grace=0&dryRun=true")
    assert id in foreseen["archives"]
    # On a cluster, the packages of earlier tests' namespaces may still be going.
    assert server.on_cluster or foreseen["bytes"] == 1234
    assert f"Removed archive {id}" in server.cli("archive", "gc", "--grace", "0")
    assert id not in stored(server)
    assert server.api("POST", "/v2/gc?grace=-1")[0] == 400


def test_more_archives_than_one_batch_go_at_once(server):
    ids = {unused(server) for _ in range(70)}
    assert ids <= set(collect(server)["archives"])
    assert not ids & stored(server)


def test_an_archive_stays_while_a_package_of_any_namespace_names_it(server, name):
    code, other = server.large_zip(saying("kept")), server.add_namespace("other")
    archive = upload(server, code.read_bytes())
    # Fission's CLI writes the install's namespace into the URL, and may give no checksum.
    url = archive["url"].replace("//storagesvc/", "//storagesvc.fission/")
    resource = package(server, name, deployment={"type": "url", "url": url})
    resource["spec"]["environment"]["namespace"] = other
    path = f"/v2/packages?namespace={other}"
    assert server.api("POST", path, resource)[0] == 201
    server.cli("archive", "gc", "--grace", "0", "--packages")
    assert digest(code) in stored(server)
    server.cli("pkg", "delete", "--name", name, "--namespace", other)
    await_collection(server, digest(code))


def test_the_last_good_revision_keeps_its_archive_and_code_that_never_loaded_does_not(server, name):
    good, broken = server.large_zip(saying("good")), server.large_zip(BROKEN)
    server.deploy(name, code=good)
    assert answer(server, name) == "good"
    wait_until(lambda: digest(good) in str(server.status(name)), "the last good revision")
    server.edit(
        f"packages/{server.package_of(name)}", deployment=upload(server, broken.read_bytes())
    )
    server.await_phase(name, "Failed")
    collect(server)
    assert {digest(good), digest(broken)} <= stored(server)
    assert_refused(server.run("archive", "delete", "--id", digest(good)), f"function '{name}'")
    if not server.on_cluster:
        server.stop()
        server.start()
        collect(server)
        assert digest(good) in stored(server)
    assert answer(server, name) == "good"
    server.update(name, code=server.large_zip(saying("better")))
    await_collection(server, digest(broken))
    # It is in the function's history.
    assert digest(good) in stored(server)
    server.cli("fn", "delete", "--name", name)
    await_collection(server, digest(good))


@pytest.mark.one_machine("watches the data folder for the upload to begin")
def test_an_upload_in_progress_keeps_its_older_copy_and_arrives(server):
    content = random.randbytes(1 << 20)
    upload(server, content)
    with contextlib.closing(begin_upload(server, content)) as connection:
        wait_until(lambda: drafts(server), "the upload's file")
        # As the source of a package does, while its deployment is still on the way.
        beside = unused(server)
        collect(server)
        connection.send(content[-1:])
        assert connection.getresponse().status == 201
    assert {sha256(content), beside} <= stored(server)


@pytest.mark.one_machine("the collector does not depend on where the builder runs")
def test_packages_that_no_function_uses_go_on_request_unless_they_are_building(server, name, note):
    def create(suffix, *flags):
        server.cli("pkg", "create", "--name", name + suffix, "--env", "python", *flags)

    def packages():
        return {one["metadata"]["name"].removeprefix(name) for one in server.read("packages")}

    orphan = server.large_zip(saying("orphan"))
    create("", "--src", source_zip(server, "used"), *BUILD)
    serve_package(server, name)
    create("-orphan", "--deploy", orphan)
    hold = f"python3 -c \"import urllib.request as r; r.urlopen('{note.url}?wait')\""
    create("-building", "--src", source_zip(server, "b", f"{hold} && {COPY}"), *BUILD, "--no-wait")
    server.cli("archive", "gc", "--grace", "0")
    server.cli("archive", "gc", "--packages")
    foreseen = server.cli("archive", "gc", "--grace", "0", "--packages", "--dry-run")
    assert f"{name}-orphan" in foreseen
    assert digest(orphan) in foreseen
    assert packages() >= {"", "-orphan", "-building"}
    assert f"{name}-orphan" in server.cli("archive", "gc", "--grace", "0", "--packages")
    assert packages() == {"", "-building"}
    note.write()
    assert await_build(server, f"{name}-building")["buildstatus"] == "succeeded"
    parts = [(name + end, part) for end in packages() for part in ("source", "deployment")]
    assert stored(server) == {archive_id(server, *part) for part in parts}


@pytest.mark.one_machine("needs --gc-interval and --archive-grace")
def test_the_timer_removes_archives_and_never_packages(start):
    install = start("--gc-interval", "1", "--archive-grace", "2")
    source = source_zip(install, "built")
    install.cli("pkg", "create", "--name", "idle", "--env", "python", "--src", source, *BUILD)
    id = unused(install)
    wait_until(lambda: id not in stored(install), "the timer")
    assert stored(install) == {digest(source), archive_id(install, "idle", "deployment")}


@pytest.mark.one_machine("needs --gc-interval and --archive-grace")
def test_a_package_is_either_refused_or_keeps_its_archive_whenever_a_collection_comes(start):
    install, kept = start("--gc-interval", "0", "--archive-grace", "0", python=False), set()
    with ThreadPoolExecutor() as pool:
        for number in range(40):
            archive = upload(install, random.randbytes(100))
            collection = pool.submit(collect, install, "")
            resource = package(install, f"p{number}", deployment=archive)
            status, _ = install.api("POST", "/v2/packages", resource)
            assert status in (201, 422)
            kept |= {archive["checksum"]["sum"]} if status == 201 else set()
            collection.result()
    assert stored(install) == kept


@pytest.mark.one_machine("needs --storage and a bucket")
def test_a_slow_deletion_holds_up_no_write_and_takes_no_archive_that_is_wanted_again(start):
    with ThreadPoolExecutor() as pool, held_bucket() as bucket:
        install = start("--storage", "s3://archives", env=bucket.env, python=False)
        doomed = upload(install, content := random.randbytes(100))
        collection = pool.submit(collect, install)
        assert bucket.deleting.wait(60)

        def write():
            install.cli("route", "create", "--name", "r", "--function", "f", "--url", "/r")
            other = upload(install, random.randbytes(100))
            install.create("packages", package(install, "other", deployment=other))

        pool.submit(write).result(30)
        late = package(install, "late", deployment=doomed)
        naming = pool.submit(install.api, "POST", "/v2/packages", late)
        wait([naming], 1)
        again = pool.submit(upload, install, content)
        wait([again], 0.5)  # Time for it to arrive before the deletion, were it going to.
        assert not collection.done()
        assert not naming.done() or naming.result()[0] != 201
        bucket.willing.set()
        collection.result()
        assert again.result()["checksum"]["sum"] in stored(install)
