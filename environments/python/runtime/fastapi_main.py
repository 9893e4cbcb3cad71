"""Starts the FastAPI runtime: `python fastapi_main.py`."""

from fissile_runtime.framework import FASTAPI
from fissile_runtime.process import run

if __name__ == "__main__":
    run(FASTAPI)
