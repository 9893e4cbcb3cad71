"""Named tokens: making, listing and ending them, the audit lines, and the role `read`."""

import json

import pytest

from tests.e2e.archiving import archive_id, inline, package, request, saying
from tests.e2e.backups import EVERY_COLLECTION
from tests.e2e.deliveries import internal
from tests.e2e.install import assert_refused, row
from tests.e2e.logs import following, say
from tests.e2e.tokens import Holder, audit_lines
from tests.harness.clients import ROOT, fetch, wait_until

pytestmark = pytest.mark.one_machine("a cluster's tokens are of the whole release")

READ = ("--role", "read")
DEPLOY = ("--role", "deploy", "--namespaces", "default")
OPERATIONS = [
    (method.upper(), path.removeprefix("/v2/"))
    for path, methods in json.loads((ROOT / "docs/openapi.json").read_text())["paths"].items()
    for method in methods
    if path.startswith("/v2/")
]


def test_a_token_is_shown_once_listed_and_revoked(server, name):
    holder = Holder(server, name, "--role", "deploy", "--namespaces", "a,b", "--expires", "720h")
    assert holder.status("GET", "functions?namespace=a") == 200
    listed = server.cli("token", "list")
    assert {"deploy", "a,b"} <= set(row(listed, name).values())
    stored = b"".join(file.read_bytes() for file in server.data.rglob("*") if is_data(server, file))
    for text in (listed, str(server.read("tokens")), server.log(), stored.decode("latin-1")):
        assert holder.token[-24:] not in text
    assert_refused(server.run("token", "create", "--name", name, *READ), name)

    server.cli("token", "revoke", "--name", name)
    assert holder.status("GET", "functions?namespace=a") == 401
    assert_refused(holder.run("fn", "list"), "token")
    assert name not in server.cli("token", "list")
    assert_refused(server.run("token", "revoke", "--name", name), name)
    assert Holder(server, name, *READ).token != holder.token
    assert holder.status("GET", "functions?namespace=a") == 401


def is_data(server, file):
    return file.is_file() and not file.is_relative_to(server.data / "scratch")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--name", "ci", "--role", "deploy"], "namespaces"),
        (["--name", "ci", "--role", "owner"], "owner"),
        (["--name", "ci", "--role", "deploy", "--namespaces", "No/Name"], "namespace"),
        (["--name", "ci", *READ, "--expires", "soon"], "soon"),
        (["--name", "two words", *READ], "lowercase"),
        (["--name", "admin", *READ], "admin"),
        (["--name", "console", *READ], "console"),
    ],
)
def test_a_token_that_makes_no_sense_is_not_made(server, flags, cause):
    before = server.read("tokens")
    done = server.run("token", "create", *flags)
    assert done.returncode != 0 and cause in done.stderr
    assert server.read("tokens") == before


@pytest.mark.parametrize("end", ["revocation", pytest.param("expiry", marks=pytest.mark.slow)])
def test_the_end_of_a_token_also_ends_its_open_streams(server, name, end):
    server.deploy(name)
    say(server, name, "before")
    holder = Holder(server, name, *READ, *(["--expires", "5s"] if end == "expiry" else []))
    with following(holder, name) as lines:
        assert next(lines)["text"] == "before"
        if end == "revocation":
            server.cli("token", "revoke", "--name", name)
        assert list(lines) == []
    assert holder.status("GET", "functions") == 401


def test_tokens_and_revocations_outlast_a_kill(start):
    server = start(python=False)
    kept, revoked = (Holder(server, name, *READ) for name in ("kept", "revoked"))
    server.cli("token", "revoke", "--name", "revoked")
    server.kill()
    server.start()
    assert [each.status("GET", "functions") for each in (kept, revoked)] == [200, 401]


