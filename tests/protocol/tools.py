"""Runs a client that someone else wrote."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.harness.servers import ROOT


def tool(name: str, *words: str | Path) -> str:
    """Its output. It must be installed, and must succeed."""
    program = shutil.which(name, path=ROOT / ".tools/bin") or shutil.which(name)
    assert program, f"{name} is neither in .tools/bin nor on PATH"
    direct = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    done = subprocess.run(
        [program, *words], env=direct, capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
