"""Starts the Python runtime: `python main.py`."""

import sys
from pathlib import Path

from fissile_runtime.process import run

if __name__ == "__main__":
    # `import main` in a function means the package's file, never this one.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    run()
