"""The clients. Each call of one is a step, and notes what it was told in the ledger."""

import base64
import hashlib
import io
import zipfile
from random import Random
from typing import Any

from ..tools import Failure
from .ledger import ARCHIVES, Key
from .life import Life

CREATE, UPDATE, DELETE = "Create", "Update", "Delete"
UPLOAD, COLLECTION, CALL, ASYNC_CALL = "Upload", "Collection", "Call", "Async call"
ENVIRONMENT = {"name": "binary"}
MARK = "crashes/mark"
SINK = "sink"
REFUSED = "refuse-"
APPS = 2
LARGEST_UPLOAD = 1 << 18
BUILD = 'mkdir -p "$DEPLOY_PKG" && cp main.sh "$DEPLOY_PKG"'


def script(mark: str) -> bytes:
    return f"#!/bin/sh\nprintf {mark}\n".encode()


def inline(content: bytes) -> dict[str, str]:
    return {"literal": base64.b64encode(content).decode()}


def function_spec(name: str) -> dict[str, Any]:
    return {"environment": ENVIRONMENT, "package": {"packageref": {"name": name}}}


def route_spec(name: str, path: str) -> dict[str, Any]:
    target = {"type": "name", "name": name}
    return {"relativeurl": path, "methods": ["GET", "POST"], "functionref": target}


def _mark(random: Random) -> str:
    return random.randbytes(8).hex()


def _zip(members: dict[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def write(
    life: Life, key: Key, mark: str, annotations: dict[str, str] | None = None, **members: Any
) -> None:
    """The mark is in the metadata and in the members, so a mixture of two writes shows."""
    annotations = {MARK: mark, **(annotations or {})}
    metadata = {"name": key.name, "namespace": key.namespace, "annotations": annotations}
    resource, exists = {"metadata": metadata, **members}, life.ledger.get(key)
    life.ledger.propose(key, resource)
    if exists:
        answer = life.api(UPDATE, "PUT", f"{key.collection}/{key.name}", resource)
    else:
        answer = life.api(CREATE, "POST", key.collection, resource)
    (life.ledger.confirm if answer else life.ledger.withdraw)(key)


def _delete(life: Life, key: Key) -> None:
    life.ledger.propose(key, None)
    life.api(DELETE, "DELETE", f"{key.collection}/{key.name}?namespace={key.namespace}")
    life.ledger.confirm(key)


def develop(namespace: str, life: Life, random: Random) -> None:
    """Takes one of a namespace's apps a step on. No step leaves a reference to nothing."""
    name = f"app-{random.randrange(APPS)}"
    parts = [Key(kind, namespace, name) for kind in ("packages", "functions", "triggers/http")]
    present = [key for key in parts if life.ledger.get(key)]
    step = random.choice(["write", "write", "write", "write", "use", "use", "delete"])
    if step == "delete" and present:
        for key in reversed(present[random.randrange(len(present)) :]):
            _delete(life, key)
    elif step == "use" and life.collects:
        _collect_packages(life, namespace)
    elif len(present) < len(parts):
        _write_part(life, random, parts[len(present)])
    elif step == "use":
        # Whatever the answer, a revision that loads becomes the last good one.
        life.request(CALL, "router", "GET", f"/{namespace}/{name}")
    else:
        _write_part(life, random, random.choice([parts[0], *parts]))


def _write_part(life: Life, random: Random, key: Key) -> None:
    mark = _mark(random)
    if key.collection == "packages":
        spec = {"environment": ENVIRONMENT, **_code(life, random, mark)}
    elif key.collection == "functions":
        spec = function_spec(key.name) | {"env": [{"name": "MARK", "value": mark}]}
    else:
        spec = route_spec(key.name, f"/{key.namespace}/{key.name}")
    write(life, key, mark, spec=spec)


def _code(life: Life, random: Random, mark: str) -> dict[str, Any]:
    """Inline or stored, and a deployment or a source. Either way the function prints the mark."""
    is_source = random.random() < 0.5
    members = {"main.sh": script(mark)} | ({"build.sh": BUILD.encode()} if is_source else {})
    content = _zip(members)
    is_inline = random.random() < 0.5
    archive = inline(content) if is_inline else life.api(UPLOAD, "POST", ARCHIVES, content)
    return {"source": archive, "buildcmd": "sh build.sh"} if is_source else {"deployment": archive}


def _collect_packages(life: Life, namespace: str) -> None:
    names = [f"app-{number}" for number in range(APPS)]
    unused = [name for name in names if not life.ledger.get(Key("functions", namespace, name))]
    keys = [Key("packages", namespace, name) for name in unused]
    for key in keys:
        life.ledger.propose(key, None)
    answer = life.api(COLLECTION, "POST", f"gc?grace=0&packages=true&namespace={namespace}")
    for key in keys:
        is_gone = f"{namespace}/{key.name}" in answer["packages"]
        (life.ledger.confirm if is_gone else life.ledger.withdraw)(key)


def configure(life: Life, random: Random) -> None:
    """Writes or deletes a secret or a config map, some of which fill many pages of the store."""
    collection, mark = random.choice(["secrets", "configmaps"]), _mark(random)
    key = Key(collection, "settings", f"setting-{random.randrange(APPS)}")
    if life.ledger.get(key) and random.random() < 0.4:
        _delete(life, key)
    else:
        write(life, key, mark, data={"value": mark * random.choice([1, 1, 2000])})
    life.pause(random.uniform(0, 0.02))


def upload(life: Life, random: Random) -> None:
    """Stores an archive that nothing uses, and sometimes deletes it again."""
    content = random.randbytes(random.randrange(16, LARGEST_UPLOAD))
    if life.collects:
        life.api(UPLOAD, "POST", ARCHIVES, content)
    else:
        key = Key(ARCHIVES, "", hashlib.sha256(content).hexdigest())
        life.ledger.propose(key, "stored")
        life.api(UPLOAD, "POST", ARCHIVES, content)
        life.ledger.confirm(key)
        if random.random() < 0.3:
            _delete(life, key)
    life.pause(random.uniform(0, 0.02))


def collect(life: Life, random: Random) -> None:
    life.pause(random.uniform(0, 0.02 if life.collects else 0.2))
    life.api(COLLECTION, "POST", "gc?grace=0" if life.collects else "gc")


def call_later(life: Life, random: Random) -> None:
    """An async call, which the sink either notes or turns into a dead letter."""
    body = random.choice(["", "", REFUSED]) + _mark(random)
    headers = {"X-Fission-Invoke-Mode": "async"}
    answer = life.request(ASYNC_CALL, "router", "POST", f"/{SINK}", body.encode(), headers)
    if answer.status != 202:
        raise Failure(f"an async call gave {answer}")
    life.ledger.calls.add(body)
    life.pause(random.uniform(0, 0.05))
