"""Hooks for schemathesis, which keep its requests harmless and get some past the validator."""

import copy
import json
import zlib
from types import SimpleNamespace

import schemathesis

from tests.e2e.breaches import ROUTES, harmless, name_for
from tests.e2e.generated import PRESENT

# What would be run as a program on this machine.
COMMANDS = {"command", "args", "buildcmd", "fissile/build-command"}
INSTALL = SimpleNamespace(namespace="default", image=str)
KINDS = {f"/v2/{collection}": kind for kind, collection in ROUTES.items()}


def without_commands(value):
    if isinstance(value, dict):
        return {key: without_commands(each) for key, each in value.items() if key not in COMMANDS}
    return [without_commands(each) for each in value] if isinstance(value, list) else value


def overlaid(generated, valid):
    if not (isinstance(generated, dict) and isinstance(valid, dict)):
        return copy.deepcopy(valid)
    return generated | {key: overlaid(generated.get(key), each) for key, each in valid.items()}


def make_plausible(case, number):
    """Chance hardly ever gives a valid name, so most requests would end at the first check."""
    name = f"n{number}" if case.method.upper() == "POST" and "{" not in case.path else PRESENT
    kind = KINDS.get(case.path.removesuffix("/{name}"))
    name = name_for(kind, name)
    case.query.pop("namespace", None)
    if "{name}" in case.path and case.method.upper() != "DELETE":
        case.path_parameters["name"] = name
    if kind and isinstance(case.body, dict):
        valid = {} if kind in ("Secret", "ConfigMap") else harmless(INSTALL, kind, name)
        metadata = {"name": name, "namespace": "default", "resourceVersion": ""}
        case.body = overlaid(case.body, valid | {"metadata": metadata})


@schemathesis.deserializer("application/x-ndjson")
def last_line(_context, response):
    """The document gives the schema of one line."""
    return json.loads(response.content.splitlines()[-1])


@schemathesis.hook
def before_call(_context, case, _options):
    case.query = dict(case.query or {})
    # A watch never ends.
    case.query.pop("watch", None)
    if "image" in case.query:
        case.query["image"] = f"unknown-{len(str(case.query['image']))}"
    if isinstance(case.body, dict | list):
        case.body = without_commands(case.body)
    number = zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode())
    if number % 3:
        make_plausible(case, number)
