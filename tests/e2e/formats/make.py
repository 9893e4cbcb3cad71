"""Makes the fixture of a new format, with the binary under test:

    .venv/bin/python -m tests.e2e.formats.make NUMBER

A fixture is a data folder, an export of it, and the objects that the API listed. It is never
edited: it stands for the installs that exist. Its functions are shell scripts, which need no
download and do not age.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.e2e.archiving import BUILD, package, upload
from tests.e2e.backups import PASSWORD, stored_objects
from tests.e2e.canaries import Canary
from tests.e2e.deliveries import ASYNC, accepted, dead_letters
from tests.e2e.on_machine import MachineInstall
from tests.harness.clients import ROOT, wait_until

FORMATS = Path(__file__).parent
DATABASES = ("store.db", "queue.db", "logs.db", "figures.db")
TOKEN = "the-token-of-a-fixture-which-is-no-secret"
# No age limit is over a week. So that the queued call's fate does not depend on the date, it is
# too old from the start.
MAX_AGE = 5
LATER = """\
#!/bin/sh
body=$(cat)
if [ -n "$NOTES" ]; then echo "$body $QUERY_STRING $HTTP_X_COLOUR" >> "$NOTES"
elif [ "$body" = queued ]; then sleep 600
else exit 1
fi
"""


def printing(text):
    return f'#!/bin/sh\nprintf "{text}"\n'


def furnish(install):
    def create(command, name, *flags):
        install.cli(command, "create", "--name", name, *flags)

    def function(name, code, *flags):
        create("fn", name, "--env", "binary", "--code", install.write("main.sh", code), *flags)

    for namespace in ("default", "shop"):
        install.add_environment("binary", "--poolsize", "0", "-n", namespace, image="binary")
    password = install.write("password", PASSWORD)
    create("secret", "vault", "--from-literal", "WORD=hush", "--from-file", password)
    create("configmap", "paint", "--from-literal", "COLOUR=grün")
    references = ["--env-from-secret", "vault/WORD", "--env-from-configmap", "paint"]
    function("inline", printing("$WORD $COLOUR"), *references, "--labels", "team=a")
    function("inline", printing("shop"), "-n", "shop")
    create("route", "shop", "--function", "inline", "--url", "/shop", "-n", "shop")

    archive = upload(install, install.zip({"main.sh": printing("archived")}).read_bytes())
    spec = {"environment": {"name": "binary"}, "deployment": archive, "unknownField": [1]}
    install.create("packages", package(install, "archived", **spec))
    build = 'mkdir -p "$DEPLOY_PKG" && sed s/source/built/ main.sh > "$DEPLOY_PKG/main.sh"'
    source = install.zip({"main.sh": printing("source"), "build.sh": build})
    create("pkg", "built", "--env", "binary", "--src", source, *BUILD)
    for name in ("archived", "built"):
        create("fn", name, "--pkg", name)

    function("broken", printing("last good"))
    wait_until(lambda: "lastGood" in install.status("broken"), "the last good revision")
    no_program = upload(install, install.zip({"a.txt": "a", "b.txt": "b"}).read_bytes())
    install.edit(f"packages/{install.package_of('broken')}", deployment=no_program)
    install.await_phase("broken", "Failed")

    function(
        "keeper",
        "#!/bin/sh\n[ -e /data/a ] || printf kept >/data/a\ncat /data/a\necho WARN kept >&2\n",
        "--volume",
        "kept:/data",
    )
    install.cli("fn", "test", "--name", "keeper")
    install.update("keeper", code=install.write("main.sh", "#!/bin/sh\ncat /data/a\n"))

    function("moved", printing("first"))
    install.cli("fn", "publish", "--name", "moved")
    install.update("moved", code=install.write("main.sh", printing("second")))
    install.cli("fn", "publish", "--name", "moved")
    create("alias", "prod", "--function", "moved", "--version", "1")
    install.cli("alias", "update", "--name", "prod", "--version", "2")
    create("route", "prod", "--function", "moved:prod", "--url", "/prod")

    function("later", LATER, "--async-retry-max-attempts", "1", "--async-max-age", f"{MAX_AGE}s")
    for name in ("inline", "archived", "built", "broken", "keeper", "moved", "later"):
        install.route(name)
    install.cli("route", "update", "--name", "later", "--async-header")
    for name in ("old", "new"):
        function(name, printing(name))
    Canary(install, "running").create(interval="1h").await_steps(50)
    create("timer", "yearly", "--function", "old", "--cron", "@yearly", "--maxretries", "2")
    create("mqt", "orders", "--function", "old", "--topic", "orders", "--mqtype", "kafka")
    create("watch", "jobs", "--function", "old", "--type", "job")


def call_later(install, body):
    headers = {**ASYNC, "Host": "example.test", "X-Colour": "red"}
    return accepted(install.get("/later?n=1", method="POST", body=body.encode(), headers=headers))


def make(target, work):
    (work / "data").mkdir()
    (work / "data/token").write_text(TOKEN)
    with closing(MachineInstall(work, "--drain-timeout", "1s")) as install:
        furnish(install)
        calls = {"dead": call_later(install, "dead")}
        wait_until(lambda: dead_letters(install)["messages"], "the dead letter")
        contents = {"objects": list(stored_objects(install).values()), "calls": calls}
        contents["log"] = wait_until(lambda: install.read("functions/keeper/logs"), "the log")
        contents["reader"] = install.cli("token", "create", "--name=reader", "--role=read").strip()
        calls["queued"] = call_later(install, "queued")
        install.cli("export", "-o", work / "export.tar")
    for name in DATABASES:
        # This folds the write-ahead log, which is many times the size, into the file.
        with closing(sqlite3.connect(install.data / name)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    passing = shutil.ignore_patterns(
        "scratch", "incoming", "addresses.json", "*lock", "*.locks", "reserve"
    )
    shutil.copytree(install.data, target / "data", ignore=passing)
    shutil.copy(work / "export.tar", target)
    (target / "contents.json").write_text(json.dumps(contents, indent=1) + "\n")
    for file in filter(Path.is_file, target.rglob("*")):
        for trace in (tempfile.gettempdir() + "/", f"{ROOT}/", f"{Path.home()}/"):
            if trace.encode() in file.read_bytes():
                sys.exit(f"{file} holds '{trace}', which is of this machine")
    time.sleep(MAX_AGE)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    if (FORMATS / sys.argv[1]).exists():
        sys.exit(f"format {sys.argv[1]} has its fixture, and a fixture is never made again")
    with tempfile.TemporaryDirectory() as folder:
        make(FORMATS / sys.argv[1], Path(folder))
