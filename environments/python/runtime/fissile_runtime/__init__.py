"""Fissile's Python runtimes: an HTTP server that calls a function through Flask or FastAPI."""
