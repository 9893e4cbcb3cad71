"""The chart as installed in a cluster, and a user with a namespace of their own in it."""

import base64
import os
import signal
import socket
import uuid
from collections.abc import Mapping
from functools import cached_property

from tests.harness import node
from tests.harness.clients import ROOT, Client, Listeners, fetch, wait_until
from tests.harness.kubernetes import (
    Kubernetes,
    Object,
    OutOfReach,
    command,
    container_status,
    is_ready,
    name_of,
)

COMPONENTS = ("router", "executor", "storagesvc", "triggers", "queue")
TRIGGERS = ("httptriggers", "timetriggers", "messagequeuetriggers", "kuberneteswatchtriggers")
CREDENTIALS = "fission-internal-auth"
METRICS_PORT = 8080
ROUTER_PORTS = {"router": 8888, "tls": 8443, "internal": 8889, "metrics": METRICS_PORT}
KEEP_STATUS = "fissile.test/exit-status"


def runtime_image(runtime: str) -> str:
    """For `python` or `nodejs`. `FISSILE_ENV_IMAGE` has `{}` for `python` or `node`."""
    pattern = os.environ.get("FISSILE_ENV_IMAGE") or "fissile/{}-env:test"
    return pattern.format(runtime.removesuffix("js"))


class Release:
    """It is looked for in `FISSION_NAMESPACE`, by default `fission`."""

    def __init__(self, kubernetes: Kubernetes, forward: bool = False) -> None:
        self.kubernetes = kubernetes
        self.namespace = os.environ.get("FISSION_NAMESPACE") or "fission"
        self.objects = kubernetes.objects(self.namespace)
        if not self.objects.find("deployments", "executor"):
            raise RuntimeError(f"the chart is not installed in the namespace '{self.namespace}'")
        self.routers: list[RouterPod] = []
        self.pods: dict[str, list[Object]] = {}
        self.settle()
        self.direct = not forward and _accepts(self.pods["router"][0]["status"]["podIP"], 8888)

    def settle(self) -> None:
        """Waits until every component has its ready pods and no others, and notes them."""
        self.pods = wait_until(self._settled, f"the pods of {', '.join(COMPONENTS)}", 120)
        # A router stays the same object for those who hold it, whichever pod it then is.
        current = {name_of(pod): pod for pod in self.pods["router"]}
        vacant = [router for router in self.routers if not current.pop(name_of(router.pod), None)]
        for pod in current.values():
            if vacant:
                vacant.pop(0).pod = pod
            else:
                self.routers.append(RouterPod(self, pod))
        self.routers = [router for router in self.routers if router not in vacant]

    def _settled(self) -> dict[str, list[Object]] | None:
        kinds = ("deployments", "statefulsets")
        workloads = {name_of(each): each for kind in kinds for each in self.objects.select(kind)}
        everyone, pods = self.objects.select("pods"), {}
        for component in filter(workloads.__contains__, COMPONENTS):
            workload = workloads[component]
            spec, status = workload["spec"], workload["status"]
            labels = spec["selector"]["matchLabels"].items()
            own = [pod for pod in everyone if labels <= pod["metadata"].get("labels", {}).items()]
            if (
                status.get("observedGeneration") != workload["metadata"]["generation"]
                or not status.get("updatedReplicas", 0) == len(own) == spec["replicas"]
                or not all(map(is_ready, own))
            ):
                return None
            pods[component] = own
        return pods

    @cached_property
    def token(self) -> str:
        return base64.b64decode(self.objects.get("secrets", CREDENTIALS)["data"]["secret"]).decode()

    def reach(self, pod: Object, *ports: int) -> list[str]:
        """A URL for each of these ports of a pod."""
        if self.direct:
            return [f"http://{pod['status']['podIP']}:{port}" for port in ports]
        return self.kubernetes.forward(pod, ports)

    def need_network(self) -> None:
        if not self.direct:
            raise OutOfReach("it needs the pods' network, and there is only port forwarding")

    def service_url(self, service: str) -> str:
        self.need_network()
        return f"http://{self.objects.get('services', service)['spec']['clusterIP']}"

    @cached_property
    def _shares_a_kernel(self) -> bool:
        return os.geteuid() == 0 and any(
            node.first_process(pod) for pods in self.pods.values() for pod in pods
        )

    def process(self, pod: Object, container: str = "") -> int:
        """The id on this machine of a container's first process."""
        if not self._shares_a_kernel:
            raise OutOfReach("it needs a container's process, which only root on the node can see")
        namespace = self.kubernetes.objects(pod["metadata"]["namespace"])
        return wait_until(
            lambda: node.first_process(namespace.get("pods", name_of(pod)), container),
            f"the process of {name_of(pod)}",
        )

    def kill(self, pod: Object) -> None:
        """SIGKILL, and another pod in its place: a restart would back off more each time."""
        process = self.process(pod)
        os.kill(process, signal.SIGSTOP)
        try:
            self.objects.delete("pods", name_of(pod), force=True)
        finally:
            os.kill(process, signal.SIGKILL)

    def leader(self, component: str = "executor") -> Object:
        """The pod that holds the lease of `executor` or `triggers`."""

        def holder() -> Object | None:
            lease = self.objects.find("leases", f"fissile-{component}")
            name = lease["spec"].get("holderIdentity") if lease else None
            return self.objects.find("pods", name) if name else None

        return wait_until(holder, f"a pod of {component} to hold the lease")

    def scale(self, component: str, replicas: int) -> None:
        self.objects.patch("deployments", f"{component}/scale", {"spec": {"replicas": replicas}})
        self.settle()

    def upgrade(self, *settings: str) -> None:
        """`helm upgrade` with the values that it has, and these as `key=JSON`."""
        annotations = self.objects.get("deployments", "executor")["metadata"]["annotations"]
        words = [annotations["meta.helm.sh/release-name"], ROOT / "charts/fissile"]
        words += [f"--set-json={setting}" for setting in settings]
        command("helm", "upgrade", *words, "--namespace", self.namespace, "--reuse-values")
        self.settle()


