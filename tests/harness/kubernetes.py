"""The cluster that `KUBECONFIG` names: its API, and a way to its pods."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.harness.clients import wait_until

Object = dict[str, Any]

# Any other kind, such as events, is of the core group.
GROUPS = {
    "apiservices": "apiregistration.k8s.io/v1",
    "canaryconfigs": "fission.io/v1",
    "clusterrolebindings": "rbac.authorization.k8s.io/v1",
    "clusterroles": "rbac.authorization.k8s.io/v1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "daemonsets": "apps/v1",
    "deployments": "apps/v1",
    "endpointslices": "discovery.k8s.io/v1",
    "environments": "fission.io/v1",
    "functionaliases": "fission.io/v1",
    "functions": "fission.io/v1",
    "functionversions": "fission.io/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "httproutes": "gateway.networking.k8s.io/v1",
    "httptriggers": "fission.io/v1",
    "ingressclasses": "networking.k8s.io/v1",
    "ingresses": "networking.k8s.io/v1",
    "jobs": "batch/v1",
    "kuberneteswatchtriggers": "fission.io/v1",
    "leases": "coordination.k8s.io/v1",
    "messagequeuetriggers": "fission.io/v1",
    "packages": "fission.io/v1",
    "replicasets": "apps/v1",
    "statefulsets": "apps/v1",
    "subjectaccessreviews": "authorization.k8s.io/v1",
    "timetriggers": "fission.io/v1",
}


class ApiError(RuntimeError):
    def __init__(self, request: str, status: int, body: bytes) -> None:
        super().__init__(f"{request}: {status} {body[:500].decode(errors='replace')}")
        self.status = status


class OutOfReach(RuntimeError):
    """This needs more of the cluster than a kubeconfig gives."""


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(60)
        self.sock.connect(str(self._path))


class Kubernetes:
    """One `kubectl proxy` does the authentication, so that a call costs no process."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="fissile-kubectl-")
        self._folder = Path(self._temporary.name)
        self._children: list[subprocess.Popen[bytes]] = []
        self._forwards: dict[str, tuple[subprocess.Popen[bytes], list[str]]] = {}
        self._forwarding = threading.Lock()
        self._socket = self._folder / "proxy"
        try:
            self._spawn(["proxy", f"--unix-socket={self._socket}"], r"Starting to serve", 1)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for child in self._children:
            child.kill()
            child.wait()
        self._temporary.cleanup()

    def _spawn(
        self, words: Sequence[str], pattern: str, count: int
    ) -> tuple[subprocess.Popen[bytes], list[str]]:
        """Starts a `kubectl` that stays, and waits until it has printed `count` matches."""
        log = self._folder / f"{len(self._children)}.log"
        with log.open("w") as output:
            # In a session of its own, so that it is still there to clean up after Ctrl-C.
            child = subprocess.Popen(
                ["kubectl", *words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._children.append(child)

        def announced() -> list[str] | None:
            if child.poll() is not None:
                raise ConnectionError(f"kubectl {' '.join(words)}:\n{log.read_text()}")
            found = re.findall(pattern, log.read_text())
            return found if len(found) == count else None

        return child, wait_until(announced, f"kubectl {words[0]}")

    def forward(self, pod: Object, ports: Sequence[int]) -> list[str]:
        """Loopback URLs that lead to these ports of a pod."""
        key = f"{pod['metadata']['uid']} {ports}"
        with self._forwarding:
            if key not in self._forwards or self._forwards[key][0].poll() is not None:
                words = ["port-forward", "--address=127.0.0.1", name_of(pod)]
                words += ["-n", pod["metadata"]["namespace"], *(f":{port}" for port in ports)]
                self._forwards[key] = self._spawn(words, r"from (\S+) -> \d+\n", len(ports))
            return [f"http://{address}" for address in self._forwards[key][1]]

    def request(self, method: str, path: str, body: Any = None) -> bytes:
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        content = None if body is None else json.dumps(body).encode()
        with closing(_UnixConnection(self._socket)) as connection:
            connection.request(method, path, content, {"Content-Type": form})
            response = connection.getresponse()
            answer = response.read()
        if response.status >= 300:
            raise ApiError(f"{method} {path}", response.status, answer)
        return answer

    def objects(self, namespace: str = "") -> "Objects":
        """Those of a namespace; without one, those that have none."""
        return Objects(self, namespace)


class Objects:
    """Objects by their kind's plural and their name."""

    def __init__(self, kubernetes: Kubernetes, namespace: str) -> None:
        self._kubernetes = kubernetes
        self._scope = f"/namespaces/{namespace}" if namespace else ""

    def _call(self, method: str, kind: str, rest: str = "", body: Any = None) -> Object:
        root = f"/apis/{GROUPS[kind]}" if kind in GROUPS else "/api/v1"
        path = f"{root}{self._scope}/{kind}{rest}"
        return dict(json.loads(self._kubernetes.request(method, path, body)))

    def _unless_absent(self, method: str, kind: str, rest: str) -> Object | None:
        try:
            return self._call(method, kind, rest)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def get(self, kind: str, name: str) -> Object:
        return self._call("GET", kind, f"/{name}")

    def find(self, kind: str, name: str) -> Object | None:
        return self._unless_absent("GET", kind, f"/{name}")

    def select(self, kind: str, /, **labels: str) -> list[Object]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return list(self._call("GET", kind, f"?{urlencode({'labelSelector': selector})}")["items"])

    def create(self, kind: str, new: Object) -> Object:
        return self._call("POST", kind, body=new)

    def patch(self, kind: str, name: str, change: Object) -> Object:
        return self._call("PATCH", kind, f"/{name}", change)

    def delete(self, kind: str, name: str, force: bool = False) -> None:
        self._unless_absent("DELETE", kind, f"/{name}{'?gracePeriodSeconds=0' if force else ''}")

    def delete_all(self, kind: str) -> None:
        self._call("DELETE", kind)


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def is_ready(pod: Object) -> bool:
    """And not on its way out."""
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def container_status(pod: Object, container: str = "") -> Object:
    """By default of the pod's first container that is not a fetcher. Empty before it starts."""
    names = (each["name"] for each in pod["spec"]["containers"] if each["name"] != "fetcher")
    wanted = container or next(names)
    statuses = pod["status"].get("containerStatuses", [])
    statuses = statuses + pod["status"].get("initContainerStatuses", [])
    return next((status for status in statuses if status["name"] == wanted), {})


def command(*words: str | Path, stdin: str = "") -> str:
    """The output of a `kubectl` or `helm` that must succeed."""
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, timeout=300, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, words))}:\n{done.stderr}")
    return done.stdout
