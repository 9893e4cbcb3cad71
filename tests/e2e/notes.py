"""The test's side of the witness: starting it on either target, and using its notes."""

import contextlib
import threading
import uuid
from pathlib import Path

from tests.e2e import witness
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import is_ready
from tests.harness.release import Tenant, runtime_image


class Note:
    """`url` is where instances find it."""

    def __init__(self, ours, theirs, name="note"):
        self.base, self.path = ours, f"/{uuid.uuid4().hex}/{name}"
        self.url = theirs + self.path

    def read(self):
        return fetch(self.base, self.path)[2].decode()

    def write(self, content=b""):
        assert fetch(self.base, self.path, "PUT", content)[0] == 200

    def delete(self):
        assert fetch(self.base, self.path, "DELETE")[0] == 200


@contextlib.contextmanager
def witness_on_loopback():
    """Gives its URL for the test and its URL for instances."""
    with witness.Witness(("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield url, url
        server.shutdown()


@contextlib.contextmanager
def witness_in_a_pod(release):
    with contextlib.closing(Tenant(release)) as tenant:
        pod = run_script(tenant, "witness", Path(witness.__file__), witness.PORT)
        (ours,) = release.reach(pod, witness.PORT)
        yield ours, f"http://{pod['status']['podIP']}:{witness.PORT}"


def run_script(tenant, name, script, port, **variables):
    """A pod, labelled `app=<name>`, in which a Python script has come to listen on a port."""
    container = {
        "name": name,
        "image": runtime_image("python"),
        "command": ["python3", "-c", script.read_text()],
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "startupProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 120},
    }
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "labels": {"app": name}}
    tenant.objects.create("pods", {"metadata": metadata, "spec": spec})
    wait_until(lambda: is_ready(tenant.objects.get("pods", name)), f"the pod {name}", 120)
    return tenant.objects.get("pods", name)
