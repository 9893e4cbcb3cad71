"""An install with something of every kind, and the file that `export` makes of it."""

import io
import json
import tarfile

from tests.e2e.archiving import BUILD, saying, sha256, source_zip
from tests.e2e.canaries import Canary
from tests.e2e.install import COLLECTIONS

EVERY_COLLECTION = [*COLLECTIONS, "triggers/time", "triggers/messagequeue", "watches"]
EVERY_COLLECTION += ["canaryconfigs", "functionversions", "functionaliases"]
PASSWORD = b"\xff\x00 not text"
TELLER = """\
import os
def main():
    return os.environ["WORD"] + " " + os.environ["COLOUR"]
"""


def furnish(install):
    """`shop` has a function `old` too, with other code than the one in `default`."""

    def create(command, name, *flags):
        install.cli(command, "create", "--name", name, *flags)

    def function(name, *flags):
        create("fn", name, "--env", "python", "--no-wait", *flags)

    for namespace in ("default", "shop"):
        install.add_environment("python", "--poolsize", "0", "--labels", "a=1", "-n", namespace)
    password = install.write("password", PASSWORD)
    create("secret", "vault", "--from-literal", "WORD=hush", "--from-file", password)
    create("configmap", "paint", "--from-literal", "COLOUR=grün")
    references = ["--env-from-secret", "vault/WORD", "--env-from-configmap", "paint"]
    function("teller", "--code", install.write("a.py", TELLER), *references, "--url", "/teller")
    function("stored", "--deploy", install.large_zip(saying("stored")), "--url", "/stored")
    create("pkg", "built", "--env", "python", "--src", source_zip(install, "built"), *BUILD)
    function("built", "--pkg", "built", "--url", "/built")
    for name in ("old", "new"):
        function(name, "--code", install.write("a.py", saying(name)))
    function("old", "--code", install.write("a.py", saying("shop")), "--url", "/shop", "-n", "shop")
    create("timer", "yearly", "--function", "old", "--cron", "@yearly", "--maxretries", "2")
    create("mqt", "orders", "--function", "old", "--topic", "orders", "--mqtype", "stan")
    create("watch", "jobs", "--function", "old", "--type", "job")
    Canary(install, "running").create(interval="1h").await_steps(50)
    Canary(install, "ended").create(interval="1h").command("abort")


def stored_objects(install):
    """By kind, namespace and name, as the server has them."""
    return {
        (found["kind"], found["metadata"]["namespace"], found["metadata"]["name"]): found
        for collection in EVERY_COLLECTION
        for found in install.read(collection)
    }


def settings_of(install):
    """The same, with only what users have written."""
    objects = stored_objects(install)
    for found in objects.values():
        found["metadata"] = {key: found["metadata"].get(key) for key in ("labels", "annotations")}
        found.pop("status", None)
        found.get("spec", {}).get("package", {}).get("packageref", {}).pop("resourceversion", None)
    return objects


class Backup:
    """A file's contents, to look at or to change."""

    def __init__(self, path):
        with tarfile.open(path) as tar:
            self.files = {one.name: tar.extractfile(one).read() for one in tar if one.isfile()}
        manifest = self.files.pop("manifest.json")
        assert self.files.pop("manifest.sha256").decode() == sha256(manifest)
        self.manifest = json.loads(manifest)

    def objects(self, kind=None):
        return [found for found in self.manifest["objects"] if kind in (None, found["kind"])]

    def to_bytes(self):
        content, manifest = io.BytesIO(), json.dumps(self.manifest).encode()
        checksum = sha256(manifest).encode()
        files = {"manifest.json": manifest, **self.files, "manifest.sha256": checksum}
        with tarfile.open(fileobj=content, mode="w") as tar:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return content.getvalue()
