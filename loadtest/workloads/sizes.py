"""The cost of larger bodies, beside nginx with the buffers that suit each size."""

from collections.abc import Callable

from .. import comparison, origin
from ..comparison import http1
from ..plan import Plan
from ..procfs import MIB
from ..report import Report

# Few, because the bodies in flight when a round ends cost CPU and are not counted.
BULK_CONNECTIONS = 8
# By the body's size in KiB. Each has a buffer that takes the head and the body in one read.
TUNINGS = {
    4: ("4x8k", "unbuffered-8k", "4x64k"),
    16: ("4x32k", "unbuffered-32k", "4x64k"),
    64: ("4x64k", "4x128k", "unbuffered-128k"),
    256: ("4x64k", "4x256k", "unbuffered-128k", "unbuffered-512k"),
    1024: ("4x64k", "4x256k", "unbuffered-256k", "unbuffered-1056k"),
}


def sized(kib: int) -> Callable[[Plan], Report]:
    return _download(origin.SIZED[kib], f"{kib} KiB")


def chunked(kib: int) -> Callable[[Plan], Report]:
    return _download(origin.CHUNKED[kib], f"{kib} KiB in chunks of {origin.CHUNK_KIB[kib]} KiB")


def up(plan: Plan) -> Report:
    """1 MiB uploads"""
    load = http1(origin.UPLOAD, BULK_CONNECTIONS, body=MIB)
    results = comparison.play(plan, load, ("4x64k", "4x256k", "4x1024k"))
    return comparison.judge(f"POST of 1 MiB, {BULK_CONNECTIONS} connections.", results, 0.75)


def _download(path: str, what: str, limit: float = 0.85) -> Callable[[Plan], Report]:
    kib = origin.SIZES[path] // 1024
    connections = BULK_CONNECTIONS if kib >= 256 else 64

    def workload(plan: Plan) -> Report:
        results = comparison.play(plan, http1(path, connections), TUNINGS[kib])
        return comparison.judge(f"GET of {what}, {connections} connections.", results, limit)

    workload.__doc__ = f"responses of {what}"
    return workload


down = _download(origin.LARGE, "1 MiB", 0.6)
