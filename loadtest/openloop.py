"""Requests on a fixed schedule, however slowly they are answered."""

import asyncio
import re
import time
from urllib.parse import urlsplit

from .client import NO_ANSWER, Answer

TIMEOUT = 30
# Fewer than a runtime or a router allows, so that a reused connection is never a closed one.
REUSE_WITHIN = 2

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def parse_head(head: bytes) -> tuple[int, int, bool]:
    """The status, the body's length, and whether the connection stays open."""
    length = re.search(rb"\r\ncontent-length: *(\d+)", head, re.IGNORECASE)
    if not length:
        raise ValueError(f"a response without a length: {head!r}")
    closes = re.search(rb"\r\nconnection: *close", head, re.IGNORECASE)
    return int(head.split(maxsplit=2)[1]), int(length[1]), not closes


async def offer(url: str, path: str, rate: float, seconds: float) -> list[Answer]:
    """Each answer is timed from when its request was due, so a late client hides no delay."""
    address = urlsplit(url)
    request = f"GET {path} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode()
    idle: list[tuple[float, _Streams]] = []

    async def connect() -> _Streams:
        while idle:
            since, streams = idle.pop()
            if time.monotonic() - since < REUSE_WITHIN:
                return streams
            streams[1].close()
        return await asyncio.open_connection(address.hostname, address.port)

    async def exchange() -> tuple[int, bytes]:
        reader, writer = await connect()
        reusable = False
        try:
            writer.write(request)
            status, length, stays_open = parse_head(await reader.readuntil(b"\r\n\r\n"))
            body = await reader.readexactly(length)
            reusable = stays_open
            return status, body
        finally:
            if reusable:
                idle.append((time.monotonic(), (reader, writer)))
            else:
                writer.close()

    async def call(due: float) -> Answer:
        try:
            status, body = await asyncio.wait_for(exchange(), TIMEOUT)
        except (OSError, EOFError, ValueError, asyncio.TimeoutError) as error:
            status, body = NO_ANSWER, repr(error).encode()
        return Answer(status, body, due, time.monotonic())

    start = time.monotonic()
    calls = []
    for number in range(round(rate * seconds)):
        due = start + number / rate
        await asyncio.sleep(due - time.monotonic())
        calls.append(asyncio.create_task(call(due)))
    answers = await asyncio.gather(*calls)
    for _, (_, writer) in idle:
        writer.close()
    return answers
