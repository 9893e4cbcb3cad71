"""An install on either target, and the things that tests do to it again and again."""

import contextlib
import hashlib
import os
import random
import re
import signal
import uuid
import zipfile
from abc import ABC, abstractmethod
from pathlib import Path

from tests.harness.clients import ROOT, wait_until

EXAMPLES = ROOT / "examples"
PROBE = Path(__file__).with_name("probe.py")
EXECUTOR_TYPES = ["poolmgr", "newdeploy", "container"]
COLLECTIONS = ["environments", "packages", "functions", "triggers/http", "secrets", "configmaps"]
INLINE_LIMIT = 256 * 1024
CLUSTERS_OWN = "kube-root-ca.crt"  # A config map that Kubernetes puts in every namespace.
BROKEN = "raise RuntimeError('no database')"


class Install(ABC):
    """Mixed into a `harness.clients.Client`. The abstract methods are where the targets differ."""

    @abstractmethod
    def use_routers(self, count):
        """Makes `routers` this many. The install's own `get` goes to the first."""

    @abstractmethod
    def image(self, runtime):
        """The image of `python` or `nodejs`."""

    @abstractmethod
    def container_flags(self, code):
        """What makes a container function of a Python program."""

    @abstractmethod
    def soon(self, condition, what):
        """`serve` acts on a write before it answers it, and a cluster's components just after."""

    @abstractmethod
    def identify(self, listed):
        """What the probe calls the instance that the API lists like this."""

    @abstractmethod
    def is_running(self, instance): ...

    @abstractmethod
    def kill_instance(self, instance): ...

    @abstractmethod
    def executor_paused(self):
        """A context in which the executor does not answer."""

    @abstractmethod
    def archive_file(self, digest): ...

    @abstractmethod
    def archives(self):
        """The digests of what is in archive storage."""

    def write(self, name, content):
        """A file with this name, in a folder of its own."""
        path = self.folder / "files" / uuid.uuid4().hex / name
        path.parent.mkdir(parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def probe(self, version="v1", on_load=""):
        """The probe's source, which reports `version` and runs `on_load` as it loads."""
        setting = f"VERSION = {version!r}\n{on_load}"
        return self.write("probe.py", PROBE.read_text().replace('VERSION = "v1"', setting))

    def zip(self, members):
        path = self.write("code.zip", b"")
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path

    def large_zip(self, source):
        """A zip with `source` as `main.py`, too large to be inline and unlike any other."""
        return self.zip({"main.py": source, "ballast": random.randbytes(2 * INLINE_LIMIT)})

    def add_environment(self, name, *flags, image="python"):
        self.cli("env", "create", "--name", name, "--image", self.image(image), *flags)

    def code_flags(self, kind, code):
        return self.container_flags(code) if kind == "container" else ["--code", code]

    def deploy(self, name, *flags, kind="poolmgr", env="python", code=None):
        """A function, by default the probe, which every router serves at `/<name>`."""
        source = self.code_flags(kind, code or self.probe())
        if kind == "container":
            self.cli("fn", "run-container", "--name", name, *source, *flags)
        else:
            source += ["--env", env, "--executortype", kind]
            self.cli("fn", "create", "--name", name, *source, *flags)
        self.route(name)

    def route(self, name):
        path = f"/{name}"
        methods = ["--method", "GET", "--method", "POST"]
        self.cli("route", "create", "--name", name, "--function", name, "--url", path, *methods)
        self.await_route(path)

    def await_route(self, path):
        """A method that the route lacks shows it without starting an instance."""
        wait_until(
            lambda: all(router.get(path, method="DELETE")[0] == 405 for router in self.routers),
            f"the route {path}",
        )

    def expect(self, status, path, **options):
        """The first router has taken up a change that gives a request this status."""
        self.soon(lambda: self.get(path, **options)[0] == status, f"{status} from {path}")

    def try_update(self, name, *flags, kind="poolmgr", code=None):
        verb = "update-container" if kind == "container" else "update"
        source = self.code_flags(kind, code) if code else []
        return self.run("fn", verb, "--name", name, *source, *flags)

    def update(self, name, *flags, **options):
        done = self.try_update(name, *flags, **options)
        assert done.returncode == 0, done.stderr

    def read(self, path):
        status, found = self.api("GET", f"/v2/{path}")
        assert status == 200, found
        return found

    def create(self, collection, resource):
        status, metadata = self.api("POST", f"/v2/{collection}", resource)
        assert status == 201, metadata
        return metadata

    def edit(self, path, **spec):
        """Sets members of a resource's spec through the API, whatever its status does meanwhile."""
        resource = self.read(path)
        del resource["metadata"]["resourceVersion"]
        resource["spec"].update(spec)
        status, answer = self.api("PUT", f"/v2/{path}", resource)
        assert status == 200, answer

    def package_of(self, function):
        return self.read(f"functions/{function}")["spec"]["package"]["packageref"]["name"]

    def status(self, function):
        return self.read(f"functions/{function}").get("status", {})

    def await_phase(self, function, phase):
        wait_until(lambda: self.status(function).get("phase") == phase, f"the phase {phase}")

    def condition(self, path, kind):
        conditions = self.read(path).get("status", {}).get("conditions", [])
        return next((found for found in conditions if found["type"] == kind), {})

    def instances(self, function):
        """The draining ones too."""
        return set(map(self.identify, self.read(f"functions/{function}/pods")))

    def await_instances(self, function, count, timeout=60):
        def counted():
            found = self.instances(function)
            return [found] if len(found) == count else None

        return wait_until(counted, f"{count} instances", timeout)[0]

    def await_end(self, *instances):
        wait_until(lambda: not any(map(self.is_running, instances)), f"the end of {instances}")

    def warm(self, environment):
        pods = self.read(f"environments/{environment}/pods")
        return {self.identify(pod) for pod in pods if pod["state"] == "Warm"}

    def await_pool(self, environment, size):
        wait_until(lambda: len(self.warm(environment)) == size, f"a pool of {size}")
        return self.warm(environment)

    def cold_starts(self, function):
        return self.metric("fission_function_cold_starts_total", function_name=function)

    def contents(self):
        """All that users have stored, without the status that the server adds."""
        resources = {
            (collection, found["metadata"]["uid"]): (
                found["metadata"]["name"],
                {key: value for key, value in found.items() if key not in ("metadata", "status")},
            )
            for collection in COLLECTIONS
            for found in self.read(collection)
            if found["metadata"]["name"] != CLUSTERS_OWN
        }
        return resources, self.archives()


@contextlib.contextmanager
def stopped(process):
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGCONT)


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def assert_refused(done, *fragments):
    """The command failed with one message, which holds each fragment."""
    assert done.returncode == 1, (done.stdout, done.stderr)
    assert len(re.findall(r"^Error: ", done.stderr, re.MULTILINE)) == 1, done.stderr
    assert "panicked" not in done.stderr
    assert not re.search(r"' (created|updated|deleted)$", done.stdout, re.MULTILINE), done.stdout
    for fragment in fragments:
        assert str(fragment) in done.stderr


def table(text):
    """The rows of a printed table, each by its headings. Cells may be empty or hold spaces."""
    head, *lines = text.splitlines()
    starts = [heading.start() for heading in re.finditer(r"\S+", head)]
    spans = list(zip(head.split(), starts, [*starts[1:], None], strict=True))
    rows = [{name: line[start:end].strip() for name, start, end in spans} for line in lines]
    return [cells for cells in rows if cells.get("NAME") != CLUSTERS_OWN]


def row(text, name):
    (found,) = (cells for cells in table(text) if cells["NAME"] == name)
    return found
