"""An install that is a namespace of a cluster's release. An instance is known by its pod's name."""

import os
import shlex
import signal
from pathlib import Path

from tests.e2e.install import INLINE_LIMIT, Install, digest, stopped
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import container_status
from tests.harness.release import Tenant, runtime_image


class ClusterInstall(Install, Tenant):
    on_cluster = True

    def __init__(self, release, folder):
        release.settle()
        super().__init__(release)
        self.folder = folder

    def use_routers(self, count):
        self.routers = self.release.routers[:count]
        assert len(self.routers) == count, f"the release needs router.replicas={count}"

    def kill(self):
        """All that `serve` is, but the routers."""
        for component in ("executor", "storagesvc"):
            for pod in self.release.pods[component]:
                self.release.kill(pod)

    def start(self):
        self.release.settle()

    def image(self, runtime):
        return runtime_image(runtime)

    def container_flags(self, code):
        command = shlex.join(["python3", "-c", code.read_text()])
        return ["--image", self.image("python"), "--command", command]

    def soon(self, condition, what):
        wait_until(condition, what)

    def identify(self, listed):
        """In an `infinite` environment a suffix tells a pod's functions apart."""
        return listed["name"].partition(".")[0]

    def is_running(self, instance):
        pod = self.objects.find("pods", instance)
        status = container_status(pod) if pod else {}
        return "running" in status.get("state", {}) and status["restartCount"] == 0

    def kill_instance(self, instance):
        os.kill(self.release.process(self.objects.get("pods", instance)), signal.SIGKILL)

    def executor_paused(self):
        return stopped(self.release.process(self.release.leader()))

    def archive_file(self, digest):
        control = self.release.process(self.release.pods["storagesvc"][0])
        return Path(f"/proc/{control}/root/data/archives/{digest}")

    def archives(self):
        """Storage is shared with other tests, so only this one's files are looked for."""
        files = (self.folder / "files").glob("*/*")
        digests = {digest(file) for file in files if file.stat().st_size > INLINE_LIMIT}
        headers = {"Authorization": f"Bearer {self.token}"}
        control = self.addresses["control"]
        return {
            d for d in digests if fetch(control, f"/v2/archives/{d}", headers=headers)[0] == 200
        }
