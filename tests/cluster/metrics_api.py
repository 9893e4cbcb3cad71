"""As much of `metrics.k8s.io` as an HPA asks for, from the kubelets' real figures.

It runs in a pod. `CERTIFICATE` holds its key and certificate, and it has figures only for the
namespace in `MEASURED`, so that the HPAs of other tests stay still.
"""

import json
import os
import re
import ssl
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

PORT = 8443
VERSION = "metrics.k8s.io/v1beta1"
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
SERIES = re.compile(
    r'^container_(cpu_usage_seconds_total|memory_working_set_bytes)\{container="(.*)",'
    r'namespace="(.*)",pod="(.*)"\} (\S+) (\d+)$',
    re.MULTILINE,
)

# By pod and container: the last two readings of (time, CPU seconds), and the latest bytes.
cpu, memory = {}, {}


def ask(path):
    server = f"{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
    context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    with urlopen(
        Request(f"https://{server}{path}", headers=headers), None, 10, context=context
    ) as r:
        return r.read().decode()


def sample():
    for node in json.loads(ask("/api/v1/nodes"))["items"]:
        text = ask(f"/api/v1/nodes/{node['metadata']['name']}/proxy/metrics/resource")
        for series, container, namespace, pod, value, milliseconds in SERIES.findall(text):
            key, when = (pod, container), int(milliseconds) / 1000
            if namespace != os.environ["MEASURED"]:
                continue
            if series.startswith("memory"):
                memory[key] = float(value)
            elif key not in cpu or when > cpu[key][-1][0]:
                cpu[key] = [*cpu.get(key, [])[-1:], (when, float(value))]


def keep_sampling():
    while True:
        try:
            sample()
        except OSError:
            traceback.print_exc()
        time.sleep(2)


def pod_metrics(pod):
    """Of the containers with two readings. The kubelet makes no new one of an idle container."""
    name, containers, spans = pod["metadata"]["name"], [], []
    for status in pod["status"].get("containerStatuses", []):
        key = (name, status["name"])
        if len(cpu.get(key, [])) < 2:
            continue
        (began, before), (ended, after) = cpu[key]
        spans.append((ended, began))
        nanocores = max(after - before, 0) / (ended - began) * 1e9
        usage = {"cpu": f"{nanocores:.0f}n", "memory": f"{memory.get(key, 0):.0f}"}
        containers.append({"name": status["name"], "usage": usage})
    if not containers:
        return None
    ended, began = max(spans)
    return {
        "metadata": {"name": name, "namespace": pod["metadata"]["namespace"]},
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ended)),
        "window": f"{ended - began:.3f}s",
        "containers": containers,
    }


def answer(target):
    path, _, query = target.partition("?")
    if path == f"/apis/{VERSION}":
        pods = {"name": "pods", "namespaced": True, "kind": "PodMetrics", "verbs": ["list"]}
        listing = {"groupVersion": VERSION, "resources": [pods]}
        return {"kind": "APIResourceList", "apiVersion": "v1", **listing}
    if asked := re.fullmatch(rf"/apis/{VERSION}(/namespaces/[^/]+/pods)", path):
        pods = json.loads(ask(f"/api/v1{asked[1]}?{query}"))["items"]
        items = list(filter(None, map(pod_metrics, pods)))
        return {"kind": "PodMetricsList", "apiVersion": VERSION, "metadata": {}, "items": items}
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = answer(self.path)
        body = json.dumps(found or {}).encode()
        self.send_response(200 if found else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    certificate = Path("/dev/shm/certificate.pem")
    certificate.write_text(os.environ["CERTIFICATE"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = ThreadingHTTPServer(("", PORT), Handler)
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    threading.Thread(target=keep_sampling, daemon=True).start()
    server.serve_forever()


if __name__ == "__main__":
    main()
