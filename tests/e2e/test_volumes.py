"""What a function writes to a volume lasts, and what it writes elsewhere is warned of."""

import contextlib
import threading

import pytest

from tests.e2e.backups import Backup
from tests.e2e.building import folder_of
from tests.e2e.install import assert_refused, row
from tests.harness.clients import wait_until

ONE_MACHINE = pytest.mark.one_machine(
    "a cluster's volumes are claims, which its own tools look after"
)
COUNTER = """\
import os, sqlite3
from flask import Flask

app = Flask(__name__)
database = sqlite3.connect(os.environ["DATABASE"], isolation_level=None, timeout=30)
database.execute("PRAGMA journal_mode=WAL")
database.execute("CREATE TABLE IF NOT EXISTS calls (ballast)")

@app.get("/")
def count():
    database.execute("INSERT INTO calls VALUES (randomblob(9000))")
    return str(database.execute("SELECT count(*) FROM calls").fetchone()[0])

@app.get("/check")
def check():
    return database.execute("PRAGMA integrity_check").fetchone()[0]
"""


def deploy(server, name, database, *flags, **files):
    folder = folder_of(server, {"app.py": COUNTER, **files})
    done = server.run("deploy", folder, "--name", name, "-e", f"DATABASE={database}", *flags)
    assert done.returncode == 0, done.stderr
    server.expect(200, f"/{name}/check")
    return done.stdout + done.stderr


def count(server, name):
    return int(server.get(f"/{name}/")[2])


@pytest.fixture
def disk(server, name, release):
    """The test cluster has no provisioner, so this stands in for the disk that one would make."""
    if not release:
        yield
        return
    spec = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": server.namespace, "name": name},
        "local": {"path": str(server.folder / name)},
        "nodeAffinity": {
            "required": {
                "nodeSelectorTerms": [
                    {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
                ]
            }
        },
    }
    (server.folder / name).mkdir()
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": spec,
    }
    release.kubernetes.objects().create("persistentvolumes", volume)
    yield
    release.kubernetes.objects().delete("persistentvolumes", name)


@pytest.mark.usefixtures("disk")
@pytest.mark.parametrize(
    ("database", "path"),
    [("/data/shop.db", "/data"), ("shop.db", "shop.db")],
    ids=["folder", "file"],
)
def test_a_database_in_a_volume_outlasts_updates_and_its_function(server, name, database, path):
    volume = ["--volume", f"{name}:{path}"]
    assert "--volume" not in deploy(server, name, database, *volume)
    assert [count(server, name) for _ in range(2)] == [1, 2]
    deploy(server, name, database, VERSION="2")
    assert count(server, name) == 3
    assert f"shared with function '{name}'" in deploy(server, f"{name}-b", database, *volume)
    server.cli("fn", "delete", "--name", name)
    assert count(server, f"{name}-b") == 4
    assert "warning" not in server.status(f"{name}-b")


def test_a_database_outside_a_volume_is_warned_of_until_it_is_moved(server, name):
    assert "--volume NAME:shop.db" in deploy(server, name, "shop.db")
    assert "shop.db" in server.cli("fn", "describe", "--name", name)
    assert "--volume" not in deploy(server, name, "/tmp/scratch.db")
    assert "warning" not in server.status(name)


@ONE_MACHINE
def test_so_is_a_file_that_a_call_writes_in_the_instances_folder(server, name):
    server.deploy(
        name,
        code=server.write("a.py", "def main(): return str(open('orders.csv', 'a').write('a'))"),
    )
    assert "warning" not in server.status(name)
    server.expect(200, f"/{name}")
    warning = wait_until(lambda: server.status(name).get("warning"), "the warning")
    assert "orders.csv" in warning
    assert "--volume" in warning


@ONE_MACHINE
def test_a_folder_of_the_package_is_the_volumes_first_content_only(server, name):
    code = """\
import os
FILE = os.path.dirname(__file__) + "/notes/a"
def main():
    open(FILE, "a").write("+")
    return open(FILE).read()
"""
    for shipped, expected in (("one", b"one+"), ("two", b"one++")):
        server.cli(
            "deploy",
            folder_of(server, {"main.py": code, "notes/a": shipped}),
            "--name",
            name,
            "--volume",
            f"{name}:notes",
        )
        assert server.get(f"/{name}")[2] == expected


