"""The request to load a function, parsed from the body of a specialize call."""

import json
import os
from dataclasses import dataclass
from typing import Any, TypeVar

from .wsgi import Refusal

Member = TypeVar("Member")


@dataclass(frozen=True)
class Specialization:
    path: str
    entry_point: str = ""
    file_name: str = ""
    uid: str = ""
    variables: tuple[tuple[str, str], ...] = ()
    #: What routers must show from now on; empty if everyone is served.
    key: str = ""
    slots: int = 0
    #: Whether `slots` is the platform's default, which an application may raise.
    slots_default: bool = False
    #: A server to run in place of the runtime, and the folder in which it runs.
    command: tuple[str, ...] = ()
    directory: str = ""
    log_marks: bool = False

    @property
    def sets_path(self) -> bool:
        return "PATH" in dict(self.variables)

    @classmethod
    def parse(cls, body: bytes, version: int, code_folder: str) -> "Specialization":
        try:
            fields = json.loads(body) if body.strip() or version > 1 else {}
        except ValueError as error:
            raise Refusal(400, f"The specialize request is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise Refusal(400, "The specialize request is not a JSON object.")

        path = _member(fields, "filepath", str) if version > 1 else "user"
        if not path:
            raise Refusal(400, 'The specialize request has no "filepath".')
        variables = tuple(_member(fields, "env", dict).items())
        for name, value in variables:
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise Refusal(400, f'"{name}" in "env" is not a valid variable.')
        key = _member(fields, "key", str)
        if not (key.isascii() and key.isprintable()):
            raise Refusal(400, '"key" in the specialize request is not visible ASCII.')
        command = tuple(_member(fields, "command", list))
        if not all(isinstance(word, str) and "\0" not in word for word in command):
            raise Refusal(400, '"command" in the specialize request is not a list of words.')
        return cls(
            path=os.path.join(code_folder, path),
            entry_point=_member(fields, "functionName", str),
            file_name=_member(fields, "fileName", str),
            uid=_member(_member(fields, "FunctionMetadata", dict), "uid", str),
            variables=variables,
            key=key,
            slots=_member(fields, "slots", int),
            slots_default=_member(fields, "slotsDefault", bool),
            command=command,
            directory=_member(fields, "directory", str),
            log_marks=_member(fields, "logMarks", bool),
        )


def _member(fields: dict[str, Any], name: str, kind: type[Member]) -> Member:
    value = fields.get(name)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Refusal(400, f'"{name}" in the specialize request has the wrong type.')
    return value
