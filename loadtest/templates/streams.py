"""The functions of a run of reloads, one for each entry point. Each load is in the journal."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from flask import Response, request


def note(line: str) -> None:
    with open("@journal", "ab", buffering=0) as journal:
        journal.write(f"{line}\n".encode())


note("load -")


def post() -> str:
    time.sleep(float(request.args.get("sleep", 0)))
    note(f"call {request.get_data(as_text=True)}")
    return "noted"


def tick() -> str:
    note(f"tick {request.headers['X-Fissile-Tick-Time']}")
    return "noted"


def download() -> Response:
    count, size = int(request.args["blocks"]), int(request.args["size"])
    blocks = (bytes([number % 256]) * size for number in range(count))
    return Response(blocks, headers={"Content-Length": str(count * size)})


def events() -> Response:
    def numbered() -> Iterator[str]:
        for number in itertools.count():
            yield f"data: {number} {time.time()}\n\n"
            time.sleep(0.05)

    return Response(numbered(), mimetype="text/event-stream")


def echo(ws: Any, clients: Any) -> None:
    while (message := ws.receive()) is not None:
        ws.send(message)
