"""Compact JSON, without the encoder objects that `json.dumps` makes anew for each value."""

import json.encoder
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

Encoder = Callable[[object, int], list[str]]


@lru_cache(maxsize=16)
def encoder(
    default: Callable[[Any], Any] | None, ensure_ascii: bool, sort_keys: bool, allow_nan: bool
) -> Encoder:
    """Call it with a value and 0, and join the pieces. A cycle raises `RecursionError`."""
    module = cast(Any, json.encoder)
    quote = module.encode_basestring_ascii if ensure_ascii else module.encode_basestring
    made = module.c_make_encoder(None, default, quote, None, ":", ",", sort_keys, False, allow_nan)
    return cast(Encoder, made)
