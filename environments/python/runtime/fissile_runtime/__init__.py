"""Fissile's Python runtimes: servers that call a function through Flask or FastAPI."""

import os
import signal

# Before anything slow is imported: a pod's first process ignores a signal that has no handler.
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
