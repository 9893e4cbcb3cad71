"""A namespace of the test cluster's release, and the faults of its pods and its API server."""

import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tests.harness import node
from tests.harness.clients import ROOT, wait_until
from tests.harness.kubernetes import ApiError, Kubernetes, Object, OutOfReach, command
from tests.harness.release import Release, Tenant, runtime_image

from ..scope import Scope
from . import shortage, usage
from .balancer import Balancer
from .record import CONTROL, Fault
from .schedule import Step
from .site import Instance, Site, ending, hold, paused

COUNTED = ("pods", "deployments", "services", "secrets", "horizontalpodautoscalers")
# The triggers try to connect to a lost queue this often.
RECONNECT = 0.5


class Cluster(Site):
    """Clients connect to the pods' own addresses, so kube-proxy's delays are not judged."""

    host = "10.244.0.1"
    fault_spacing, deploy_spacing = 30.0, 8.0

    def __init__(self, scope: Scope) -> None:
        marker = Path(os.environ.get("KUBECONFIG", "")).parent / "node.pid"
        if not marker.exists():
            raise OutOfReach("a soak runs only on the test cluster, under scripts/cluster exec")
        self._node = marker.read_text().split()[0]
        self.image = runtime_image("python")
        self.release = Release(scope.stack.enter_context(closing(Kubernetes())))
        self._volume = self._shrink_archive_volume(scope)
        self.client = self.tenant = scope.stack.enter_context(closing(Tenant(self.release)))
        self.balancer = Balancer()
        self.balancer.add(CONTROL, self.tenant.addresses["control"])
        for index, router in enumerate(self.release.routers):
            self.balancer.add(f"router-{index}", router.url)

    def _shrink_archive_volume(self, scope: Scope) -> Path:
        """Covers it with a tmpfs while no pod has it, since that pod's end would unmount both."""
        release = self.release
        volumes = release.pods["storagesvc"][0]["spec"]["volumes"]
        (claim,) = filter(None, (each.get("persistentVolumeClaim") for each in volumes))
        name = release.objects.get("persistentvolumeclaims", claim["claimName"])["spec"]
        volume = release.kubernetes.objects().get("persistentvolumes", name["volumeName"])
        path = volume["spec"]["local"]["path"]

        def on_the_node(*words: str) -> None:
            release.scale("storagesvc", 0)
            try:
                command("nsenter", "--target", self._node, "--all", *words)
            finally:
                release.scale("storagesvc", 1)

        on_the_node(*shortage.mount_command(path))
        scope.stack.callback(on_the_node, "umount", "-n", "--lazy", path)
        return Path(f"/proc/{self._node}/root{path}")

    @property
    def faults(self) -> Mapping[str, Callable[[Step], Fault]]:
        return {
            "kill instance": self.kill_instance,
            "kill router": self._kill_router,
            "kill executor": lambda step: self._kill(step, self.release.leader()),
            "kill control": self._kill_control,
            "kill triggers": lambda step: self._kill(step, self._one_of(step, "triggers")),
            "kill queue": self._kill_queue,
            "restart API server": self._restart_api_server,
            "pause executor": self._pause,
            "fill archive volume": lambda step: hold(step, shortage.full_disk(self._volume)),
            "exhaust router's descriptors": self._exhaust,
        }

    def usage(self) -> usage.Usage:
        self.release.settle()
        pods = self.release.pods.items()
        processes = {name: list(map(self.release.process, own)) for name, own in pods}
        counts = {kind: len(self.tenant.objects.select(kind)) for kind in COUNTED}
        # NATS is not ours, and its memory follows Go's collector.
        del processes["queue"]
        return {**usage.of_processes(processes), **counts}

    def has_no_leavers(self) -> bool:
        return len(self.tenant.objects.select("pods")) == len(self.instances())

    def process_of(self, instance: Instance) -> int:
        pod = self.tenant.objects.find("pods", instance["name"])
        if pid := pod and node.first_process(pod):
            return pid
        raise ProcessLookupError(instance["name"])

    def _one_of(self, step: Step, component: str) -> Object:
        self.release.settle()
        pods = self.release.pods[component]
        return pods[step.choice % len(pods)]

    def _await_recovery(self) -> None:
        def recovered() -> bool:
            with suppress(OSError, ApiError):
                self.release.settle()
                return bool(self.instances())
            return False

        wait_until(recovered, "every component, and an executor that leads", 180)

    def _kill(self, step: Step, pod: Object, target: str = "") -> Fault:
        pid = self.release.process(pod)
        if target:
            self.balancer.remove(target)
        began = time.monotonic()
        with ending([pid]):
            self.release.kill(pod)
        struck = time.monotonic()
        self._await_recovery()
        return Fault(step.kind, began, struck, time.monotonic(), target)

    def _kill_router(self, step: Step) -> Fault:
        index = step.choice % len(self.release.routers)
        router = self.release.routers[index]
        fault = self._kill(step, router.pod, f"router-{index}")
        self.balancer.add(fault.target, router.url)
        return fault

    def _kill_control(self, step: Step) -> Fault:
        fault = self._kill(step, self._one_of(step, "storagesvc"), CONTROL)
        self.balancer.add(CONTROL, self.tenant.addresses["control"])
        return fault

    def _kill_queue(self, step: Step) -> Fault:
        """The triggers reach it through its Service, which follows the pod with a delay."""
        fault = self._kill(step, self._one_of(step, "queue"))
        service = self.release.objects.get("services", "queue")["spec"]
        address = (service["clusterIP"], service["ports"][0]["port"])

        def is_reached() -> bool:
            with suppress(OSError), socket.create_connection(address, timeout=1):
                return True
            return False

        wait_until(is_reached, "the queue's Service")
        return replace(fault, ended=time.monotonic() + RECONNECT)

    def _restart_api_server(self, step: Step) -> Fault:
        began = time.monotonic()
        command(ROOT / "scripts/cluster", "restart-apiserver")
        self._await_recovery()
        return Fault(step.kind, began, began, time.monotonic())

    def _pause(self, step: Step) -> Fault:
        """Past its lease the executor ends when it wakes, so this lasts until one leads."""
        fault = hold(step, paused(self.release.process(self.release.leader())))
        self._await_recovery()
        return replace(fault, ended=time.monotonic())

    def _exhaust(self, step: Step) -> Fault:
        index = step.choice % len(self.release.routers)
        router = self.release.routers[index]
        lack = shortage.no_descriptors(self.release.process(router.pod), router.url)
        return hold(step, lack, f"router-{index}")
