"""Starts the Python runtime: `python main.py`."""

from fissile_runtime import init

if __name__ == "__main__":
    # Before the other imports, of which an init would keep a copy.
    init.start_if_needed()

    from fissile_runtime.framework import FLASK
    from fissile_runtime.process import run

    run(FLASK)
