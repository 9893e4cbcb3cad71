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
COMPONENTS = ["router", "executor", "storagesvc"]

# Every switch that is off by default.
EVERYTHING = {
    "image.pullSecret": "pull",
    "watchNamespaces": ["a", "b"],
    "router.tlsSecrets": ["one", "two.example"],
    "router.auth.enabled": True,
    "router.autoscaling.enabled": True,
    "router.service.type": "LoadBalancer",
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

    def labels(self, component):
        return self.spec("Deployment", component)["template"]["metadata"]["labels"]

    def pod(self, component):
        return self.spec("Deployment", component)["template"]["spec"]

    def container(self, component):
        (container,) = self.pod(component)["containers"]
        return container

    def flags(self, component, name):
        """The values given to a flag; a switch has the empty one."""
        pairs = (argument.partition("=") for argument in self.container(component)["args"])
        return [value for flag, _, value in pairs if flag == name]

    def selected(self, labels):
        """The components whose pods have these labels."""
        return [name for name in COMPONENTS if labels.items() <= self.labels(name).items()]
