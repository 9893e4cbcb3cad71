"""A user's project with a spec folder, and the documents that go in it."""

import contextlib
import json
import os
import subprocess
import uuid

import pytest
import yaml

from tests.e2e.archiving import saying
from tests.e2e.install import CLUSTERS_OWN
from tests.harness.clients import binary

__all__ = ["project"]

UID = "0b7c1f52-3d1e-4a86-9f04-6c2a5e8d7b19"
OTHER_UID = "5d0a9c44-71be-4f3a-8a27-e19b6f0c3d52"
BY_HAND = ("fn", "create", "--env", "python", "--code", "a.py", "--name")
UNCHANGED = "Everything up to date."
COLLECTIONS = {
    "Secret": "secrets",
    "ConfigMap": "configmaps",
    "Environment": "environments",
    "Package": "packages",
    "Function": "functions",
    "FunctionVersion": "functionversions",
    "FunctionAlias": "functionaliases",
    "HTTPTrigger": "triggers/http",
    "TimeTrigger": "triggers/time",
    "MessageQueueTrigger": "triggers/messagequeue",
    "KubernetesWatchTrigger": "watches",
    "CanaryConfig": "canaryconfigs",
}
YEARLY = "0 0 1 1 *"

same_on_a_cluster = pytest.mark.one_machine("the CLI makes the same calls to either kind of API")


def resource(kind, name, **spec):
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def settings(kind, name, **members):
    """A Secret or a ConfigMap."""
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **members}


def environment(image="python", **spec):
    return resource("Environment", "python", version=3, runtime={"image": image}, **spec)


def archive(name, *include, **members):
    return {"kind": "ArchiveUploadSpec", "name": name, "include": list(include), **members}


def package(name, part="deployment", **spec):
    """Its code is the archive of the same name."""
    spec[part] = {"type": "url", "url": f"archive://{name}"}
    return resource("Package", name, environment={"name": "python"}, **spec)


def function(name, **spec):
    """Its code is the package of the same name."""
    spec["package"] = {"packageref": {"name": name}}
    spec["InvokeStrategy"] = {"ExecutionStrategy": {"ExecutorType": "poolmgr"}}
    spec.setdefault("functionTimeout", 60)
    return resource("Function", name, environment={"name": "python"}, **spec)


def trigger(kind, name, **spec):
    """It calls the function of the same name."""
    return resource(kind, name, functionref={"type": "name", "name": name}, **spec)


def route(name):
    return trigger("HTTPTrigger", name, relativeurl=f"/{name}", methods=["GET"])


def dump(*documents, **style):
    return yaml.safe_dump_all(documents, **{"sort_keys": False, "allow_unicode": True, **style})


def changes(output):
    """The lines that say what a command did."""
    return [line for line in output.splitlines() if line[:1].isdigit() or line == UNCHANGED]


class Project:
    """Commands run in `root`, against `namespace`."""

    def __init__(self, server, root, namespace, uid=UID):
        self.server, self.root, self.namespace = server, root, namespace
        self.specs = root / "specs"
        config = {"apiVersion": "fission.io/v1", "kind": "DeploymentConfig", "name": "shop"}
        self.declare("fission-deployment-config", config | {"uid": uid})

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def declare(self, stem, *documents):
        return self.write(f"specs/{stem}.yaml", dump(*documents))

    def add_function(self, name, text="v1", **spec):
        """A function that answers `text` at `/<name>`, and all that it needs."""
        self.write(f"{name}.py", saying(text))
        self.declare("env", environment(self.server.image("python")))
        self.declare(
            name, archive(name, f"{name}.py"), package(name), function(name, **spec), route(name)
        )

    def _run(self, words, env):
        command = [binary().resolve(), *words]
        return subprocess.run(
            command, cwd=self.root, env=env, capture_output=True, text=True, timeout=300
        )

    def run(self, *words):
        scope = {"FISSION_DEFAULT_NAMESPACE": self.namespace}
        return self._run(words, os.environ | self.server.client_env | scope)

    def offline(self, *words):
        """A command that can find neither a server nor a cluster."""
        return self._run(words, {"HOME": str(self.root.parent)})

    def cli(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def apply(self, *flags):
        return changes(self.cli("spec", "apply", *flags))

    def objects(self, namespace=None):
        """What the namespace holds, by kind and name."""
        return {
            (kind, found["metadata"]["name"]): found
            for kind, collection in COLLECTIONS.items()
            for found in self.server.read(f"{collection}?namespace={namespace or self.namespace}")
            if found["metadata"]["name"] != CLUSTERS_OWN
        }

    def names(self, kind, namespace=None):
        return sorted(name for found, name in self.objects(namespace) if found == kind)

    def stored(self):
        """The objects without what differs from one namespace or moment to the next."""
        objects = self.objects()
        for found in objects.values():
            found.pop("status", None)
            metadata = found["metadata"]
            found["metadata"] = {key: metadata.get(key, {}) for key in ("labels", "annotations")}
            found.get("spec", {}).get("package", {}).get("packageref", {}).pop(
                "resourceversion", None
            )
        return {
            key: json.loads(json.dumps(found).replace(self.namespace, ""))
            for key, found in objects.items()
        }

    def generations(self):
        """What changes when an object is made again or gets another spec."""
        return {
            key: (found["metadata"]["uid"], found["metadata"].get("generation"))
            for key, found in self.objects().items()
        }

    def close(self):
        for kind, name in reversed(self.objects()):
            self.server.api("DELETE", f"/v2/{COLLECTIONS[kind]}/{name}?namespace={self.namespace}")


@pytest.fixture
def project(server, tmp_path):
    """In a namespace of its own, and a folder whose name has a space and an accent."""
    namespace = server.add_namespace(f"spec-{uuid.uuid4().hex[:8]}")
    with contextlib.closing(Project(server, tmp_path / "mon café", namespace)) as project:
        yield project
