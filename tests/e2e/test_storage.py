"""Archive storage: Fission's API and the commands, on a disk and on S3; none; and a full disk."""

import contextlib
import hmac
import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tests.e2e.archiving import (
    BUILD,
    COPY,
    answer,
    archive_id,
    bearer,
    begin_upload,
    drafts,
    package,
    request,
    saying,
    serve_package,
    sha256,
    source_zip,
    stored,
    upload,
)
from tests.e2e.fixtures import running
from tests.e2e.flaky_bucket import BREAK, STALL, flaky_bucket
from tests.e2e.install import INLINE_LIMIT, assert_refused, digest
from tests.e2e.relay import relay_to
from tests.harness.clients import fetch, wait_until
from tests.harness.seaweed import BUCKET, Seaweed

MIB = 1 << 20
PREFIX = "team/one"
ON_S3 = pytest.mark.one_machine("needs --storage and a bucket")


@pytest.fixture(scope="module", autouse=True)
def seaweed(release, tmp_path_factory):
    """It starts first, so that it warms up during the tests that do not need it."""
    if release:
        yield None
        return
    with contextlib.closing(Seaweed(tmp_path_factory.mktemp("seaweed"))) as seaweed:
        yield seaweed


@pytest.fixture(scope="module")
def on_s3(seaweed, tmp_path_factory):
    seaweed.await_writes()
    place = f"s3://{BUCKET}/{PREFIX}"
    with running(None, tmp_path_factory.mktemp("s3"), "--storage", place, env=seaweed.env) as one:
        yield one


@pytest.fixture(
    params=["server", pytest.param("on_s3", marks=ON_S3)], ids=["disk", "s3"], scope="module"
)
def install(request):
    return request.getfixturevalue(request.param)


def with_token(install, *_):
    return bearer(install)


def signed(install, method, target, body, age=0, service="storagesvc"):
    info = f"fission-internal-v1:{service}".encode()
    key, now = HKDF(SHA256(), 32, None, info).derive(install.token.encode()), int(time.time()) - age
    text = "\n".join([method, target, sha256(body), str(now - now % 60)])
    tag = hmac.new(key, text.encode(), "sha256").hexdigest()
    return {"X-Fission-Auth-Timestamp": str(now), "X-Fission-Auth-Signature": tag}


def v1(install, method, id=None, body=b"", headers=(), credential=with_token):
    target = "/v1/archive" + ("" if id is None else f"?{urlencode({'id': id})}")
    headers = {**dict(headers), **credential(install, method, target, body)}
    return fetch(install.addresses["control"], target, method, body or None, headers)


def form(content, field="uploadfile"):
    head = f'--edge\r\nContent-Disposition: form-data; name="{field}"; filename="a.zip"\r\n\r\n'
    kind = "multipart/form-data; boundary=edge"
    return {
        "body": head.encode() + content + b"\r\n--edge--\r\n",
        "headers": {"Content-Type": kind, "X-File-Size": str(len(content))},
    }


@pytest.mark.one_machine("needs --storage none")
def test_without_storage_small_code_runs_and_larger_is_refused(start):
    install = start("--storage", "none")
    install.deploy("inline", code=install.write("main.py", saying("inline")))
    build = ["pkg", "create", "--env", "python", *BUILD, "--src"]
    install.cli(*build, install.zip({"main.py": saying("built"), "build.sh": COPY}), "--name", "a")
    serve_package(install, "a")
    assert (answer(install, "inline"), answer(install, "a")) == ("inline", "built")

    large, before = install.large_zip(saying("large")), install.contents()
    for words in (
        ["fn", "create", "--name", "large", "--env", "python", "--deploy", large],
        ["fn", "update", "--name", "inline", "--code", large],
        [*build, large],
        ["archive", "upload", "--name", large],
    ):
        assert_refused(install.run(*words), "no archive storage", "256 KiB")
    assert install.contents() == before
    for status, _, body in (
        request(install, "POST", "/v2/archives", b"small"),
        v1(install, "POST", **form(b"small")),
    ):
        assert (status, json.loads(body)["reason"]) == (501, "NoStorage")
    grows = f'{COPY} && head -c {2 * INLINE_LIMIT} /dev/urandom > "$DEPLOY_PKG/ballast"'
    done = install.run(*build, install.zip({"build.sh": grows}))
    assert (done.returncode, "no archive storage" in done.stderr) == (1, True), done.stderr
    assert install.api("POST", "/v2/gc?grace=0")[0] == 200


@pytest.fixture
def on_small_disk(tmp_path):
    """An install whose data is on a tmpfs. A process of its own keeps that through a restart."""
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n", "this needs user namespaces"
        (tmp_path / "data").symlink_to(Path(f"/proc/{holder.pid}/root{disk}"))
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        with running(None, tmp_path, "--data-dir", str(disk), prefix=enter) as install:
            yield install


