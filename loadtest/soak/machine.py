"""`fissile serve` on a small disk of its own, a separate router, and their faults."""

import time
from collections.abc import Callable, Mapping

from tests.harness.ports import HOST, free_ports
from tests.harness.servers import Process, Router, Server

from .. import procfs, tools
from ..scope import Scope
from . import estate, shortage, usage
from .balancer import Balancer
from .record import CONTROL, Fault
from .schedule import Step
from .site import Instance, Site, ending, hold, kill_instances, paused


class Machine(Site):
    """It mounts a tmpfs, so this process must have a mount namespace of its own."""

    image, host = "python", HOST
    fault_spacing, deploy_spacing = 15.0, 2.0

    def __init__(self, scope: Scope) -> None:
        folder = scope.root / "serve"
        (folder / "data").mkdir(parents=True)
        tools.run(shortage.mount_command(folder / "data"))
        scope.stack.callback(tools.run, ["umount", "-n", "--lazy", folder / "data"])
        (port,) = free_ports(1)
        self.client = self.server = Server(folder, "--control-addr", f"{HOST}:{port}")
        scope.stack.callback(self.server.kill)
        self.router = Router(scope.root / "router", self.server)
        scope.stack.callback(self.router.kill)
        self.routers: dict[str, Process] = {"serve": self.server, "router": self.router}
        self.balancer = Balancer()
        self.balancer.add(CONTROL, self.server.addresses["control"])
        for name, process in self.routers.items():
            self.balancer.add(name, process.url)

    @property
    def faults(self) -> Mapping[str, Callable[[Step], Fault]]:
        return {
            "kill instance": self.kill_instance,
            "kill fork parent": self._kill_fork_parent,
            "kill serve": self._kill_serve,
            "kill router": lambda step: self._restart(step, "router"),
            "pause serve": self._pause,
            "fill disk": lambda step: hold(step, shortage.full_disk(self.server.data)),
            "exhaust serve's descriptors": lambda step: self._exhaust(step, "serve"),
            "exhaust router's descriptors": lambda step: self._exhaust(step, "router"),
        }

    def usage(self) -> usage.Usage:
        return {
            **usage.of_processes({name: [each.pid] for name, each in self.routers.items()}),
            "processes": len(procfs.family(self.server.pid)),
        }

    def process_of(self, instance: Instance) -> int:
        return int(instance["pid"])

    def _kill_fork_parent(self, step: Step) -> Fault:
        """It is the one child of `serve`, and every instance ends with it."""
        family = procfs.family(self.server.pid)
        return kill_instances(step, family[1], family[1:], estate.FUNCTIONS)

    def _kill_serve(self, step: Step) -> Fault:
        self.balancer.remove(CONTROL)
        try:
            return self._restart(step, "serve")
        finally:
            self.balancer.add(CONTROL, self.server.addresses["control"])

    def _restart(self, step: Step, name: str) -> Fault:
        process = self.routers[name]
        family = procfs.family(process.pid)
        self.balancer.remove(name)
        began = time.monotonic()
        with ending(family):
            process.kill()
        struck = time.monotonic()
        process.start()
        self.balancer.add(name, process.url)
        return Fault(step.kind, began, struck, time.monotonic(), name)

    def _pause(self, step: Step) -> Fault:
        with self.balancer.without("serve"):
            return hold(step, paused(self.server.pid))

    def _exhaust(self, step: Step, name: str) -> Fault:
        process = self.routers[name]
        return hold(step, shortage.no_descriptors(process.pid, process.url), name)
