"""The release archive: what is in it, and that it serves far from the checkout."""

import configparser
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.e2e.newcomer import *  # noqa: F403
from tests.harness.clients import ROOT, binary, fetch, wait_until
from tests.harness.servers import Server

pytestmark = pytest.mark.one_machine("a cluster is installed from images")

UNIT, SETTINGS = ROOT / "packaging/fissile.service", ROOT / "packaging/fissile.env"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    printed = subprocess.check_output(
        [ROOT / "scripts/dist", tmp_path_factory.mktemp("dist folder")],
        # A debug build is large, so it is compressed lightly.
        env={**os.environ, "FISSILE_BIN": str(binary()), "GZIP": "-1"},
        text=True,
    )
    return Path(printed.strip())


def test_the_archive_has_one_folder_with_all_that_an_install_needs(archive):
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    top = f"fissile-{version}-{platform.machine()}-linux"
    assert archive.name == f"{top}.tar.gz"
    with tarfile.open(archive) as tar:
        members = {Path(member.name).relative_to(top).as_posix(): member for member in tar}
    assert {(member.uid, member.mode) for member in members.values()} == {(0, 0o644), (0, 0o755)}
    for name in (
        *("fissile", "LICENSE", "README.md", "docs/operating.md", "examples/python/hello.py"),
        "THIRD-PARTY.txt",
        *("packaging/fissile.service", "packaging/fissile.socket", "packaging/fissile.env"),
        *("completions/fissile.bash", "completions/_fissile", "completions/fissile.fish"),
    ):
        assert members[name].size > 0


def test_unpacked_by_an_ordinary_user_it_serves_python_and_nodejs(archive, newcomer):
    for path in archive.parent.iterdir():
        shutil.copy(path, newcomer.home)
    newcomer.own(newcomer.home)
    server = newcomer.shell("""
        sha256sum --check --quiet fissile-*.sha256
        tar -xzf fissile-*.tar.gz
        fissile-*/fissile serve &
        echo $!
    """)
    assert Path("/proc", server.strip()).stat().st_uid == newcomer.uid != 0
    note = newcomer.home / ".local/share/fissile/addresses.json"
    wait_until(note.exists, "the server's addresses")
    router = json.loads(note.read_text())["router"]

    for language, file in (("python", "hello.py"), ("nodejs", "hello.js")):
        newcomer.shell(f"""
            cd fissile-*/
            ./fissile env create --name {language} --image {language}
            ./fissile fn create --name {language} --code examples/{language}/{file}
            ./fissile route create --url /{language} --function {language}
        """)
        status, _, body = fetch(router, f"/{language}")
        assert (status, body) == (200, b"Hello, world!\n")
        assert list(newcomer.home.glob(f".cache/fissile/runtimes/{language}-runtime-*"))


def test_the_units_settings_are_the_binarys_with_its_defaults():
    described = subprocess.check_output([binary(), "serve", "--help"], env={}, text=True)
    described = " ".join(described.split())
    settings = dict(re.findall(r"^#(\w+)=(.*)$", SETTINGS.read_text(), re.MULTILINE))
    for name, default in settings.items():
        assert re.search(rf"\[env: {name}=?\] \[default: {re.escape(default)}\]", described), name

    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    drain = int(settings["FISSILE_DRAIN_TIMEOUT"].removesuffix("s"))
    assert unit["Service"].getint("TimeoutStopSec") > drain
    assert unit["Service"]["KillMode"] == "mixed"
    ports = re.findall(
        r"^ListenStream=(.*)$", UNIT.with_suffix(".socket").read_text(), re.MULTILINE
    )
    assert ports == [settings["FISSILE_ROUTER_ADDR"], settings["FISSILE_CONTROL_ADDR"]]


def test_in_a_data_folder_that_others_can_enter_they_can_read_no_database(tmp_path):
    (tmp_path / "data").mkdir(mode=0o755)
    server = Server(tmp_path, prefix=["sh", "-c", 'umask 022 && exec "$@"', "sh"])
    try:
        server.cli("secret", "create", "--name", "db", "--from-literal", "password=hush")
        modes = {path.name: path.stat().st_mode & 0o777 for path in server.data.glob("*.db*")}
    finally:
        server.stop()
    assert modes.keys() >= {"store.db", "store.db-wal", "queue.db", "logs.db", "figures.db"}
    assert set(modes.values()) == {0o600}
