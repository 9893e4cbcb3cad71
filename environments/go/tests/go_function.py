"""Builds Go functions with the real builder, and starts them as the launcher does."""

import atexit
import fcntl
import functools
import hashlib
import http.client
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from mux_client import connect

from tests.harness.ports import accepts
from tests.harness.sources import write_source

BUILDER = Path(__file__).parents[1] / "builder"
EXAMPLES = Path(__file__).parents[3] / "examples" / "go"
KEPT = Path.home() / ".cache" / "fissile-tests" / "go"
KEEP_SECONDS = 24 * 3600
PATIENCE_SECONDS = 60


@functools.cache
def prepared_builder():
    """A prepared copy, kept between runs, because preparing compiles the standard library."""
    digest = hashlib.sha256(subprocess.check_output(["go", "version"]))
    for file in sorted(path for path in BUILDER.rglob("*") if path.is_file()):
        digest.update(bytes(file.relative_to(BUILDER)) + b"\0" + file.read_bytes())
    root = KEPT / digest.hexdigest()[:16]
    KEPT.mkdir(parents=True, exist_ok=True)
    with open(KEPT / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=KEPT) as home:
                staged = shutil.copytree(BUILDER, Path(home, "root", "builder"))
                variables = {"PATH": os.environ["PATH"], "HOME": home}
                subprocess.run([staged / "prepare"], cwd=staged, env=variables, check=True)
                staged.parent.rename(root)
        root.touch()
        for other in KEPT.glob("*/"):
            if other.is_dir() and time.time() - other.stat().st_mtime > KEEP_SECONDS:
                shutil.rmtree(other)
    return root / "builder"


@functools.cache
def workspace():
    """One folder for the builds of a test run, so that they share a cache."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


def handler(answer='"hello"', *imports, name="Handler"):
    """A source file whose handler prints the Go expression `answer`."""
    listed = "; ".join(f'"{path}"' for path in ["fmt", "net/http", *imports])
    return (
        f"package main\nimport ({listed})\n"
        f"func {name}(w http.ResponseWriter, r *http.Request) {{ fmt.Fprint(w, {answer}) }}\n"
    )


@dataclass
class Build:
    status: int
    log: str
    output: Path

    @property
    def binary(self):
        assert self.status == 0, self.log
        return self.output / "handler"

    @property
    def failure(self):
        assert self.status != 0, "the build succeeded"
        assert not self.output.exists()
        return self.log

    def answer(self, entry="", path="/"):
        with Instance(self.binary, entry) as instance:
            status, _, text = instance.request(path)
        assert status == 200, text
        return text


def build(source, builder=None, **variables):
    """Builds what `write_source` takes, with no registry."""
    job = Path(tempfile.mkdtemp(prefix="a job's ", dir=workspace()))
    package = job / "source"
    if source == {}:
        package.mkdir()
    write_source(package, source, dedent=True)
    (job / "home").mkdir()
    (job / "tmp").mkdir()
    finished = subprocess.run(
        [(builder or prepared_builder()) / "build"],
        cwd=package if package.is_dir() else job,
        env={
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(job / "home"),
            "TMPDIR": str(job / "tmp"),
            "SRC_PKG": str(package),
            "DEPLOY_PKG": str(job / "output"),
            "FISSILE_BUILD_CACHE": str(workspace() / "cache"),
            "GOPROXY": "off",
            "GOSUMDB": "off",
            **variables,
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not list((job / "tmp").iterdir())
    return Build(finished.returncode, finished.stdout, job / "output")


class Instance:
    def __init__(self, binary, entry="", blocking=False, listener=None, **variables):
        """Takes over `listener`, or else listens on a free port."""
        self._temporary = tempfile.TemporaryDirectory()
        self._log = Path(self._temporary.name, "log")
        ready, theirs = os.pipe()
        listener = listener or socket.create_server(("127.0.0.1", 0))
        with listener, open(self._log, "wb") as log:
            listener.setblocking(blocking)
            self.address = listener.getsockname()
            self.process = subprocess.Popen(
                [binary],
                cwd=binary.parent,
                env={
                    "PATH": os.environ["PATH"],
                    "FISSILE_LISTEN_FD": str(listener.fileno()),
                    "FISSILE_READY_FD": str(theirs),
                    "FISSILE_ENTRY_POINT": entry,
                    **variables,
                },
                pass_fds=[listener.fileno(), theirs],
                stderr=log,
            )
        os.close(theirs)
        self.reported = b""
        with open(ready, "rb", buffering=0) as pipe:
            while select.select([pipe], [], [], PATIENCE_SECONDS)[0]:
                if not (byte := pipe.read(1)):
                    return
                self.reported += byte
        self.__exit__()
        raise AssertionError("the ready descriptor was never closed")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._temporary.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def connect(self):
        assert len(self.reported) == 1, self.log
        return connect(self.address)

    def refuses_connections(self):
        return not accepts(self.address[1])

    def begin(self, path):
        client = self.connect()
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: function\r\n\r\n".encode())
        return client

    def request(self, path="/", method="GET", body=None):
        client = http.client.HTTPConnection("function")
        client.sock = self.connect()
        try:
            client.request(method, path, body)
            response = client.getresponse()
            return response.status, response.headers, response.read().decode()
        finally:
            client.close()


def refusal(binary, entry="", **variables):
    with Instance(binary, entry, **variables) as instance:
        assert instance.reported == b""
        assert instance.process.wait(PATIENCE_SECONDS) == 1
        return instance.log
