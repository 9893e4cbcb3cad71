"""What must hold after a restart. Each check gives the promises that it finds broken."""

import base64
import hashlib
import io
import sqlite3
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tests.harness.servers import Server, fetch, wait_until

from ..tools import Failure
from .clients import MARK, REFUSED, SINK, script
from .ledger import ARCHIVES, Key, Ledger

COLLECTIONS = ("environments", "packages", "functions", "triggers/http", "secrets", "configmaps")
ENDED = ("succeeded", "failed", "none")

Objects = Mapping[Key, Any]


class Audit:
    def __init__(self, server: Server, ledger: Ledger, journal: Path) -> None:
        self._server, self._ledger, self._journal = server, ledger, journal
        self.last_good_revisions = 0
        """How often one was checked whose code was no longer in its package."""

    def after_restart(self) -> Iterator[str]:
        with suppress(TimeoutError):
            wait_until(self._builds_have_ended, "the builds")
        objects = self._objects(*COLLECTIONS)
        archives = {id: self._download(id) for id in self._read(ARCHIVES)}
        yield from self._ledger.settle(
            {**objects, **{Key(ARCHIVES, "", id): "stored" for id in archives}}
        )
        for id, content in archives.items():
            if hashlib.sha256(content).hexdigest() != id:
                yield f"the {len(content)} bytes of archive {id} have another digest"
        yield from self._references(objects, archives)
        yield from _builds(objects, archives)
        yield from self._calls()
        if drafts := list((self._server.data / "archives/incoming").iterdir()):
            yield f"unfinished uploads are left: {drafts}"

    def at_the_end(self) -> Iterator[str]:
        """Every function runs its newest code. Then the server is stopped."""
        objects = self._objects("packages", "triggers/http")
        for key, route in objects.items():
            if key.collection == "triggers/http" and key.name != SINK:
                mark = _mark_of(objects[key._replace(collection="packages")])
                yield from self._answer(route["spec"]["relativeurl"], mark)
        self._server.stop()
        for name in ("store.db", "queue.db"):
            with closing(sqlite3.connect(self._server.data / name)) as database:
                if (verdict := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                    yield f"{name} is damaged: {verdict}"

    def _answer(self, path: str, mark: str) -> Iterator[str]:
        try:
            # The last good revision may answer until the newest has loaded.
            wait_until(lambda: self._server.get(path)[2] == mark.encode(), path)
        except TimeoutError:
            yield f"{path} answers {self._server.get(path)[2]!r}, and not {mark}"

    def _read(self, path: str, method: str = "GET") -> Any:
        status, answer = self._server.api(method, f"/v2/{path}")
        if status != 200:
            raise Failure(f"{method} /v2/{path} gave {status}: {answer}")
        return answer

    def _download(self, id: str) -> bytes:
        headers = {"Authorization": f"Bearer {self._server.token}"}
        return fetch(self._server.addresses["control"], f"/v2/archives/{id}", headers=headers)[2]

    def _objects(self, *collections: str) -> Objects:
        return {
            Key(collection, found["metadata"]["namespace"], found["metadata"]["name"]): found
            for collection in collections
            for found in self._read(collection)
        }

    def _builds_have_ended(self) -> bool:
        return all(map(_is_settled, self._read("packages")))

    def _references(self, objects: Objects, archives: Mapping[str, bytes]) -> Iterator[str]:
        for key, found in objects.items():
            spec, named, code = found.get("spec", {}), [], []
            if key.collection == "triggers/http":
                named = [Key("functions", key.namespace, spec["functionref"]["name"])]
            elif key.collection == "packages":
                code = [spec.get("source", {}), spec.get("deployment", {})]
            elif key.collection == "functions":
                named = [Key("packages", key.namespace, spec["package"]["packageref"]["name"])]
                if good := found.get("status", {}).get("lastGood"):
                    code = [good["workload"]["code"]["archive"]]
                    current = objects.get(named[0], {}).get("spec", {}).get("deployment", {})
                    self.last_good_revisions += _digest(current) != _digest(code[0])
            for other in named:
                if other not in objects:
                    yield f"{key} names {other}, which is gone"
            for archive in code:
                if archive.get("url") and _digest(archive) not in archives:
                    yield f"{key} names the archive {_digest(archive)}, which is gone"

    def _calls(self) -> Iterator[str]:
        """Each accepted call has run or, if the function refuses it, is a dead letter."""
        waiting, seen = self._ledger.calls, set()

        def have_ended() -> bool:
            waiting.difference_update(self._journal.read_text().split())
            for letter in self._read("deadletters/list?limit=1000")["messages"]:
                if letter["id"] not in seen:
                    seen.add(letter["id"])
                    whole = self._read(f"deadletters/show?id={letter['id']}")
                    if (body := base64.b64decode(whole["body"]).decode()).startswith(REFUSED):
                        waiting.discard(body)
            return not waiting

        try:
            wait_until(have_ended, "the async calls")
        except TimeoutError:
            yield f"async calls that were accepted are lost: {sorted(waiting)}"
        self._read("deadletters/purge", "POST")


def _mark_of(resource: Any) -> str:
    return str(resource["metadata"]["annotations"][MARK])


def _digest(archive: Any) -> str:
    if literal := archive.get("literal"):
        return hashlib.sha256(base64.b64decode(literal)).hexdigest()
    return str(archive.get("checksum", {}).get("sum"))


def _is_settled(package: Any) -> bool:
    """A status that is about an earlier spec does not count."""
    status = package.get("status", {})
    generations = {
        condition.get("observedGeneration") for condition in status.get("conditions", [])
    }
    return status.get("buildstatus") in ENDED and generations == {package["metadata"]["generation"]}


def _builds(objects: Objects, archives: Mapping[str, bytes]) -> Iterator[str]:
    for key, package in objects.items():
        if key.collection != "packages" or not package["spec"].get("source"):
            continue
        if not _is_settled(package) or package["status"]["buildstatus"] != "succeeded":
            yield f"{key} is not built: {package.get('status')}"
        elif output := archives.get(_digest(package["spec"].get("deployment", {}))):
            with zipfile.ZipFile(io.BytesIO(output)) as built:
                if built.read("main.sh") != script(_mark_of(package)):
                    yield f"{key} has the output of another source"
        else:
            yield f"{key} is built, and has no output"
