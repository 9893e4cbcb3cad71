"""The functions that are called during reloads, and their journal of what really ran."""

from collections import Counter
from datetime import datetime
from pathlib import Path

from tests.harness.clients import Client

from .. import functions, tools

# With one instance that has room for every call, a second load can only be a reload's fault.
ONE_INSTANCE = ("--concurrency", "1", "--rpp", "64", "--fntimeout", "3600", "--idletimeout", "3600")
ENTRY_POINTS = ("post", "tick", "download", "events", "echo")


class Site:
    def __init__(self, server: Client, folder: Path, *entry_points: str) -> None:
        """Each is a function at `/<name>`, in the environment `python`."""
        self._server = server
        self._names = entry_points or ENTRY_POINTS
        self._journal = folder / "journal"
        self._journal.touch()
        code = tools.render("streams.py", folder, journal=self._journal)
        flags = (*ONE_INSTANCE, "--mount", f"{self._journal}:{self._journal}")
        for name in self._names:
            functions.deploy(server, name, code, "--entrypoint", name, *flags)
        if "post" in self._names:
            server.cli("route", "update", "--name", "post", "--async-header")
        if "tick" in self._names:
            server.cli("timer", "create", "--name=tick", "--function=tick", "--cron=* * * * * *")

    def instances(self) -> set[int]:
        """Their process ids."""
        lists = (self._server.api("GET", f"/v2/functions/{name}/pods")[1] for name in self._names)
        return {pod["pid"] for pods in lists for pod in pods}

    def loads(self) -> int:
        return len(self._entries("load"))

    def calls(self) -> Counter[str]:
        """How often each body was run."""
        return Counter(self._entries("call"))

    def ticks(self) -> Counter[int]:
        """How often the tick of each second was run."""
        times = (text.replace("Z", "+00:00") for text in self._entries("tick"))
        return Counter(int(datetime.fromisoformat(text).timestamp()) for text in times)

    def _entries(self, kind: str) -> list[str]:
        # The last line may be only half written.
        lines = self._journal.read_text().split("\n")[:-1]
        return [line.removeprefix(f"{kind} ") for line in lines if line.startswith(f"{kind} ")]
