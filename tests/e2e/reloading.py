"""The processes of a `serve` that has been reloaded."""

from loadtest import procfs
from tests.harness.clients import wait_until


def generations(server):
    """The ids of those that were started after the first, serving or draining."""
    arguments = procfs.title(server.pid).partition(" serve ")[2]
    family = procfs.family(server.pid)[1:]
    return {pid for pid in family if procfs.title(pid).endswith(f" serve {arguments}")}


def await_generations(server, count):
    def counted():
        return len(found := generations(server)) == count and found

    return wait_until(counted, f"{count} generations")
