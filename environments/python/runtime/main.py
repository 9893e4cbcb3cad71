"""Starts the Python runtime: `python main.py`."""

from fissile_runtime.framework import FLASK
from fissile_runtime.process import run

if __name__ == "__main__":
    run(FLASK)
