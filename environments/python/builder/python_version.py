"""Warns when a project asks for a newer Python than its environment has."""

import re
import sys
from pathlib import Path

from fissile_runtime.sources import read_text
from report import warn

_LEAST = re.compile(r"(?:^|^python-|>=|~=|==|\^|~)\s*3\.(\d+)", re.MULTILINE)


def check_files(project: Path) -> None:
    for name in (".python-version", "runtime.txt"):
        check(name, read_text(str(project / name)))


def check(file: str, wanted: str) -> None:
    least = _LEAST.search(wanted)
    if least and int(least[1]) > sys.version_info.minor:
        warn(
            f"{file} asks for Python 3.{least[1]}, and this environment has "
            f"3.{sys.version_info.minor}, so code or libraries that need the newer one will fail. "
            "On one machine, the server's FISSILE_PYTHON chooses the interpreter."
        )
