"""A large archive through storage, and a rebuild that has nothing to do."""

import hashlib
import http.client
import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlencode, urlsplit

from tests.harness.clients import ROOT
from tests.harness.seaweed import BUCKET, Seaweed
from tests.harness.servers import Server

from .. import functions, procfs
from ..plan import Plan
from ..procfs import MIB
from ..report import Report, Row
from ..scope import new_scope
from ..stats import percentile
from ..tools import Failure

ARCHIVE_MIB = 500
OURS, FISSIONS = "/v2/archives", "/v1/archive"
REBUILDS = 40
SOURCE = ROOT / "examples/go/greeter"


def archive(_plan: Plan) -> Report:
    """A 500 MiB archive up and down, on a disk and on S3: the growth of RSS"""
    report = Report(
        f"{ARCHIVE_MIB} MiB of random bytes go to a new `serve` with the bearer token, and come "
        "back. Growth is its peak RSS over both, less its RSS before. S3 is a SeaweedFS on this "
        "machine. Speeds include the Python client's hashing."
    )
    rows: list[Row] = []
    altered = 0
    for place, api in itertools.product(["disk", "S3"], [OURS, FISSIONS]):
        with new_scope() as scope:
            if place == "S3":
                seaweed = scope.stack.enter_context(closing(Seaweed(scope.folder("seaweed"))))
                seaweed.await_writes()
                server = scope.server("--storage", f"s3://{BUCKET}/load", env=seaweed.env)
            else:
                server = scope.server()
            procfs.wait_for_quiet(server.pid)
            procfs.reset_peak_rss(server.pid)
            before, began = procfs.rss(server.pid), time.monotonic()
            path, sent = _upload(server, api)
            turned = time.monotonic()
            altered += _download(server, path) != sent
            ended = time.monotonic()
            growth = (procfs.peak_rss(server.pid) - before) / MIB
        rows.append(
            {
                "Storage": place,
                "API": api,
                "Up MiB/s": ARCHIVE_MIB / (turned - began),
                "Down MiB/s": ARCHIVE_MIB / (ended - turned),
                "RSS before MiB": before / MIB,
                "Growth MiB": growth,
            }
        )
        report.at_most(f"RSS growth, {api} on {place}", growth, 32, " MiB")
    report.tables.append(rows)
    report.none("altered archives", altered)
    return report


def _connect(server: Server) -> closing[http.client.HTTPConnection]:
    address = urlsplit(server.addresses["control"]).netloc
    return closing(http.client.HTTPConnection(address, timeout=300))


def _upload(server: Server, api: str) -> tuple[str, str]:
    """The path that downloads it, and the SHA-256 of what was sent."""
    size, digest, block = ARCHIVE_MIB * MIB, hashlib.sha256(), os.urandom(MIB - 8)
    headers, head, tail = {"Authorization": f"Bearer {server.token}"}, b"", b""
    if api == FISSIONS:
        headers |= {"Content-Type": "multipart/form-data; boundary=edge", "X-File-Size": str(size)}
        head = b'--edge\r\nContent-Disposition: form-data; name="uploadfile"; filename="a"\r\n\r\n'
        tail = b"\r\n--edge--\r\n"
    headers["Content-Length"] = str(len(head) + size + len(tail))

    def content() -> Iterator[bytes]:
        for number in range(ARCHIVE_MIB):
            chunk = number.to_bytes(8, "big") + block  # So that parts out of order show.
            digest.update(chunk)
            yield chunk

    with _connect(server) as connection:
        connection.request("POST", api, itertools.chain([head], content(), [tail]), headers)
        response = connection.getresponse()
        answer = json.loads(response.read())
    if response.status not in (200, 201):
        raise Failure(f"POST {api} gave {response.status}: {answer}")
    if api == FISSIONS:
        return f"{api}?{urlencode({'id': answer['id']})}", digest.hexdigest()
    return f"{api}/{answer['checksum']['sum']}", digest.hexdigest()


def _download(server: Server, path: str) -> str:
    """The SHA-256 of what came."""
    digest = hashlib.sha256()
    with _connect(server) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {server.token}"})
        response = connection.getresponse()
        if response.status != 200:
            raise Failure(f"GET {path} gave {response.status}: {response.read()!r}")
        while chunk := response.read(MIB):
            digest.update(chunk)
    return digest.hexdigest()


def rebuild(_plan: Plan) -> Report:
    """`pkg rebuild` and `pkg update --src` when nothing has changed"""
    report = Report(
        f"The package is {SOURCE.relative_to(ROOT)}, built once, and a function uses it. Each "
        f"command runs {REBUILDS} times on a quiet platform, timed from its start to its exit. "
        f"Of {REBUILDS} samples, p99 is the slowest."
    )
    commands = {"pkg rebuild": [], "pkg update --src": [str(SOURCE)]}
    rows: list[Row] = []
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "go")
        server.cli("pkg", "create", "--name", "same", "--env", "go", "--src", SOURCE)
        server.cli("fn", "create", "--name", "same", "--pkg", "same", "--no-wait")
        built = server.api("GET", "/v2/packages/same")[1]["status"]
        for command, arguments in commands.items():
            times = []
            for _ in range(REBUILDS):
                procfs.wait_for_quiet(server.pid)
                began = time.monotonic()
                server.cli(*command.split(), *arguments, "--name", "same")
                times.append(1000 * (time.monotonic() - began))
            rows.append(
                {"Command": command, **{f"p{p} ms": percentile(times, p) for p in (50, 99)}}
            )
            report.samples[f"{command} ms"] = times
            report.at_most(f"Unchanged `{command}`, p50", percentile(times, 50), 100, " ms")
        is_same = server.api("GET", "/v2/packages/same")[1]["status"] == built
    report.tables.append(rows)
    report.check("No build ran", "the same status" if is_same else "another status", is_same)
    return report
