"""What a cluster holds of Fission: its storage service, and objects as it leaves them."""

import base64
import json
import time
import uuid
from pathlib import Path
from urllib.parse import urlencode

from tests.cluster import fissions_storage, manifests
from tests.cluster.fissions_storage import NAMESPACE, PORT, SIGNATURE, TIMESTAMP, signature
from tests.e2e.install import digest
from tests.e2e.notes import run_script
from tests.harness.clients import fetch
from tests.harness.release import CREDENTIALS, Tenant

STORAGE_LABELS = {"application": "fission-storage", "svc": "storagesvc"}
FINALIZERS = ["fission.io/function-cleanup", "fission.io/state-cleanup"]
LONG_AGO = "2025-03-04T05:06:07Z"
BUILD_LOG = "built under Fission\n"
NO_ARCHIVE = {"checksum": {}}


class Storage(Tenant):
    """Fission's own namespace, with the stand-in for its storage service."""

    def start(self):
        self.master = uuid.uuid4().hex
        secret = {"metadata": {"name": CREDENTIALS}, "stringData": {"secret": self.master}}
        self.objects.create("secrets", secret)
        script = Path(fissions_storage.__file__)
        pod = run_script(self, "storagesvc", script, PORT, MASTER=self.master)
        self.objects.patch("pods", "storagesvc", {"metadata": {"labels": STORAGE_LABELS}})
        spec = {"selector": STORAGE_LABELS, "ports": [{"port": 80, "targetPort": PORT}]}
        metadata = {"name": "storagesvc", "labels": STORAGE_LABELS}
        self.objects.create("services", {"metadata": metadata, "spec": spec})
        (self.base,) = self.release.reach(pod, PORT)
        self.origin = f"http://storagesvc.{self.namespace}"

    def call(self, method, target, body=b"", headers=None, namespace=None):
        now = int(time.time())
        proof = signature(self.master, method, target, body, now, namespace)
        headers = {**(headers or {}), TIMESTAMP: str(now), SIGNATURE: proof}
        headers |= {NAMESPACE: namespace} if namespace else {}
        status, _, answer = fetch(self.base, target, method, body, headers)
        assert status == 200, (method, target, status)
        return answer

    def upload(self, site, path):
        """A package's archive that is stored here, under the key of the site's namespace."""
        content, boundary = path.read_bytes(), uuid.uuid4().hex
        head = 'Content-Disposition: form-data; name="uploadfile"; filename="code.zip"'
        form = f"--{boundary}\r\n{head}\r\n\r\n".encode() + content
        form += f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "X-File-Size": str(len(content)),
        }
        named = json.loads(self.call("POST", "/v1/archive", form, headers, site.namespace))
        url = f"{self.origin}/v1/archive?{urlencode(named)}"
        return {"type": "url", "url": url, "checksum": {"type": "sha256", "sum": digest(path)}}

    def download(self, site, url):
        assert url.startswith(f"{self.origin}/"), url
        return self.call("GET", url.removeprefix(self.origin), namespace=site.namespace)

    def ids(self):
        return set(json.loads(self.call("GET", "/v1/archive")))


def conditions(reason, *kinds):
    shared = {"status": "True", "reason": reason, "message": "", "observedGeneration": 1}
    return {"conditions": [{"type": k, **shared, "lastTransitionTime": LONG_AGO} for k in kinds]}


def leave(site, kind, name, spec, status=None, **metadata):
    resource, plural = manifests.resource(kind, name, spec), f"{kind.lower()}s"
    resource["metadata"] |= metadata
    site.objects.create(plural, resource)
    if status:
        site.objects.patch(plural, f"{name}/status", {"status": status})


def environment(site, name):
    stub = {"name": name, "resources": {}}
    runtime = {"image": site.image("python"), "container": stub, "podspec": {"containers": [stub]}}
    spec = {"version": 3, "poolsize": 1, "runtime": runtime, "builder": {}, "resources": {}}
    zeros = {"keeparchive": False, "imagepullsecret": ""}
    leave(site, "Environment", name, spec | zeros | {"terminationGracePeriod": 360})


def inline(code):
    return {"type": "literal", "literal": base64.b64encode(code.encode()).decode(), "checksum": {}}


