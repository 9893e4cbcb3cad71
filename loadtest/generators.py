"""The load generators: one bounded run of each, and what it counted."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import tls, tools
from .stats import percentile


@dataclass(frozen=True)
class Tally:
    requests: int
    seconds: float
    p50_us: float
    p99_us: float
    bad_statuses: int
    socket_errors: int

    @property
    def errors(self) -> int:
        return self.bad_statuses + self.socket_errors

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def wrk(
    url: str,
    seconds: int,
    connections: int = 64,
    body: int = 0,
    paths: Path | None = None,
    env: Mapping[str, str] | None = None,
    pinned: bool = True,
    headers: Mapping[str, str] | None = None,
) -> Tally:
    """GETs, or POSTs of `body` bytes; to the URL, or in turn to the `paths` in a file."""
    command = [
        *(tools.on_load_core() if pinned else []),
        *(tools.find("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"),
        *_header_flags(headers),
        *("-s", str(tools.HERE / "wrk.lua"), url, "--", str(body)),
        *([str(paths)] if paths else []),
    ]
    return parse_wrk(tools.run(command, seconds + 30, env))


def parse_wrk(output: str) -> Tally:
    """Reads the line that `wrk.lua` prints, as does the WebSocket client."""
    if not (line := re.search(r"^\{.*\}$", output, re.MULTILINE)):
        raise tools.Failure(f"the load generator printed no summary:\n{output}")
    fields = json.loads(line[0])
    seconds = fields.pop("duration_us") / 1e6
    return Tally(seconds=seconds, **fields)


def websocket(program: Path, url: str, seconds: int, connections: int, size: int) -> Tally:
    """Each connection sends `size` bytes and waits for their echo, which counts as a request."""
    command = [*tools.on_load_core(), str(program), "-url", url, "-seconds", str(seconds)]
    command += ["-connections", str(connections), "-size", str(size)]
    return parse_wrk(tools.run(command, seconds + 30))


@dataclass(frozen=True)
class H2Call:
    url: str
    env: Mapping[str, str]
    answer_size: int
    headers: Mapping[str, str] | None = None
    body: Path | None = None

    @property
    def arguments(self) -> list[str]:
        """As h2load and nghttp both take them."""
        return [
            *_header_flags(self.headers),
            *(["-d", str(self.body)] if self.body else []),
            self.url,
        ]


def nghttp(call: H2Call) -> str:
    """The frames, headers and body of one call."""
    return tools.run([tools.find("nghttp"), "--verbose", *call.arguments], env=call.env)


def h2load(call: H2Call, seconds: int, connections: int, streams: int) -> Tally:
    with tempfile.NamedTemporaryFile("r") as log:
        command = [
            *tools.on_load_core(),
            *(tools.find("h2load"), "-t1", f"-c{connections}", f"-m{streams}", f"-D{seconds}"),
            *(f"--tls13-ciphers={tls.CIPHER}", f"--log-file={log.name}", *call.arguments),
        ]
        output = tools.run(command, seconds + 30, call.env)
        tally = parse_h2load(output, log.read(), seconds)
    # A gRPC call that fails has the status 200 too, but no message.
    received = re.search(r"^traffic: .* \((\d+)\) data", output, re.MULTILINE)
    if not received or int(received[1]) < (tally.requests - tally.errors) * call.answer_size:
        raise tools.Failure(f"some answers had fewer than {call.answer_size} bytes:\n{output}")
    return tally


def parse_h2load(output: str, log: str, seconds: float) -> Tally:
    """The summary has the counts; only the log, a line a request, gives percentiles."""
    requests = re.search(r"^requests: .* (\d+) done, .* (\d+) errored", output, re.MULTILINE)
    statuses = re.search(r"^status codes: \d+ 2xx, (\d+) 3xx, (\d+) 4xx, (\d+) 5xx", output, re.M)
    if not requests or not statuses or "Application protocol: h2\n" not in output:
        raise tools.Failure(f"h2load printed no summary of an HTTP/2 run:\n{output}")
    times = [int(line.split("\t")[2]) for line in log.splitlines()]
    return Tally(
        requests=int(requests[1]),
        seconds=seconds,
        p50_us=percentile(times, 50),
        p99_us=percentile(times, 99),
        bad_statuses=sum(map(int, statuses.groups())),
        socket_errors=int(requests[2]),
    )


def _header_flags(headers: Mapping[str, str] | None) -> list[str]:
    return [word for name, value in (headers or {}).items() for word in ("-H", f"{name}: {value}")]
