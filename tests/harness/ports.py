"""Loopback ports for servers that cannot choose their own, or must keep them over a restart."""

import random
import socket
from contextlib import suppress

HOST = "127.0.0.1"
# Below those that the kernel hands out, which any connection could take while a server is down.
UNASSIGNED = range(12_000, 30_000)


def free_ports(count: int) -> list[int]:
    found: list[int] = []
    for port in random.SystemRandom().sample(UNASSIGNED, 1000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            found.append(port)
        if len(found) == count:
            return found
    raise OSError(f"there are not {count} free ports in {UNASSIGNED}")


def accepts(port: int) -> bool:
    try:
        socket.create_connection((HOST, port), timeout=60).close()
    except ConnectionError:
        return False
    return True
