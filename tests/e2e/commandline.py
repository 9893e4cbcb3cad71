"""The CLI where `Client.run` does not take it: without a server, and on a terminal."""

import contextlib
import os
import pty
import socket
import subprocess
import termios

from tests.harness.clients import binary


class Offline:
    """An empty home folder. Its server's port is held by this object, and takes no connection."""

    def __init__(self, folder):
        self.folder = folder
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.client_env = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "no-kubeconfig"),
            "FISSILE_URL": self.url,
            "FISSILE_TOKEN": "unused",
        }

    def close(self):
        self._socket.close()

    def run(self, *words, program=None, **env):
        return subprocess.run(
            [program or binary(), *words],
            env=self.client_env | env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def cli(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout


def linked_as_fission(folder):
    (link := folder / "bin/fission").parent.mkdir()
    link.symlink_to(binary().resolve())
    return link


def on_a_terminal(client, *words, status=0, **env):
    """All that a command writes there, on either stream."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    env = {"PATH": os.defpath, "TERM": "xterm"} | client.client_env | env
    with subprocess.Popen([binary(), *words], env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while part := terminal.read(4096):
                shown += part
    assert process.returncode == status, shown
    return shown.decode()
