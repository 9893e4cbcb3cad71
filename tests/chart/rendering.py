"""Renders the chart with Helm, and finds things in the result."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/fissile"
NAMESPACE = "platform"
COMPONENTS = ["router", "executor", "storagesvc", "triggers"]
WORKLOADS = [*COMPONENTS, "queue"]
INFLUXDB = "http://influxdb.example.test:8086"
OTLP_LOGS = "http://loki.example.test:3100/otlp/v1/logs"
PUBLIC_KEY = "-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n"

# Every switch that is off by default.
EVERYTHING = {
    "image.pullSecret": "pull",
    "watchNamespaces": ["a", "b"],
    "openShift": True,
    "trustedKeys": [PUBLIC_KEY.format("one"), PUBLIC_KEY.format("two")],
    "router.tlsSecrets": ["one", "two.example"],
    "router.auth.enabled": True,
    "router.autoscaling.enabled": True,
    "router.service.type": "LoadBalancer",
    "router.proxyProtocolFrom": ["10.0.0.0/8", "fd00::/8"],
    "router.service.nodePorts": {"http": 30080, "https": 30443},
    "router.service.ipFamilyPolicy": "RequireDualStack",
    "router.service.ipFamilies": ["IPv6", "IPv4"],
    "router.hostPorts": {"http": 80, "https": 443},
    "router.readSecrets": True,
    "router.shareRoutes": True,
    "router.authCa": {"configMap": "authorities", "key": "bundle.pem"},
    "router.accessLog": True,
    "router.tracing": {"endpoint": "https://traces.example.test", "headersSecret": "otlp"},
    "ingress": {
        "enabled": True,
        "isDefaultClass": True,
        "extraClasses": ["nginx"],
        "allowExternalName": True,
        "defaultCertificate": "wildcard",
        "addresses": ["192.0.2.1", "2001:db8::", "edge.example.test"],
    },
    "triggerIngresses": {"sharedSecrets": ["wildcard"], "sharedAnnotations": ["a.test/*", "*"]},
    "gatewayRoutes.enabled": True,
    "canaries.prometheusUrl": "http://prometheus.monitoring:9090",
    "triggers.extraWatchRules": [{"apiGroups": ["apps"], "resources": ["deployments"]}],
    "triggers.kafka": {"brokers": ["one.example.test:9092", "[fd00::1]:9092"], "secret": "kafka"},
    "control.persistence.accessMode": "ReadWriteMany",
    "control.tlsSecret": "api",
    "queue.nats.replicas": 3,
    "logger": {
        "enabled": True,
        "influxdb": {"url": INFLUXDB, "secret": "influxdb"},
        "otlp": {"url": OTLP_LOGS, "headersSecret": "loki"},
    },
    "monitoring": {part: {"enabled": True} for part in ("podMonitor", "alerts", "dashboard")},
    "fissionCli": {"unsignedStorage": True, "publicFunctionPaths": True},
}


def helm(*arguments, values=None):
    """Runs Helm on the chart. `values` maps dotted paths to what they are set to."""
    program = shutil.which("helm", path=f"{ROOT}/.tools/bin:{os.environ['PATH']}")
    assert program, "helm is missing; run: scripts/setup test"
    tree = {}
    for path, value in {"image.registry": "example.test/team", **(values or {})}.items():
        *parents, leaf = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return subprocess.run(
        [program, *arguments, CHART, "--namespace", NAMESPACE, "--values", "-"],
        input=json.dumps(tree),
        env={**os.environ, "KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
        timeout=60,
    )


def notes(values=None):
    """What Helm prints after an install."""
    return helm("install", "fissile", "--dry-run=client", values=values).stdout.split("NOTES:")[1]


class Release:
    def __init__(self, values=None):
        result = helm("template", "fissile", values=values)
        assert result.returncode == 0, result.stderr
        self.text = result.stdout
        self.objects = [found for found in yaml.safe_load_all(self.text) if found]

    def all(self, *kinds):
        return [found for found in self.objects if found["kind"] in kinds]

    def spec(self, kind, name):
        (found,) = (found for found in self.all(kind) if found["metadata"]["name"] == name)
        return found["spec"]

    def template(self, component):
        kinds = {"queue": "StatefulSet", "logger": "DaemonSet", "dismantle": "Job"}
        return self.spec(kinds.get(component, "Deployment"), component)["template"]

    def labels(self, component):
        return self.template(component)["metadata"]["labels"]

    def pod(self, component):
        return self.template(component)["spec"]

    def container(self, component):
        (container,) = self.pod(component)["containers"]
        return container

    def flags(self, component, name):
        """The values given to a flag; a switch has the empty one."""
        pairs = (argument.partition("=") for argument in self.container(component)["args"])
        return [value for flag, _, value in pairs if flag == name]

    def selected(self, labels):
        """The components whose pods have these labels."""
        made = self.names("Deployment", "StatefulSet", "DaemonSet", "Job")
        present = (name for name in (*WORKLOADS, "logger", "dismantle") if name in made)
        return [name for name in present if labels.items() <= self.labels(name).items()]

    def secrets(self, component):
        """The Secret and the key of each variable that comes from one."""
        sources = {v["name"]: v.get("valueFrom", {}) for v in self.container(component)["env"]}
        return {
            variable: (source["secretKeyRef"]["name"], source["secretKeyRef"]["key"])
            for variable, source in sources.items()
            if "secretKeyRef" in source
        }

    def names(self, *kinds):
        return {found["metadata"]["name"] for found in self.all(*kinds)}