def _accepts(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=2).close()
    except OSError:
        return False
    return True


class RouterPod(Listeners):
    """One replica of the router. It stops and starts as a `Router` process does."""

    def __init__(self, release: Release, pod: Object) -> None:
        self.release, self.pod = release, pod

    @property
    def addresses(self) -> Mapping[str, str]:
        urls = self.release.reach(self.pod, *ROUTER_PORTS.values())
        return dict(zip(ROUTER_PORTS, urls, strict=True))

    def terminate(self) -> None:
        """Deletes the pod. `wait` must follow, to let it go."""
        # A port-forward ends with all its connections as soon as one is refused.
        self.release.need_network()
        self._set_finalizers(KEEP_STATUS)
        self.release.objects.delete("pods", name_of(self.pod))

    def wait(self, timeout: float = 90) -> int:
        def ended() -> Object | None:
            status = container_status(self.release.objects.get("pods", name_of(self.pod)))
            return dict(status["state"]).get("terminated")

        try:
            return int(wait_until(ended, "the router to end", timeout)["exitCode"])
        finally:
            self._set_finalizers()

    def _set_finalizers(self, *names: str) -> None:
        self.release.objects.patch("pods", name_of(self.pod), {"metadata": {"finalizers": names}})

    def stop(self, timeout: float = 90) -> int:
        self.terminate()
        return self.wait(timeout)

    def kill(self) -> None:
        self.release.kill(self.pod)

    def start(self) -> None:
        self.release.settle()


class Tenant(Client):
    """Commands and API calls go to a new namespace, and requests to the first router."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.namespaces: list[str] = []
        self.namespace = self.add_namespace("fissile-test")
        self.objects = release.kubernetes.objects(self.namespace)

    def add_namespace(self, stem: str) -> str:
        name, kubernetes = f"{stem}-{uuid.uuid4().hex[:6]}", self.release.kubernetes
        kubernetes.objects().create("namespaces", {"metadata": {"name": name}})
        self.namespaces.append(name)
        wait_until(
            lambda: kubernetes.objects(name).find("serviceaccounts", "default"),
            "the service account without which no pod is admitted",
        )
        return name

    def close(self) -> None:
        """Stops its routes and triggers at once. The rest goes with the namespaces, later."""
        for name in self.namespaces:
            for kind in (*TRIGGERS, "ingresses", "canaryconfigs", "functions", "environments"):
                self.release.kubernetes.objects(name).delete_all(kind)
            self.release.kubernetes.objects().delete("namespaces", name)

    @property
    def addresses(self) -> Mapping[str, str]:
        (control,) = self.release.reach(self.release.pods["storagesvc"][0], 8000)
        return {**self.release.routers[0].addresses, "control": control}

    @property
    def token(self) -> str:
        return self.release.token

    @property
    def client_env(self) -> dict[str, str]:
        return {**super().client_env, "FISSION_DEFAULT_NAMESPACE": self.namespace}

    def scoped(self, path: str) -> str:
        if not path.startswith("/v2/") or "namespace=" in path:
            return path
        return f"{path}{'&' if '?' in path else '?'}namespace={self.namespace}"

    def scrape(self) -> str:
        """What `serve` has in one place: the metrics of a router, the executor and the triggers."""
        pods = [self.release.leader(), *self.release.pods.get("triggers", [])]
        urls = (url for pod in pods for url in self.release.reach(pod, METRICS_PORT))
        return super().scrape() + "".join(fetch(url, "/metrics")[2].decode() for url in urls)
