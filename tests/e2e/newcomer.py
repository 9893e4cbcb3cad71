"""An ordinary user with an empty home folder, and nothing of the checkout's or of other tests'."""

import contextlib
import hashlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness.clients import ROOT
from tests.harness.ports import HOST, free_ports

__all__ = ["newcomer"]

REQUIREMENTS = ROOT / "environments/python/requirements.txt"
NODE_RUNTIME = ROOT / "environments/nodejs/runtime"
LISTENERS = ["ROUTER", "CONTROL", "METRICS"]


class Newcomer:
    """Whoever runs the tests, or `nobody` in place of root."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        self.uid, self.identity = os.geteuid(), {}
        if self.uid == 0:
            nobody = pwd.getpwnam("nobody")
            self.uid = nobody.pw_uid
            self.identity = {"user": self.uid, "group": nobody.pw_gid, "extra_groups": []}
        self.ports = dict(zip(LISTENERS, free_ports(len(LISTENERS)), strict=True))
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "BROWSER": "true",
            **{f"FISSILE_{name}_ADDR": f"{HOST}:{port}" for name, port in self.ports.items()},
        }
        self.shells = []

    def own(self, path):
        """Makes a folder theirs, with all that is in it."""
        subprocess.run(["chown", "-R", str(self.uid), path], check=True)

    def shell(self, script):
        """What a script prints, every command of which must succeed. Its jobs run on."""
        printed, complaints = (self.folder / f"{len(self.shells)}.{end}" for end in ("out", "err"))
        with printed.open("w") as out, complaints.open("w") as err:
            process = subprocess.Popen(
                ["bash", "-euxo", "pipefail", "-c", script],
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                **self.identity,
            )
        self.shells.append(process)
        assert process.wait(600) == 0, complaints.read_text()
        return printed.read_text()

    def use_offline(self, libraries):
        """Has pip and npm take the runtimes' libraries from a copy of this folder."""
        copy = shutil.copytree(libraries, self.folder / "libraries")
        self.own(copy)
        self.env |= {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(copy / "pip"),
            "npm_config_offline": "true",
            "npm_config_cache": str(copy / "npm"),
        }

    def close(self):
        for process in self.shells:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def downloaded(cache, python):
    """The folder of the runtimes' libraries, which is filled once for each set of versions."""
    versions = subprocess.check_output([python, "--version"]) + REQUIREMENTS.read_bytes()
    versions += (NODE_RUNTIME / "package-lock.json").read_bytes()
    target = cache / hashlib.sha256(versions).hexdigest()[:16]
    if not target.exists():
        draft = Path(tempfile.mkdtemp(dir=cache))
        pip = [sys.executable, "-m", "pip", "--python", python, "download", "--quiet"]
        subprocess.run([*pip, "--dest", draft / "pip", "-r", REQUIREMENTS], check=True)
        for name in ("package.json", "package-lock.json"):
            shutil.copy(NODE_RUNTIME / name, draft)
        npm = ["npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--cache", "npm"]
        subprocess.run(npm, cwd=draft, check=True)
        shutil.rmtree(draft / "node_modules")
        # Another worker may have been first.
        with contextlib.suppress(OSError):
            draft.rename(target)
    return target


@pytest.fixture
def newcomer(pytestconfig):
    # Not in `tmp_path`, which no other user can enter.
    with (
        tempfile.TemporaryDirectory(prefix="fissile-newcomer-", ignore_cleanup_errors=True) as top,
        contextlib.closing(Newcomer(Path(top))) as user,
    ):
        user.own(top)
        python = user.shell("python3 -c 'import sys; print(sys.executable)'").strip()
        user.use_offline(downloaded(pytestconfig.cache.mkdir("runtime-libraries"), python))
        yield user
