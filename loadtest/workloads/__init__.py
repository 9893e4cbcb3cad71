"""The workloads by name, in the order they run. Each one's docstring is its line in `--help`."""

from collections.abc import Callable

from ..plan import Plan
from ..report import Report
from . import (
    bursts,
    cluster,
    cold,
    continuity,
    memory,
    proxying,
    resting,
    routes,
    runtimes,
    scaling,
)

WORKLOADS: dict[str, Callable[[Plan], Report]] = {
    "get": proxying.get,
    "post": proxying.post,
    "one": proxying.one,
    "down": proxying.down,
    "up": proxying.up,
    "threads": proxying.threads,
    "tls": proxying.over_tls,
    "h2": proxying.h2,
    "routes": routes.routes,
    "idle": memory.idle,
    "slow": memory.slow,
    "cold": cold.cold,
    "burst": bursts.burst,
    "crowd": bursts.crowd,
    "footprint": resting.footprint,
    "flask": runtimes.flask,
    "express": runtimes.express,
    "dormant": resting.dormant,
    "updates": continuity.updates,
    "settle": scaling.settle,
    "overload": scaling.overload,
    "outage": continuity.outage,
    "cluster": cluster.cluster,
}
# What runs when none is named: those that need no cluster.
USUAL = [name for name in WORKLOADS if name != "cluster"]
