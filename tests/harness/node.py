"""Containers as processes, when the cluster's node is this machine or a container on it."""

import re
from contextlib import suppress
from pathlib import Path

from tests.harness.kubernetes import Object, container_status


def first_process(pod: Object, container: str = "") -> int | None:
    """This machine's id for the container's process 1, if it has one."""
    identifier = container_status(pod, container).get("containerID", "").rpartition("/")[2]
    if not identifier:
        return None
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if identifier in (process / "cgroup").read_text() and re.search(
                r"^NSpid:.*\s1$", (process / "status").read_text(), re.MULTILINE
            ):
                return int(process.name)
    return None