@pytest.mark.parametrize("role", [READ, DEPLOY], ids=["read", "deploy"])
def test_a_named_token_leads_to_no_other_credential_or_listener(server, name, role):
    server.deploy(name, "--no-wait")
    holder = Holder(server, name, *role)
    for method, path in OPERATIONS:
        if path.startswith(("tokens", "console")):
            assert holder.status(method, path.format(name=name)) == 403, (method, path)
    assert holder.status("GET", "tokens") == 403
    proof = json.dumps({"token": holder.token}).encode()
    assert fetch(server.addresses["control"], "/console/session", "POST", proof)[0] in (401, 403)
    assert internal(holder, f"/fission-function/{name}")[0] == 401
    assert internal(holder, "/v1/async/dlq/list")[0] == 401
    assert_refused(holder.run("token", "list"), name)


def test_each_write_is_logged_with_its_tokens_name_and_no_read_is(server, name):
    writer, reader = Holder(server, name, *DEPLOY), Holder(server, f"{name}-reader", *READ)
    proof = json.dumps({"token": server.token}).encode()
    control, path = server.addresses["control"], f"configmaps/{name}?namespace=default"
    session = json.loads(fetch(control, "/console/session", "POST", proof)[2])["session"]
    before = len(audit_lines(server))

    assert (
        writer.status("POST", "configmaps", {"metadata": {"name": name}, "data": {"a": "hush"}})
        == 201
    )
    assert reader.status("GET", path) == 200
    assert reader.status("DELETE", path) == 403
    fetch(control, f"/v2/{path}", "DELETE", headers={"Authorization": f"Bearer {session}"})
    server.api("DELETE", f"/v2/{path}")
    wait_until(lambda: len(audit_lines(server)) >= before + 4, "the audit lines")
    created, *deleted = audit_lines(server)[before:]
    assert created.startswith(f"token={name} POST /v2/configmaps")
    assert " 201" in created and created.count(name) == 2
    assert deleted == [
        f"token={who} DELETE /v2/{path} {status}"
        for who, status in [(reader.name, 403), ("console", 200), ("admin", 404)]
    ]
    assert "hush" not in server.log()


def test_a_reader_sees_objects_logs_and_figures_and_writes_nothing(server, name):
    server.deploy(name)
    say(server, name, "a line")
    reader, before = Holder(server, name, *READ), server.contents()
    for path in (*EVERY_COLLECTION, "figures", "figures/history", "volumes", "deadletters/list"):
        assert reader.status("GET", path) == 200, path
    assert reader.cli("fn", "log", "--name", name) == "a line\n"
    for command in (["fn", "list"], ["fn", "describe", "--name", name], ["top"], ["route", "list"]):
        assert name in reader.cli(*command)
    for method, path in OPERATIONS:
        if method != "GET":
            assert reader.status(method, path.format(name=name, id="0" * 64)) == 403, path
    assert_refused(reader.run("fn", "delete", "--name", name), "read")
    assert server.contents() == before


def test_a_reader_gets_no_secret_archive_volume_or_body(server, name, recorder, tmp_path):
    server.cli("secret", "create", "--name", name, "--from-literal", "password=hush")
    server.deploy(name, "--volume", f"{name}:/data", code=server.large_zip(saying("large")))
    archive = archive_id(server, server.package_of(name), "deployment")
    function = recorder()
    letter = function.submit("?status=400", b"hush", {"X-Key": "hush"})
    function.await_dead_letters(1)

    reader = Holder(server, name, *READ)
    for path in (
        f"archives/{archive}",
        f"volumes/{name}",
        "queue",
        f"deadletters/show?id={letter}",
    ):
        assert request(server, "GET", f"/v2/{path}")[0] == 200, path
        assert reader.status("GET", path) == 403, path
    server.create("packages", package(server, name, deployment=inline(b"hush = 1")))
    for path in ("secrets", f"secrets/{name}", "packages", f"packages/{name}", "deadletters/list"):
        answer = request(reader, "GET", f"/v2/{path}")[2]
        assert b"hush" not in answer and b"aHVza" not in answer, path
    assert name in reader.cli("secret", "list")
    assert letter in reader.cli("fn", "dlq", "list")
    assert reader.run("export", "-o", tmp_path / "backup.tar").returncode == 1
    assert not (tmp_path / "backup.tar").exists()