@pytest.mark.one_machine("mounts a small disk")
def test_a_full_disk_fails_the_upload_and_corrupts_nothing(on_small_disk):
    install = on_small_disk
    old, new = (install.large_zip(saying(text)) for text in ("old", "new"))
    install.deploy("kept", code=old)
    before, too_much = install.contents(), random.randbytes(25 * MIB)
    for status, _, body in (
        request(install, "POST", "/v2/archives", too_much),
        v1(install, "POST", **form(too_much)),
        v1(install, "POST", credential=signed, **form(too_much)),
    ):
        assert (status, json.loads(body)["reason"]) == (507, "StorageFull")

    ballast = install.data / "ballast"
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(too_much)
    assert_refused(install.try_update("kept", code=new), "disk is full")
    assert_refused(install.run("archive", "upload", "--name", old), "disk is full")
    small = install.write("main.py", saying("small").ljust(INLINE_LIMIT, "#"))
    assert_refused(install.try_update("kept", code=small), "full")
    assert (install.contents(), answer(install, "kept")) == (before, "old")
    assert v1(install, "GET", digest(old))[2] == old.read_bytes()

    ballast.unlink()
    install.update("kept", code=new)
    install.kill()
    install.start()
    assert answer(install, "kept") == "new"


@pytest.mark.parametrize("credential", [with_token, signed])
def test_fissions_api_stores_lists_gives_and_deletes(install, credential):
    def call(*words, **options):
        return v1(install, *words, credential=credential, **options)

    content = random.randbytes(MIB) + b"\r\n--edg\r\n"
    status, _, body = call("POST", **form(content))
    assert status == 200, body
    id = json.loads(body)["id"]
    assert call("GET", id)[::2] == (200, content)
    assert id in json.loads(call("GET")[2])
    status, headers, _ = call("HEAD", id)
    kind = ("s3", BUCKET) if "AWS_ENDPOINT" in getattr(install, "env", {}) else ("local", None)
    assert (status, headers["X-FISSION-STORAGETYPE"], headers["X-FISSION-BUCKET"]) == (200, *kind)
    assert call("DELETE", id)[0] == 200
    assert [call(method, id)[0] for method in ("GET", "HEAD", "DELETE")] == [404, 404, 400]
    assert id not in json.loads(call("GET")[2])


@pytest.mark.parametrize("credential", [with_token, signed])
def test_a_form_that_arrives_in_one_piece_is_stored(server, credential):
    for size in (0, 5, 1000, 100_000):
        status, _, body = v1(server, "POST", credential=credential, **form(random.randbytes(size)))
        assert status == 200, (size, body)


def test_a_faulty_form_is_refused_and_stores_nothing(install):
    content = random.randbytes(1000)
    whole = form(content)
    for faulty in (
        form(content, field="file"),
        {**whole, "headers": {"Content-Type": whole["headers"]["Content-Type"]}},
        {**whole, "headers": {"X-File-Size": "1000"}},
        {**whole, "body": whole["body"].removesuffix(b"\r\n--edge--\r\n")},
    ):
        assert v1(install, "POST", **faulty)[0] == 400
    assert sha256(content) not in stored(install)


def test_an_id_is_not_a_path(install):
    for id in ("", "incoming", "../token", "a" * 64):
        assert [v1(install, method, id)[0] for method in ("GET", "DELETE")] == [404, 400], id


@pytest.mark.parametrize(
    "credential",
    [
        lambda *_: {},
        lambda *_: {"Authorization": "Bearer another"},
        lambda *call: signed(*call, age=180),
        lambda *call: signed(*call, service="fetcher"),
        lambda install, method, target, body: signed(install, method, target, body + b"x"),
        lambda install, method, target, body: signed(install, method, target + "x", body),
    ],
    ids=["none", "wrong-token", "stale", "other-service", "other-body", "other-target"],
)
def test_without_a_credential_nothing_is_read_or_changed(server, credential):
    kept, new = random.randbytes(100), random.randbytes(100)
    upload(server, kept)
    assert v1(server, "POST", credential=credential, **form(new))[0] == 401
    for call in (["GET"], ["GET", sha256(kept)], ["DELETE", sha256(kept)]):
        assert v1(server, *call, credential=credential)[0] == 401
    assert stored(server) & {sha256(kept), sha256(new)} == {sha256(kept)}
    assert fetch(server.addresses["control"], "/healthz")[0] == 200


def test_the_archive_commands(install, tmp_path):
    code, copy = install.large_zip(saying("by its URL")), tmp_path / "copy"
    id = install.cli("archive", "upload", "--name", code).split()[-1]
    assert id == digest(code)
    assert id in install.cli("archive", "list").split()
    install.cli("archive", "download", "--id", id, "-o", copy)
    assert digest(copy) == id
    url = install.cli("archive", "get-url", "--id", id).split()[-1]
    install.cli("pkg", "create", "--name", "by-url", "--env", "python", "--deploy", url)
    assert_refused(install.run("archive", "delete", "--id", id), "package 'by-url'")
    install.cli("pkg", "delete", "--name", "by-url")
    install.cli("archive", "delete", "--id", id)
    for verb in (["delete"], ["get-url"], ["download", "-o", copy]):
        assert_refused(install.run("archive", *verb, "--id", id), id, "not found")
    assert digest(copy) == id
    for unreadable in (tmp_path, tmp_path / "missing"):
        assert_refused(install.run("archive", "upload", "--name", unreadable), unreadable)
    again = ["pkg", "create", "--name", "by-url", "--env", "python", "--deploy", url]
    assert_refused(install.run(*again), "not in storage")


