"""Steps of FastAPI's that can be made shorter where nothing could tell, also in a user's own app.

This relies on the insides of the installed FastAPI, and changes no other.
"""

import json
import marshal
from typing import Any

from fastapi import routing
from fastapi.encoders import jsonable_encoder
from starlette.responses import JSONResponse

from . import fast_json
from .snapshot import Snapshot

_SCALARS = frozenset((str, int, float, bool, type(None)))
_UNPATCHED = Snapshot(JSONResponse)

_encode = fast_json.encoder(json.JSONEncoder().default, False, False, False)


def shorten(_app: object) -> None:
    if vars(routing)["jsonable_encoder"] is jsonable_encoder and _UNPATCHED.is_current():
        vars(routing)["jsonable_encoder"] = _jsonable
        JSONResponse.render = _render  # type: ignore[method-assign]


def render(content: object) -> bytes:
    return "".join(_encode(content, 0)).encode()


def _render(self: JSONResponse, content: Any) -> bytes:
    return render(content)


def _jsonable(value: Any, **options: Any) -> Any:
    if options or not is_plain(value):
        return jsonable_encoder(value, **options)
    # A copy all the same, since a response class may change what it is given.
    return marshal.loads(marshal.dumps(value, 2))


def is_plain(value: Any) -> bool:
    """Whether `jsonable_encoder` would return an equal value. It drops SQLAlchemy's `_sa` keys."""
    if type(value) is dict:
        for key, member in value.items():
            if type(key) is not str or key.startswith("_sa"):
                return False
            if type(member) not in _SCALARS and not is_plain(member):
                return False
        return True
    if type(value) is list:
        return all(type(member) in _SCALARS or is_plain(member) for member in value)
    return type(value) in _SCALARS
