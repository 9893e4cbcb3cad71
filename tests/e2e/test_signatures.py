"""An install with trusted keys builds and loads only what one of them has signed."""

import base64
import subprocess

import pytest

from tests.e2e.archiving import (
    BUILD,
    answer,
    await_build,
    inline,
    package,
    saying,
    serve_package,
    sha256,
    source_zip,
    upload,
)
from tests.e2e.fixtures import running
from tests.e2e.install import assert_refused, digest
from tests.e2e.traffic import Load, send
from tests.harness.clients import binary, wait_until

pytestmark = pytest.mark.one_machine("needs --trusted-key")

UNSIGNED, ALTERED = "not signed", "signature does not hold"


def openssl(*words):
    return subprocess.run(["openssl", *words], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder of private keys, each with its `.pub`. The install trusts `ours` and `second`."""
    folder = tmp_path_factory.mktemp("keys")
    kinds = {"ours": "ed25519", "second": "ed25519", "theirs": "ed25519", "ed448": "ed448"}
    for name, kind in kinds.items():
        openssl("genpkey", "-algorithm", kind, "-out", folder / name)
        openssl("pkey", "-in", folder / name, "-pubout", "-out", folder / f"{name}.pub")
    openssl("pkey", "-in", folder / "ours", "-aes256", "-passout=pass:x", "-out", folder / "locked")
    return folder


@pytest.fixture(scope="module")
def server(keys, tmp_path_factory):
    flags = [
        "--trusted-key",
        keys / "ours.pub",
        f"--trusted-key={(keys / 'second.pub').read_text()}",
    ]
    with running(None, tmp_path_factory.mktemp("trusting"), *map(str, flags)) as install:
        yield install


@pytest.fixture
def sign(keys):
    return ["--sign-key", keys / "ours"]


def code(install, text):
    return install.write("main.py", saying(text))


def build(install, name, text, *flags):
    source = source_zip(install, text)
    install.cli("pkg", "create", "--name", name, "--env", "python", "--src", source, *BUILD, *flags)
    serve_package(install, name)


def try_edit(install, name, **spec):
    resource = install.read(f"packages/{name}")
    del resource["metadata"]["resourceVersion"]
    resource["spec"].update(spec)
    return install.api("PUT", f"/v2/packages/{name}", resource)


def restart(install, *flags):
    install.stop()
    install.command = [w for w in install.command if not w.startswith("--trusted-key=")] + [*flags]
    install.start()


def test_signed_code_runs_inline_stored_and_by_url(server, name, keys, sign, note):
    server.deploy(name, *sign, code=code(server, "inline"))
    assert answer(server, name) == "inline"
    server.update(name, "--sign-key", keys / "second", code=server.large_zip(saying("stored")))
    assert answer(server, name) == "stored"
    note.write(server.large_zip(saying("by URL")).read_bytes())
    server.update(name, *sign, code=note.url)
    assert answer(server, name) == "by URL"
    assert_refused(server.try_update(name, *sign, "--insecure", code=note.url), "no checksum")
    server.update(name, "--fntimeout", "7")
    assert answer(server, name) == "by URL"


@pytest.mark.parametrize(("key", "cause"), [(None, UNSIGNED), ("theirs", ALTERED)])
def test_code_without_a_trusted_signature_changes_nothing(server, name, keys, sign, key, cause):
    server.deploy(name, *sign, code=code(server, "signed"))
    flags, before = ["--sign-key", keys / key] if key else [], server.contents()
    new = ["create", "--name", f"{name}-new", "--env", "python"]
    for words in (
        ["fn", *new, "--code", code(server, "other")],
        ["pkg", *new, "--src", code(server, "other")],
        ["fn", "update", "--name", name, "--code", code(server, "other")],
    ):
        assert_refused(server.run(*words, *flags), cause)
    assert (server.contents(), answer(server, name)) == (before, "signed")


def test_a_signature_that_openssl_made_holds_for_that_code_alone(server, name, keys):
    content = saying("by openssl").encode()
    text = server.write("text", f"fissile-deployment-v1\n{sha256(content)}")
    signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", keys / "ours", "-in", text)
    encoded = base64.b64encode(signature).decode()

    def create(part, content, signature=encoded):
        resource = package(server, name, **{part: inline(content)})
        resource["metadata"]["annotations"] = {f"fissile/{part}-signature": signature}
        return server.api("POST", "/v2/packages", resource)

    for status, error in (
        create("deployment", content + b"#"),
        create("deployment", content, "not base64"),
        create("source", content),
    ):
        assert (status, ALTERED in error["message"]) == (422, True)
    assert create("deployment", content)[0] == 201


def test_other_code_behind_the_signed_checksum_does_not_load(server, name, sign, note):
    signed = server.large_zip(saying("signed"))
    server.cli("pkg", "create", "--name", name, "--env", "python", "--deploy", signed, *sign)
    other = server.large_zip(saying("other")).read_bytes()
    checksum = {"type": "sha256", "sum": digest(signed)}
    note.write(other)
    for archive in (
        inline(saying("other").encode()),
        upload(server, other),
        {"type": "url", "url": note.url},
    ):
        if try_edit(server, name, deployment={**archive, "checksum": checksum})[0] != 422:
            assert_refused(server.run("fn", "create", "--name", name, "--pkg", name), "SHA-256")


def test_a_signed_source_covers_its_command_and_its_output(server, name, sign):
    build(server, name, "built", *sign)
    assert answer(server, name) == "built"
    other = upload(server, source_zip(server, "other").read_bytes())
    for change in ({"buildcmd": "sh other.sh"}, {"source": other}):
        status, error = try_edit(server, name, **change)
        assert status == 422, (change, error)
        assert ALTERED in error["message"]
    update = ["pkg", "update", "--name", name, "--buildcmd", "sh ./build.sh"]
    assert_refused(server.run(*update), "sign")
    server.cli(*update, *sign)
    server.cli("pkg", "rebuild", "--name", name, "--force")
    assert answer(server, name) == "built"

    if try_edit(server, name, deployment=other)[0] != 422:
        assert_refused(server.run("fn", "create", "--name", f"{name}-b", "--pkg", name), ALTERED)
    assert answer(server, name) == "built"


def test_an_unsigned_source_is_not_built_beside_a_signed_deployment(server, name, sign):
    given = ["--deploy", server.large_zip(saying("given")), *sign]
    server.cli("pkg", "create", "--name", name, "--env", "python", *given)
    source = upload(server, source_zip(server, "unsigned").read_bytes())
    if try_edit(server, name, source=source, buildcmd=BUILD[1])[0] != 422:
        status = await_build(server, name)
        assert (status["buildstatus"], UNSIGNED in status["buildlog"]) == ("failed", True)


def test_keys_apply_to_what_was_stored_before_them_and_signatures_outlive_restarts(
    start, keys, sign
):
    install = start()
    for name, flags in (("unsigned", []), ("signed", sign)):
        install.deploy(name, *flags, code=code(install, name))
        build(install, f"{name}-source", name, *flags)
        assert answer(install, name) == answer(install, f"{name}-source") == name

    restart(install, f"--trusted-key={keys / 'ours.pub'}")
    assert answer(install, "signed") == answer(install, "signed-source") == "signed"
    for name in ("unsigned", "unsigned-source"):
        assert send(install, name).status == 503
        wait_until(lambda name=name: UNSIGNED in str(install.status(name)), "the cause")
    assert_refused(install.run("pkg", "rebuild", "--name", "unsigned-source", "--force"), UNSIGNED)
    for name in ("unsigned", "unsigned-source"):
        install.cli("pkg", "update", "--name", install.package_of(name), *sign)
        install.expect(200, f"/{name}")

    restart(install, f"--trusted-key={keys / 'theirs.pub'}")
    assert [send(install, name).status for name in ("signed", "signed-source")] == [503, 503]


@pytest.mark.parametrize("form", ["inline", pytest.param("built", marks=pytest.mark.slow)])
def test_versions_canaries_and_rollbacks_keep_their_signatures(server, name, sign, form):
    def flags(text):
        source = ["--src", source_zip(server, text), *BUILD]
        return source if form == "built" else ["--code", code(server, text)]

    def fn(verb, *flags):
        return server.cli("fn", verb, "--name", name, *flags).strip()

    fn("create", "--env", "python", *flags("one"), *sign)
    server.route(name)
    fn("publish")
    canary = ["--canary", "--step", "100", "--interval", "100ms", "--min-requests", "1"]
    assert_refused(server.try_update(name, *flags("unsigned"), *canary), UNSIGNED)
    with Load(server.routers, name, clients=1, pause=0.005) as load:
        fn("update", *flags("two"), *sign, *canary)
    assert (load.failures(), answer(server, name)) == ([], "two")
    assert fn("test", "--version", "1") == "one"
    for to, text in (("1", "one"), ("2", "two"), (f"{name}-v1", "one")):
        fn("rollback", "--to", to)
        assert answer(server, name) == text


@pytest.mark.slow
def test_no_rollback_or_alias_brings_back_code_from_before_the_keys(start, keys, sign):
    install = start()
    install.deploy("shop", code=code(install, "unsigned"))
    install.cli("fn", "publish", "--name", "shop")
    install.update("shop", *sign, code=code(install, "signed"))
    install.cli("fn", "publish", "--name", "shop")
    install.cli("alias", "create", "--name", "prod", "--function", "shop", "--version", "2")
    restart(install, f"--trusted-key={keys / 'ours.pub'}")
    for command in (
        "fn rollback --name shop",
        "fn rollback --name shop --to shop-v1",
        "alias update --name prod --version 1",
    ):
        assert_refused(install.run(*command.split()), UNSIGNED)
    assert install.run("fn", "test", "--name", "shop", "--version", "1").returncode == 1
    for target in ("shop", "shop:prod"):
        assert install.cli("fn", "test", "--name", target).strip() == "signed"


@pytest.mark.parametrize("key", ["ours.pub", "ed448", "locked", "missing"])
def test_an_unusable_private_key_is_named(server, name, keys, key):
    create = ["fn", "create", "--name", name, "--env", "python", "--code", code(server, "a")]
    assert_refused(server.run(*create, "--sign-key", keys / key), "cannot sign", keys / key)


@pytest.mark.parametrize("key", ["ours", "ed448.pub", "missing"])
def test_an_unusable_public_key_stops_the_server_from_starting(keys, key, tmp_path):
    listeners = [f"--{name}-addr=127.0.0.1:0" for name in ("router", "control", "metrics")]
    command = [binary(), "serve", "--data-dir", tmp_path, *listeners, "--trusted-key", keys / key]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.returncode != 0
    assert str(keys / key) in done.stderr
