"""Starts the real binary and drives it as a user would, for the tests and the load tests."""

from harness.servers import ROOT, Router, Server, binary, fetch, wait_until

__all__ = ["ROOT", "Router", "Server", "binary", "fetch", "wait_until"]