def package(site, name, deployment, **built_from):
    """With `source` and `buildcmd`, it is one that Fission has built."""
    spec = {"environment": {"name": "python", "namespace": site.namespace}, "source": NO_ARCHIVE}
    if built_from:
        status = {"buildstatus": "succeeded", "buildlog": BUILD_LOG}
    else:
        status = {"buildstatus": "none"}
    status |= {"lastUpdateTimestamp": LONG_AGO}
    status |= conditions(
        "BuildSucceeded" if built_from else "NoBuildRequired", "BuildSucceeded", "Ready"
    )
    leave(site, "Package", name, spec | {"deployment": deployment} | built_from, status)


def function(site, name, executor="poolmgr", **settings):
    """Of the package with its name."""
    version = site.objects.get("packages", name)["metadata"]["resourceVersion"]
    scale = int(executor == "newdeploy")
    strategy = {"ExecutorType": executor, "MinScale": scale, "MaxScale": scale}
    strategy |= {"TargetCPUPercent": 0, "SpecializationTimeout": 120}
    spec = {
        "environment": {"name": "python", "namespace": site.namespace},
        "package": {
            "packageref": {"name": name, "namespace": site.namespace, "resourceversion": version}
        },
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy},
        "secrets": None,
        "configmaps": None,
        "resources": {},
        "functionTimeout": 60,
        "idletimeout": 120,
        "concurrency": 500,
        "requestsPerPod": 1,
    }
    status = conditions("Available", "Ready") | {"observedGeneration": 1}
    leave(site, "Function", name, spec | settings, status, finalizers=FINALIZERS)


def reference(name):
    return {"type": "name", "name": name, "functionweights": None}


def route(site, name, exposed=False):
    path = f"/{site.namespace}/{name}"
    ingress = {"annotations": None, "host": "*", "path": path, "tls": ""}
    spec = {"relativeurl": path, "methods": ["GET"], "functionref": reference(name)}
    spec |= {"host": "", "method": "", "prefix": "", "createingress": exposed}
    status = conditions("RouteAdmitted", "RouteAdmitted", "Ready")
    leave(site, "HTTPTrigger", name, spec | {"ingressconfig": ingress}, status)


def timer(site, name):
    spec = {"cron": "@every 2s", "functionref": reference(name), "method": "POST", "subpath": "/"}
    leave(site, "TimeTrigger", name, spec, conditions("CronRegistered", "Scheduled", "Ready"))


def queue_trigger(site, name, function, broker):
    spec = {"functionref": reference(function), "mqtkind": "keda", "messageQueueType": broker}
    spec |= {"topic": "orders", "errorTopic": "", "maxRetries": 0, "metadata": {}}
    spec |= {"contentType": "application/json", "pollingInterval": 30, "cooldownPeriod": 300}
    spec |= {"minReplicaCount": 0, "maxReplicaCount": 100}
    leave(site, "MessageQueueTrigger", name, spec)


def workloads(site):
    """A pool, a claimed pod, a newdeploy function and a builder. No node takes their pods."""
    pod = {"containers": [{"name": "runtime", "image": "absent"}], "schedulerName": "nobody"}
    pool = {"executorType": "poolmgr", "environmentName": "python", "managed": "true"}
    deployed = {"executorType": "newdeploy", "environmentName": "python", "functionName": "built"}
    builder = {"owner": "buildermgr", "envName": "python"}

    def create(plural, name, labels, spec):
        site.objects.create(plural, {"metadata": {"name": name, "labels": labels}, "spec": spec})

    for name, labels in {"pool": pool, "deployed": deployed, "builder": builder}.items():
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        create("deployments", name, labels, spec)
    create("pods", "claimed", pool | {"managed": "false", "functionName": "small"}, pod)
    headless = {"fission.io/managed-by": "fission"}
    for name, labels in {"deployed": deployed, "builder": builder, "fn-small": headless}.items():
        create("services", name, labels, {"ports": [{"port": 80}]})
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "deployed"}
    scaling = {"scaleTargetRef": target, "maxReplicas": 1}
    create("horizontalpodautoscalers", "deployed", deployed, scaling)


def ingress(storage, site, name):
    """What Fission makes in its own namespace for an exposed route."""
    labels = {"triggerName": name, "functionName": name, "triggerNamespace": site.namespace}
    backend = {"service": {"name": "router", "port": {"number": 80}}}
    spec = {"ingressClassName": "another", "defaultBackend": backend}
    storage.objects.create(
        "ingresses", {"metadata": {"name": name, "labels": labels}, "spec": spec}
    )
