"""Publishes the images with buildah to a registry on loopback, and runs them as a pod would."""

import ctypes
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness.ports import accepts, free_ports

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 180
CLONE_NEWNET = 0x40000000
POD_ADDRESSES = ("192.0.2.7", "2001:db8::7")
# What a kernel without IPv6 answers.
NO_IPV6 = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {
            "names": ["socket"],
            "action": "SCMP_ACT_ERRNO",
            "errnoRet": errno.EAFNOSUPPORT,
            "args": [{"index": 0, "value": socket.AF_INET6, "op": "SCMP_CMP_EQ"}],
        }
    ],
}


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{command} failed:\n{ran.stdout[-4000:]}{ran.stderr[-4000:]}"
    return ran.stdout


@contextmanager
def serving(command, port):
    with (
        tempfile.NamedTemporaryFile("r") as log,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not accepts(port):
                assert process.poll() is None, f"{command} ended"
                assert time.monotonic() < deadline, f"{command} does not listen on {port}"
                time.sleep(0.05)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            print(Path(log.name).read_text())


@contextmanager
def pod_network():
    """Moves this thread, and what it starts, to a network that has only a pod's addresses."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            run("ip", "link", "set", "lo", "up")
            for address in POD_ADDRESSES:
                run("ip", "address", "add", address, "dev", "lo")
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def check_out_privately(folder):
    """Copies the repository with the modes that a checkout under umask 077 has."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    run("chmod", "-R", "go=", folder)


class Registry:
    def __init__(self, folder):
        (self.port,) = free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self._folder = folder
        self._pulled = set()

    @contextmanager
    def running(self):
        check_out_privately(self._folder / "checkout")
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "blobs")}},
            "http": {"addr": self.address},
        }
        (self._folder / "registry.yaml").write_text(json.dumps(settings))
        # A base image that has no stand-in is looked for here too, and never on the internet.
        Path(os.environ["IMAGES_HOME"], "registries.conf").write_text(
            "".join(
                f'[[registry]]\nprefix = "{prefix}"\nlocation = "{self.address}"\ninsecure = true\n'
                for prefix in (self.address, "docker.io", "mcr.microsoft.com")
            )
        )
        with serving(["docker-registry", "serve", self._folder / "registry.yaml"], self.port):
            try:
                yield self
            finally:
                run("buildah", "rm", "--all")
                for image in self._pulled:
                    run("buildah", "rmi", image)

    def publish(self, name, *settings):
        common = [f"REGISTRY={self.address}/fissile", "TAG=test", "ENGINE=buildah", "PROFILE=dev"]
        run("make", "images", f"IMAGES={name}", *common, *settings, cwd=self._folder / "checkout")

    def image(self, name):
        """Built on first use, and then taken from the registry."""
        image = f"{self.address}/fissile/{name}:test"
        if image not in self._pulled:
            self.publish(name)
            run("buildah", "rmi", image)
            run("buildah", "pull", image)
            self._pulled.add(image)
        return image

    def manifest(self, name, tag):
        request = urllib.request.Request(
            f"http://{self.address}/v2/fissile/{name}/manifests/{tag}",
            headers={"Accept": "application/vnd.oci.image.index.v1+json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)


class Container:
    """It has no capabilities, and `volume` at /work. An empty `user` is the image's own."""

    def __init__(self, image, user, volume, ipv6=True):
        filters = []
        if not ipv6:
            profile = volume / "seccomp.json"
            profile.write_text(json.dumps(NO_IPV6))
            filters = ["--security-opt", f"seccomp={profile}"]
        self._name = run("buildah", "from", "--pull-never", *filters, image).strip()
        self._options = ["--cap-drop=ALL", f"--volume={volume}:/work"]
        self._options += [f"--user={user}"] if user else []
        inspected = json.loads(run("buildah", "inspect", self._name))
        self.entry_point = inspected["OCIv1"]["config"].get("Entrypoint", [])

    def _command(self, words, variables):
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        return ["buildah", "run", *self._options, *settings, self._name, "--", *words]

    def run(self, *words, **variables):
        return run(*self._command(words, variables), stdin=subprocess.DEVNULL)

    def serving(self, port, *arguments, **variables):
        return serving(self._command([*self.entry_point, *arguments], variables), port)
