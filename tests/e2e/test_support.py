"""`version` and `support dump`: what goes into a report of a fault."""

import base64
import contextlib
import re
import zipfile

import pytest
import yaml

from tests.e2e.commandline import Offline
from tests.e2e.install import assert_refused
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster's dump has all namespaces, and so other tests'")

CODE = "def main():\n    print('a line', 'of the log')\n    return 'private-code'\n"
PRIVATE = ["private-secret", "private-variable", "private-runtime", "private-builder"]
PRIVATE += ["private-code", "private-applied", "private-container", "private-broker"]
PRIVATE += ["private-copy", "private-command"]


@pytest.fixture
def offline(tmp_path):
    with contextlib.closing(Offline(tmp_path)) as offline:
        yield offline


@pytest.fixture(scope="module")
def server(server):
    variables = ["--runtime-env", "A=private-runtime", "--builder-env", "B=private-builder"]
    variables += ["--buildcmd", "build --token private-command"]
    server.add_environment("tuned", "--poolsize", "0", *variables)
    applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"key": "private-applied"}'}
    applied["kapp.k14s.io/original"] = "private-copy"
    metadata = {"name": "vault", "annotations": applied}
    server.create("secrets", {"metadata": metadata, "stringData": {"key": "private-secret"}})
    flags = ["--secret", "vault", "-e", "DATABASE=private-variable"]
    server.deploy("teller", *flags, env="tuned", code=server.write("teller.py", CODE))
    flags = ["--name", "boxed", "-e", "C=private-container", "--no-wait", "-n", "branch"]
    server.cli("fn", "run-container", *flags, *server.container_flags(server.probe()))
    flags = ["--mqtype", "stan", "--topic", "orders", "--metadata", "password=private-broker"]
    server.cli("mqt", "create", "--function", "teller", *flags)
    server.cli("fn", "test", "--name", "teller")
    wait_until(lambda: server.cli("fn", "log", "--name", "teller"), "the log")
    return server


def test_version_has_the_clients_and_the_servers(server):
    number = server.cli("--version").split()[-1]
    versions = yaml.safe_load(server.cli("version"))
    assert list(versions) == ["client", "server"]
    for side in versions.values():
        assert list(side["fission/core"]) == ["BuildDate", "GitCommit", "Version"]
        assert side["fission/core"]["Version"].removeprefix("v") == number


@pytest.mark.parametrize("flags", [[], ["--client-only"]])
def test_version_needs_no_server(offline, flags):
    versions = yaml.safe_load(offline.cli("version", *flags))
    assert versions["client"]["fission/core"]["Version"]
    assert not versions.get("server")


def dump_of(server, folder):
    """The zip's files, by name."""
    output = server.cli("support", "dump", "-o", folder)
    (path,) = folder.iterdir()
    assert re.fullmatch(r"fission-dump_.+\.zip", path.name)
    assert str(path) in output
    with zipfile.ZipFile(path) as dump:
        return {name: dump.read(name).decode() for name in dump.namelist()}


def test_a_dump_has_the_version_objects_instances_and_logs(server, tmp_path):
    text = "\n".join(dump_of(server, tmp_path).values())
    (instance,) = server.read("functions/teller/pods")
    number = server.cli("--version").split()[-1]
    for part in (number, "tuned", "/teller", "boxed", "DATABASE", instance["name"]):
        assert part in text
    assert "a line of the log" in text


def test_a_dump_has_no_secret_code_value_of_a_variable_or_token(server, tmp_path):
    files = dump_of(server, tmp_path)
    private = [*PRIVATE, server.token]
    private += [base64.b64encode(text.encode()).decode()[:16] for text in (*private, CODE)]
    assert [(name, part) for name, text in files.items() for part in private if part in text] == []


def test_nozip_gives_the_same_files_in_a_folder(server, tmp_path, monkeypatch):
    zipped = {name.rsplit("/")[-1] for name in dump_of(server, tmp_path / "zipped")} - {""}
    monkeypatch.chdir(tmp_path)
    server.cli("support", "dump", "--nozip")
    (folder,) = (tmp_path / "fission-dump").iterdir()
    assert {path.name for path in folder.rglob("*") if path.is_file()} == zipped
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_place_that_cannot_be_written_is_named(server):
    file = server.write("a-file", "")
    assert_refused(server.run("support", "dump", "-o", file), file)
