"""Resources that would leave their namespace, get a platform secret or break a pod's confinement.

None of them would start or call anything if it were accepted.
"""

import copy
from dataclasses import dataclass

from tests.cluster import manifests
from tests.e2e.projects import COLLECTIONS
from tests.harness.release import CREDENTIALS

ELSEWHERE = "elsewhere"
ROUTES = COLLECTIONS | {"CanaryConfig": "canaryconfigs"}
DIGEST = f"sha256:{'0' * 64}"


def name_for(kind, stem):
    return f"{stem}-v1" if kind == "FunctionVersion" else stem


def harmless(install, kind, name):
    """A valid resource, whose references lead nowhere. The name is one of `name_for`."""
    calls = {"functionref": manifests.reference("absent")}
    package = {"environment": {"name": "absent", "namespace": install.namespace}}
    package["deployment"] = {"type": "literal", "literal": "AA=="}
    canary = {"trigger": "absent", "newfunction": "a", "oldfunction": "b", "duration": "1m"}
    function = manifests.function(install, "absent", env="absent")["spec"]
    version = {
        "functionName": name.removesuffix("-v1"),
        "functionUID": "absent",
        "functionGeneration": 1,
        "sequence": 1,
        "snapshot": function,
        "packageDigest": DIGEST,
        "publishedAt": "2026-01-01T00:00:00Z",
    }
    spec = {
        "Environment": manifests.environment(install, name, poolsize=0)["spec"],
        "Package": package,
        "Function": function,
        "FunctionVersion": version,
        "FunctionAlias": {"functionName": name, "packageDigest": DIGEST},
        "HTTPTrigger": manifests.trigger(name, **calls)["spec"],
        "TimeTrigger": calls | {"cron": "@yearly"},
        "MessageQueueTrigger": calls | {"messageQueueType": "stan", "topic": "orders"},
        "KubernetesWatchTrigger": calls | {"namespace": install.namespace, "type": "job"},
        "CanaryConfig": canary,
    }[kind]
    return manifests.resource(kind, name, spec)


@dataclass
class Breach:
    """`value` at `place`, which is a path of members with spaces between them."""

    kind: str
    place: str
    value: object

    @property
    def field(self):
        """How the validator's complaint begins."""
        return self.place.replace(" ", ".")

    def resource(self, install, name):
        whole = parent = harmless(install, self.kind, name)
        *members, last = self.place.split()
        for member in members:
            parent = parent.setdefault(member, {})
        parent[last] = copy.deepcopy(self.value)
        return whole


def in_pod(**settings):
    return {"containers": [{"name": "extra", "image": "absent"}]} | settings


def in_container(list_name="containers", **settings):
    return in_pod(**{list_name: [{"name": "other", "image": "absent", **settings}]})


def in_volume(**source):
    return in_pod(volumes=[{"name": "extra", **source}])


def variable(secret):
    return [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": secret, "key": "key"}}}]


def everywhere(*pods):
    """In each of the three places that take a pod's settings."""
    places = [("Environment", f"spec {part} podspec") for part in ("runtime", "builder")]
    places.append(("Function", "spec podspec"))
    return [Breach(kind, place, pod) for pod in pods for kind, place in places]


THEIRS = [{"name": "db", "namespace": ELSEWHERE}]
QUALIFIED = f"{ELSEWHERE}/name"
BY_NAME = manifests.reference(QUALIFIED)
BY_WEIGHT = {"type": "function-weights", "functionweights": {QUALIFIED: 100}}
REFERENCES = [
    Breach("Package", "spec environment namespace", ELSEWHERE),
    Breach("Function", "spec environment namespace", ELSEWHERE),
    Breach("Function", "spec package packageref namespace", ELSEWHERE),
    Breach("Function", "spec package packageref name", QUALIFIED),
    Breach("Function", "spec secrets", THEIRS),
    Breach("Function", "spec configmaps", THEIRS),
    Breach("Function", "spec invocation onSuccess function", BY_NAME),
    Breach("Function", "spec invocation onFailure function", BY_NAME),
    Breach("HTTPTrigger", "spec functionref", BY_NAME),
    Breach("HTTPTrigger", "spec functionref", BY_WEIGHT),
    Breach("HTTPTrigger", "spec relativeurl", f"/fission-function/{QUALIFIED}"),
    Breach("HTTPTrigger", "metadata annotations fissile/basic-auth-secret", QUALIFIED),
    Breach("HTTPTrigger", "metadata annotations fissile/jwt-secret", QUALIFIED),
    Breach("TimeTrigger", "spec functionref", BY_NAME),
    Breach("MessageQueueTrigger", "spec functionref", BY_NAME),
    Breach("MessageQueueTrigger", "spec secret", QUALIFIED),
    Breach("KubernetesWatchTrigger", "spec functionref", BY_NAME),
    Breach("KubernetesWatchTrigger", "spec namespace", ELSEWHERE),
    Breach("CanaryConfig", "spec trigger", QUALIFIED),
    Breach("CanaryConfig", "spec newfunction", QUALIFIED),
]

KEY = "fissile-fetcher"
PLATFORM_SECRETS = [
    Breach("Function", "spec secrets", [{"name": KEY, "namespace": ""}]),
    Breach("Function", "spec env", variable(KEY)),
    Breach("Function", "spec envFrom", [{"secretRef": {"name": CREDENTIALS}}]),
    Breach("Environment", "spec imagepullsecret", KEY),
    Breach("Environment", "spec runtime container", {"name": "main", "env": variable(KEY)}),
    Breach("Environment", "spec builder container", {"name": "main", "env": variable(KEY)}),
    Breach("HTTPTrigger", "metadata annotations fissile/jwt-secret", CREDENTIALS),
    Breach("MessageQueueTrigger", "spec secret", CREDENTIALS),
    Breach("KubernetesWatchTrigger", "spec type", "secrets"),
    *everywhere(
        in_container("initContainers", env=variable("fissile-builder")),
        in_volume(projected={"sources": [{"secret": {"name": KEY}}]}),
        in_volume(csi={"driver": "absent", "nodePublishSecretRef": {"name": KEY}}),
    ),
]

POD_SETTINGS = everywhere(
    in_pod(hostIPC=True),
    in_pod(serviceAccount="default"),
    in_volume(hostPath={"path": "/nonexistent"}),
    in_container(ports=[{"containerPort": 80, "hostPort": 80}]),
    in_container(securityContext={"procMount": "Unmasked"}),
    in_container("initContainers", securityContext={"allowPrivilegeEscalation": True}),
)

BREACHES = {"references": REFERENCES, "secrets": PLATFORM_SECRETS, "pods": POD_SETTINGS}


def refusal(install, method, path, resource):
    """The API's complaints about a resource, as `field: message`."""
    status, error = install.api(method, path, resource)
    assert status == 422, (resource, error)
    return [f"{problem['field']}: {problem['message']}" for problem in error["problems"]]