# S3 takes parts of 5 MiB.
@pytest.mark.parametrize("size", [0, 5 * MIB, 5 * MIB + 1, 10 * MIB])
def test_an_archive_comes_back_whole_even_if_it_is_sent_twice_at_once(install, size):
    content = random.randbytes(size)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(upload, [install] * 2, [content] * 2)
    assert first == second
    status, headers, body = request(install, "GET", f"/v2/archives/{sha256(content)}")
    assert (status, int(headers["Content-Length"]), sha256(body)) == (200, size, sha256(content))


@pytest.mark.one_machine("looks into the data folder, and kills the server")
def test_an_upload_that_breaks_off_leaves_nothing(install):
    before = stored(install)
    with contextlib.closing(begin_upload(install, random.randbytes(MIB))):
        wait_until(lambda: drafts(install), "the upload's file")
    wait_until(lambda: not drafts(install), "its removal")
    with contextlib.closing(begin_upload(install, random.randbytes(MIB))):
        wait_until(lambda: drafts(install), "the upload's file")
        install.kill()
    install.start()
    assert (drafts(install), stored(install)) == ([], before)


@ON_S3
def test_a_function_is_built_and_loaded_from_the_bucket(on_s3, seaweed):
    source = source_zip(on_s3, "from S3")
    on_s3.cli("pkg", "create", "--name", "built", "--env", "python", "--src", source, *BUILD)
    serve_package(on_s3, "built")
    assert answer(on_s3, "built") == "from S3"
    needed = {digest(source), archive_id(on_s3, "built", "deployment")}
    upload(on_s3, random.randbytes(6 * MIB))
    assert seaweed.names(PREFIX) == stored(on_s3) > needed
    on_s3.cli("archive", "gc", "--grace", "0")
    assert (seaweed.names(PREFIX), seaweed.names(".uploads")) == (needed, set())
    assert on_s3.archives() == set()


@ON_S3
def test_installs_with_other_prefixes_leave_each_other_alone(on_s3, seaweed, start):
    content = random.randbytes(100)
    upload(on_s3, content)
    above = start("--storage", f"s3://{BUCKET}/team/", env=seaweed.env, python=False)
    assert above.api("POST", "/v2/gc?grace=0")[1]["bytes"] == 0
    assert stored(above) == set()
    assert sha256(content) in stored(on_s3)


@ON_S3
def test_a_wrong_key_is_named_when_an_upload_fails(seaweed, start):
    env = {**seaweed.env, "AWS_SECRET_ACCESS_KEY": "wrong"}
    install = start("--storage", f"s3://{BUCKET}", env=env, python=False)
    assert_refused(install.run("archive", "upload", "--name", install.write("a", "a")), "403")


def through(proxy, seaweed):
    return {name: proxy.url if "ENDPOINT" in name else value for name, value in seaweed.env.items()}


@ON_S3
def test_a_download_that_stalls_or_breaks_goes_on_from_where_it_was(seaweed, start):
    content = random.randbytes(MIB)
    with flaky_bucket(seaweed.env["AWS_ENDPOINT"], sha256(content), STALL, BREAK) as proxy:
        place = f"s3://{BUCKET}/flaky"
        install = start("--storage", place, env=through(proxy, seaweed), python=False)
        upload(install, content)
        status, _, body = request(install, "GET", f"/v2/archives/{sha256(content)}")
    assert (status, sha256(body)) == (200, sha256(content))
    first, second = (int(each.removeprefix("bytes=").split("-")[0]) for each in proxy.ranges[1:])
    assert 0 < first < second


@ON_S3
def test_an_outage_fails_what_needs_the_bucket_and_then_passes(seaweed, start):
    with relay_to(seaweed.env["AWS_ENDPOINT"]) as relay:
        install = start("--storage", f"s3://{BUCKET}/outage", env=through(relay, seaweed))
        kept, new = random.randbytes(100), random.randbytes(100)
        waiting = package(install, "waiting", deployment=upload(install, kept))
        install.deploy("running", code=install.large_zip(saying("stored")))
        relay.is_cut = True
        with ThreadPoolExecutor() as pool:
            calls = [
                pool.submit(request, install, "POST", "/v2/archives", new),
                pool.submit(v1, install, "GET", sha256(kept)),
                pool.submit(install.api, "POST", "/v2/packages", waiting),
            ]
            install.deploy("inline", code=install.write("main.py", saying("inline")))
            assert (answer(install, "inline"), answer(install, "running")) == ("inline", "stored")
        relay.is_cut = False
        upload(install, new)
        assert v1(install, "GET", sha256(kept))[2] == kept
    # A 4xx would tell a client that the archive is gone, or that its request is at fault.
    assert [call.result() for call in calls if call.result()[0] < 500] == []
