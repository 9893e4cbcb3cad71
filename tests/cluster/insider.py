"""A function that tells what its pod can see. `read` takes a file; `get` and `post` take a URL."""

import contextlib
import os
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from flask import request


def processes():
    """The name of each that it sees, with its variables if they can be read."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            variables = found.setdefault((process / "comm").read_text().strip(), [])
            variables.append((process / "environ").read_text(errors="replace"))
    return found


def main():
    query = request.args
    if "read" in query:
        try:
            return {"text": Path(query["read"]).read_text()}
        except (FileNotFoundError, PermissionError) as error:
            return {"text": None, "error": type(error).__name__}
    if url := query.get("get") or query.get("post"):
        body = b"{}" if "post" in query else None
        headers = {"Content-Type": "application/json"}
        try:
            with urlopen(Request(url, body, headers), timeout=5) as answer:
                return {"status": answer.status}
        except HTTPError as error:
            return {"status": error.code}
    itself = {"process": os.getpid(), "code": __file__, "user": os.getuid()}
    return itself | {"variables": dict(os.environ), "processes": processes()}
