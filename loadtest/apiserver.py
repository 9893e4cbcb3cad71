"""A stand-in for Kubernetes' API on loopback: fixed lists, and watches that stay silent."""

import json
import re
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.harness.kubernetes import Object

from . import tools
from .scope import Scope

KINDS = {"ingresses": "Ingress", "services": "Service", "endpointslices": "EndpointSlice"}
METADATA = {
    "namespace": "default",
    "resourceVersion": "1",
    "creationTimestamp": "2020-01-01T00:00:00Z",
}


def start(scope: Scope, objects: Mapping[str, Object]) -> Path:
    """Serves one object in each named collection and none in the others. Returns a kubeconfig."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            target = urlsplit(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if "watch" in parse_qs(target.query):
                stopped.wait()
                return
            self.wfile.write(json.dumps(_listing(target.path, objects)).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = scope.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    scope.stack.callback(server.shutdown)
    scope.stack.callback(stopped.set)
    return tools.render("kubeconfig.yml", scope.folder("apiserver"), port=server.server_port)


def _listing(path: str, objects: Mapping[str, Object]) -> Object:
    *version, collection = re.sub(r"^/apis?/|namespaces/[^/]+/", "", path).split("/")
    items = []
    if found := objects.get(collection):
        items.append(found | {"metadata": METADATA | {"uid": collection} | found["metadata"]})
    return {
        "apiVersion": "/".join(version),
        "kind": f"{KINDS.get(collection, '')}List",
        "metadata": {"resourceVersion": "1"},
        "items": items,
    }
