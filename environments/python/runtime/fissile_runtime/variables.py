"""Sets a function's variables in a process that has already started."""

import os
import sys
import time
from collections.abc import Iterable, Mapping


def apply(variables: Iterable[tuple[str, str]]) -> Mapping[str, str | None]:
    """Returns what `restore` needs. Those that are read only at start take effect too."""
    before = assign(dict(variables))
    if "TZ" in os.environ:
        time.tzset()
    for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        if folder and folder not in sys.path:
            sys.path.append(folder)
    return before


def assign(values: Mapping[str, str]) -> Mapping[str, str | None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    return before


def restore(before: Mapping[str, str | None]) -> None:
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in before:
        time.tzset()
