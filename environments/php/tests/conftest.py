"""Starts the PHP runtime as the executor does, and runs the builder as the build manager does."""

import contextlib
import http.client
import io
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from mux_client import CALL, Link, frame, lines
from python_instance import PATIENCE_SECONDS, Answer, Instance

PHP = Path(__file__).parents[1]
KEY = "only-routers-know"


@contextlib.contextmanager
def launched(folder, listener, log=None, **variables):
    """The runtime's process, which is killed afterwards with its workers."""
    process = subprocess.Popen(
        ["php", PHP / "runtime/main.php"],
        env={
            "PATH": os.environ["PATH"],
            "TMPDIR": str(folder),
            "FISSILE_LISTEN_FD": str(listener.fileno()),
            **variables,
        },
        pass_fds=[listener.fileno()],
        cwd=folder,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class PhpInstance(Instance):
    def _start(self, _script, listener, log, variables):
        self._stack = contextlib.ExitStack()
        self.process = self._stack.enter_context(launched(self.folder, listener, log, **variables))

    def _stop(self):
        self._stack.close()

    def specialize(self, code, entry="", **members):
        return super().specialize(code, entry, **{"fileName": "hello.php", **members})

    def load_handler(self, body, before=""):
        self.load(f"<?php {before} function handler($context) {{ extract($context); {body} }}")


class LinkedInstance(PhpInstance):
    """Is loaded with a key, and then called over a link."""

    def specialize(self, code, entry="", **members):
        return super().specialize(code, entry, key=KEY, **members)

    def link(self, *frames):
        link = Link(("127.0.0.1", self.port), KEY, *frames)
        return self._stack.enter_context(contextlib.closing(link))

    def request(self, path="/", method="GET", body=None, headers=None):
        if path == "/v2/specialize":
            return super().request(path, method, body, headers)
        body = body.encode() if isinstance(body, str) else body or b""
        fields = {"Host": "localhost", **(headers or {}), "Content-Length": len(body)}
        head = f"{method} {path}\r\n".encode() + lines(fields.items())
        answer = self.link(frame(CALL, 0, head + body, len(head))).answer(0)
        received = http.client.parse_headers(io.BytesIO(lines(answer.headers)))
        return Answer(answer.status, received, bytes(answer.body))


@dataclass
class Build:
    status: int
    log: str
    output: Path


@pytest.fixture(scope="session")
def launch_php():
    return launched


@pytest.fixture(scope="session")
def new_instance():
    return PhpInstance


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def run(linked=False, **variables):
            return stack.enter_context((LinkedInstance if linked else PhpInstance)(**variables))

        yield run


@pytest.fixture
def php(start):
    return start()


@pytest.fixture
def build(php, tmp_path):
    def run(code):
        source = php.write(code)
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        done = subprocess.run(
            [PHP / "builder/build"],
            env={
                "PATH": os.environ["PATH"],
                "HOME": str(home),
                "TMPDIR": str(home),
                "SRC_PKG": str(source),
                "DEPLOY_PKG": str(home / "output"),
                "COMPOSER_DISABLE_NETWORK": "1",
            },
            cwd=source if source.is_dir() else source.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        return Build(done.returncode, done.stdout, home / "output")

    return run