@ONE_MACHINE
def test_a_volume_hides_no_code_and_a_link_that_is_replaced_is_warned_of(server, name):
    assert "NAME:lib/a.db" in deploy(server, name, "lib/a.db", **{"lib/tools.py": ""})
    assert "NAME:data\n" in deploy(server, name, "data/a.db", **{"data/.keep": ""})
    files = {"main.py": "def main(): pass", "lib/tools.py": ""}
    done = server.run(
        "deploy", folder_of(server, files), "--name", f"{name}-b", "--volume", f"{name}:lib"
    )
    assert_refused(done, "lib/tools.py")
    replacing = {"app.py": COUNTER + "os.remove('uploads'); os.mkdir('uploads')"}
    assert "replaced uploads" in deploy(
        server, name, ":memory:", "--volume", f"{name}:uploads", **replacing
    )


SAVING = """
@app.get("/save/<word>")
def save(word):
    before = open("a.json").read()
    with open("new.tmp", "w") as file:
        file.write(word)
    os.replace("new.tmp", "a.json")
    return before
"""


@ONE_MACHINE
def test_a_file_that_is_saved_by_renaming_another_over_it_lasts(server, name):
    files = {"app.py": COUNTER + SAVING, "a.json": "seed"}
    deploy(server, name, ":memory:", "--volume", f"{name}:a.json", **files)
    assert [server.get(f"/{name}/save/{it}")[2] for it in ("one", "two")] == [b"seed", b"one"]
    kept = server.data / "volumes/default" / name / "a.json"
    wait_until(lambda: kept.read_text() == "two", "the volume to have what was saved")
    said = deploy(server, name, ":memory:", "-e", "ANEW=1", **files)
    assert server.get(f"/{name}/save/three")[2] == b"two" and "replaced" not in said


@ONE_MACHINE
def test_a_function_sees_no_other_volume_and_none_is_deleted_while_in_use(server, name):
    deploy(server, name, "/data/shop.db", "--volume", f"{name}:/data")
    stored = server.data / "volumes/default" / name
    assert (stored / "shop.db").exists()
    code = (
        f"import os\ndef main(): return str([os.path.exists(it) for it in ('/data', '{stored}')])"
    )
    server.deploy(f"{name}-b", "--volume", f"{name}-b:/own", code=server.write("a.py", code))
    assert server.get(f"/{name}-b")[2] == b"[False, False]"
    assert row(server.cli("volume", "list"), name)["FUNCTIONS"] == name
    assert_refused(server.run("volume", "delete", "--name", name), f"--volume {name}-")
    deploy(server, name, ":memory:", "--volume", f"{name}-")
    server.cli("volume", "delete", "--name", name)
    assert not stored.exists()
    for wrong in ("..", "a/../..", name):
        assert server.run("volume", "delete", "--name", wrong).returncode == 1


@ONE_MACHINE
def test_a_backup_under_load_has_a_whole_database_and_never_replaces_one(start, tmp_path):
    old, new, file = start(), start(), tmp_path / "backup.tar"
    deploy(old, "shop", "/data/shop.db", "--volume", "shop:/data")
    (old.data / "volumes/default/shop/leak").symlink_to(old.data / "token")
    (old.data / "volumes/default/shop/torn.db").write_bytes(torn := b"SQLite format 3\0" * 99)
    before, stop = max(count(old, "shop") for _ in range(20)), threading.Event()
    writer = threading.Thread(target=lambda: [count(old, "shop") for _ in iter(stop.is_set, True)])
    with contextlib.ExitStack() as stack:
        writer.start()
        stack.callback(writer.join)
        stack.callback(stop.set)
        assert "1 volume" in old.cli("export", "-o", file)
    assert old.token.encode() not in file.read_bytes()
    assert "Restored volume" in new.cli("import", file, "--overwrite", "--wait")
    assert new.get("/shop/check")[2] == b"ok"
    assert (new.data / "volumes/default/shop/torn.db").read_bytes() == torn
    assert before < (restored := count(new, "shop")) <= count(old, "shop")
    assert "stays as it is" in "".join(
        (done := new.run("import", file, "--overwrite")).stdout + done.stderr
    )
    assert count(new, "shop") == restored + 1

    damaged = Backup(file)
    (member,) = (name for name in damaged.files if name.startswith("volumes/"))
    damaged.files[member] += b"\0"
    file.write_bytes(damaged.to_bytes())
    assert_refused(new.run("import", file), "damaged", "volume")
