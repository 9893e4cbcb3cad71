"""Where code is kept: inline, in archive storage or at a URL; and that it is verified on use."""

import base64

import pytest

from tests.e2e.install import INLINE_LIMIT, PROBE, assert_refused, digest
from tests.e2e.traffic import call, send


def deployment(server, package):
    return server.read(f"packages/{package}")["spec"]["deployment"]


def padded_probe(server, size):
    return server.write("probe.py", PROBE.read_bytes().ljust(size, b"#"))


@pytest.fixture
def published(server, new_note):
    """A large zip of the probe, and the note that serves it."""
    code, note = server.large_zip(PROBE.read_text()), new_note("code.zip")
    note.write(code.read_bytes())
    return code, note


def test_256_kib_are_inline(server, name):
    code = padded_probe(server, INLINE_LIMIT)
    server.deploy(name, code=code)
    archive = deployment(server, server.package_of(name))
    assert archive["type"] == "literal"
    assert base64.b64decode(archive["literal"]) == code.read_bytes()
    assert call(server, name)["version"] == "v1"


def test_one_byte_more_is_stored_under_its_digest(server, name):
    code = padded_probe(server, INLINE_LIMIT + 1)
    server.deploy(name, code=code)
    archive = deployment(server, server.package_of(name))
    assert (archive["type"], archive.get("literal")) == ("url", None)
    assert archive["checksum"] == {"type": "sha256", "sum": digest(code)}
    assert digest(code) in server.archives()
    assert call(server, name)["version"] == "v1"
    assert server.cli("fn", "get", "--name", name) == code.read_text()


def test_a_literal_past_the_limit_is_refused(server, name):
    literal = base64.b64encode(bytes(INLINE_LIMIT + 1)).decode()
    spec = {"environment": {"name": "python"}, "deployment": {"literal": literal}}
    status, error = server.api("POST", "/v2/packages", {"metadata": {"name": name}, "spec": spec})
    assert (status, error["problems"][0]["field"]) == (422, "spec.deployment.literal")


def test_equal_archives_are_stored_once_and_kept_while_in_use(server, name, tmp_path):
    code, before = server.large_zip(PROBE.read_text()), server.archives()
    path = f"/v2/archives/{digest(code)}"
    packages = [f"{name}-a", f"{name}-b"]
    for package in packages:
        server.cli("pkg", "create", "--name", package, "--env", "python", "--deploy", code)
    assert server.archives() - before == {digest(code)}
    for package in packages:
        assert server.api("DELETE", path)[1]["reason"] == "InUse"
        server.cli("pkg", "getdeploy", "--name", package, "-o", tmp_path / package)
        assert digest(tmp_path / package) == digest(code)
        server.cli("pkg", "delete", "--name", package)
    server.api("DELETE", path)
    assert server.api("GET", path)[0] == 404


@pytest.fixture
def corrupted(server, name):
    """The package `name`, whose stored archive has changed on the disk."""
    code = server.large_zip(PROBE.read_text())
    server.cli("pkg", "create", "--name", name, "--env", "python", "--deploy", code)
    other = server.large_zip(server.probe("not what was uploaded").read_text())
    server.archive_file(digest(code)).write_bytes(other.read_bytes())
    return code


def test_a_corrupted_archive_does_not_run_until_it_is_uploaded_again(server, name, corrupted):
    create = ["fn", "create", "--name", name, "--pkg", name]
    assert_refused(server.run(*create), "SHA-256", digest(corrupted))
    server.cli(*create, "--no-wait", "--url", f"/{name}")
    server.await_route(f"/{name}")
    assert send(server, name).refusal == (503, "specialization_failed")
    server.update(name, code=corrupted)
    assert call(server, name)["version"] == "v1"


def test_a_corrupted_archive_is_not_handed_out_as_the_code(server, name, corrupted, tmp_path):
    done = server.run("pkg", "getdeploy", "--name", name, "-o", tmp_path / "code.zip")
    assert_refused(done, "SHA-256")


@pytest.mark.parametrize("checksum", ["given", "computed"])
def test_a_package_by_url_runs_when_its_checksum_is_right(server, name, published, checksum):
    code, note = published
    if checksum == "computed" and server.on_cluster:
        server.release.need_network()  # The CLI downloads it too.
    flags = ["--deploychecksum", digest(code)] if checksum == "given" else []
    server.deploy(name, *flags, code=note.url)
    archive = deployment(server, server.package_of(name))
    assert (archive["url"], archive["checksum"]["sum"]) == (note.url, digest(code))
    assert call(server, name)["version"] == "v1"


def test_a_wrong_checksum_or_a_dead_url_leaves_nothing(server, name, published):
    (code, note), before = published, server.contents()
    create = ["fn", "create", "--name", name, "--env", "python", "--deploychecksum", "a" * 64]
    assert_refused(server.run(*create, "--deploy", note.url), digest(code), "a" * 64)
    assert_refused(server.run(*create, "--deploy", note.url + ".gone"), "code.zip.gone", "404")
    assert server.contents() == before


@pytest.mark.one_machine("pods share no cache")
def test_a_verified_download_is_cached_by_its_digest(server, name, published):
    _, note = published
    server.deploy(name, "--onceonly", code=note.url)
    note.delete()
    assert len({call(server, name)["instance"] for _ in range(3)}) == 3
