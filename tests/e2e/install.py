"""A running `fissile serve`, and the things that tests do to it again and again."""

import random
import re
import shlex
import sys
import uuid
import zipfile
from pathlib import Path

from harness.servers import ROOT, Server, wait_until

EXAMPLES = ROOT / "examples"
PROBE = Path(__file__).with_name("probe.py")
EXECUTOR_TYPES = ["poolmgr", "newdeploy", "container"]
COLLECTIONS = ["environments", "packages", "functions", "triggers/http", "secrets", "configmaps"]
INLINE_LIMIT = 256 * 1024
BROKEN = "raise RuntimeError('no database')"


class Install(Server):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.routers = [self]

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
        self.cli("env", "create", "--name", name, "--image", image, *flags)

    def deploy(self, name, *flags, kind="poolmgr", env="python", code=None):
        """A function, by default the probe, which every router serves at `/<name>`."""
        source = code_flags(kind, code or self.probe())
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

    def try_update(self, name, *flags, kind="poolmgr", code=None):
        verb = "update-container" if kind == "container" else "update"
        source = code_flags(kind, code) if code else []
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

    def pids(self, function):
        """Of the function's instances, the draining ones too."""
        return {pod["pid"] for pod in self.read(f"functions/{function}/pods")}

    def await_instances(self, function, count, timeout=30):
        wait_until(lambda: len(self.pids(function)) == count, f"{count} instances", timeout)
        return self.pids(function)

    def warm(self, environment):
        pods = self.read(f"environments/{environment}/pods")
        return {pod["pid"] for pod in pods if pod["state"] == "Warm"}

    def await_pool(self, environment, size):
        wait_until(lambda: len(self.warm(environment)) == size, f"a pool of {size}", 60)
        return self.warm(environment)

    def cold_starts(self, function):
        return self.metric("fission_function_cold_starts_total", function_name=function)

    def archives(self):
        return {path.name for path in (self.data / "archives").rglob("*") if path.is_file()}

    def contents(self):
        """All that users have stored, without the status that the server adds."""
        resources = {
            (collection, found["metadata"]["uid"]): (
                found["metadata"]["name"],
                {key: value for key, value in found.items() if key not in ("metadata", "status")},
            )
            for collection in COLLECTIONS
            for found in self.read(collection)
        }
        return resources, self.archives()


def code_flags(kind, code):
    if kind == "container":
        return ["--command", shlex.join([sys.executable, str(code)])]
    return ["--code", code]


def is_running(pid):
    """A zombie does not count: who reaps an orphan, and when, is up to the machine."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def await_end(*pids):
    wait_until(lambda: not any(map(is_running, pids)), f"the end of processes {pids}")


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
    return [{name: line[start:end].strip() for name, start, end in spans} for line in lines]


def row(text, name):
    (found,) = (cells for cells in table(text) if cells["NAME"] == name)
    return found
