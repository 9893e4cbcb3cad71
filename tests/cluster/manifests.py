"""Fission's resources as a user writes them for `kubectl`."""

import base64

import yaml

from tests.harness.clients import wait_until
from tests.harness.kubernetes import command


def resource(kind, name, spec):
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def environment(site, name, poolsize=1, **runtime):
    runtime = {"image": site.image("python"), **runtime}
    return resource("Environment", name, {"version": 3, "poolsize": poolsize, "runtime": runtime})


def package(site, name, code, env="python"):
    deployment = {"type": "literal", "literal": base64.b64encode(code.read_bytes()).decode()}
    spec = {"environment": {"name": env, "namespace": site.namespace}, "deployment": deployment}
    return resource("Package", name, spec)


def function(site, name, env="python", **spec):
    required = {
        "environment": {"name": env, "namespace": site.namespace},
        "package": {"packageref": {"name": name, "namespace": site.namespace}},
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr"}},
    }
    return resource("Function", name, required | spec)


def alias(name, function, version):
    return resource("FunctionAlias", name, {"functionName": function, "version": version})


def reference(function, **pin):
    return {"type": "name", "name": function, **pin}


def trigger(name, **spec):
    required = {"relativeurl": f"/{name}", "functionref": reference(name)}
    return resource("HTTPTrigger", name, required | {"methods": ["GET", "POST"]} | spec)


def application(site, name, code=None, env="python", **spec):
    """The probe as a package, a function and a route, all of one name."""
    code = code or site.probe()
    return [package(site, name, code, env), function(site, name, env, **spec), trigger(name)]


def kubectl(site, verb, *resources):
    words = ["kubectl", verb, "--namespace", site.namespace, "--filename", "-"]
    return command(*words, stdin=yaml.safe_dump_all(resources))


def await_condition(site, kind, name, condition, status):
    """As `kubectl get` shows it, and not through Fissile's own API."""

    def shown():
        conditions = site.objects.get(kind, name).get("status", {}).get("conditions", [])
        return next(
            (c for c in conditions if (c["type"], c["status"]) == (condition, status)), None
        )

    return wait_until(shown, f"{condition}={status} on {kind}/{name}")
