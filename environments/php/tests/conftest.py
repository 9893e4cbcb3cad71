"""Starts the PHP runtime as the executor does, and runs the builder as the build manager does."""

import contextlib
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from python_instance import PATIENCE_SECONDS, Instance

PHP = Path(__file__).parents[1]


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


@dataclass
class Build:
    status: int
    log: str
    output: Path


@pytest.fixture(scope="session")
def launch_php():
    return launched


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda **variables: stack.enter_context(PhpInstance(**variables))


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
