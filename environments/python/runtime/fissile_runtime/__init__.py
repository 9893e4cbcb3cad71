"""Fissile's Python runtime: an HTTP server that loads a function and calls it through Flask."""
