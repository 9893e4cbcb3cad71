"""Runs schemathesis against a `fissile serve` of its own, for `test_openapi.py`.

Generated resources may name any URL or broker, so this starts only where there is no network but
loopback. The first argument is a folder to work in, and the others go to `schemathesis run`.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.e2e.breaches import ROUTES, harmless, name_for
from tests.e2e.on_machine import MachineInstall
from tests.harness.clients import ROOT

# From linux/sockios.h and linux/if.h.
SET_FLAGS, UP = 0x8914, 1
# The name of one resource of each kind.
PRESENT = "present"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def raise_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or os.getpid() != 1:
        sys.exit("this needs network and PID namespaces of its own")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))


def main(folder, *arguments):
    raise_loopback()
    with contextlib.closing(MachineInstall(Path(folder))) as server:
        for kind, collection in ROUTES.items():
            present = {"metadata": {"name": PRESENT}}
            if kind not in ("Secret", "ConfigMap"):
                present = harmless(server, kind, name_for(kind, PRESENT))
            server.create(collection, present)
        words = [Path(sys.executable).with_name("schemathesis"), "run", ROOT / "docs/openapi.json"]
        words += ["--url", server.addresses["control"], "--checks", ",".join(CHECKS)]
        words += ["--header", f"Authorization: Bearer {server.token}", *arguments]
        env = {"SCHEMATHESIS_HOOKS": "tests.e2e.generated_hooks", "PYTHONPATH": str(ROOT)}
        done = subprocess.run(words, cwd=folder, env=env, check=False)
        if server.process.poll() is not None or "panicked" in server.log():
            sys.exit(f"the server failed:\n{server.log()}")
    sys.exit(done.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
