"""Runs pip for a build."""

import os
import subprocess
import sys
from pathlib import Path

_INDEX_VARIABLES = ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX")


def pip(folder: Path, *arguments: str | Path, silent: bool = False, alone: bool = False) -> bool:
    """Tells whether it has succeeded. If `alone`, the builder's variables add no other index."""
    variables = {"PIP_ROOT_USER_ACTION": "ignore", **os.environ}
    for name in ("PYTHONPATH", *(_INDEX_VARIABLES if alone else ())):
        variables.pop(name, None)
    if cache := variables.get("FISSILE_BUILD_CACHE"):
        variables.setdefault("PIP_CACHE_DIR", os.path.join(cache, "pip"))
    # Isolated, or a project's `random.py` would be pip's too.
    command = [sys.executable, "-I", "-B", "-u", "-m", "pip", *map(str, arguments), "--no-input"]
    command += ["--disable-pip-version-check", "--progress-bar=off"]
    result = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=silent
    )
    return result.returncode == 0


def install(folder: Path, target: Path, *arguments: str | Path, silent: bool = False) -> bool:
    options = ("--no-compile", "--no-warn-conflicts", "--target", target)
    return pip(folder, "install", *options, *arguments, silent=silent)
