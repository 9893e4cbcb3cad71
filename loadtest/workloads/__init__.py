"""The workloads by name, in the order they run. Each one's docstring is its line in `--help`."""

from collections.abc import Callable

from ..calls.languages import LANGUAGES
from ..plan import Plan
from ..report import Report
from . import (
    bursts,
    calling,
    cluster,
    cold,
    continuity,
    crashes,
    features,
    ingress,
    memory,
    observing,
    packages,
    protocols,
    proxying,
    queues,
    resting,
    routes,
    scale,
    scaling,
    sizes,
    spec,
)

# The router's CPU beside nginx's, on each kind of traffic: what `--quick` runs when none is named.
ROUTER_COSTS: dict[str, Callable[[Plan], Report]] = {
    "get": proxying.get,
    "connect": proxying.connect,
    "h2": protocols.h2,
    "h2-h2": protocols.h2_to_h2,
    "grpc": protocols.grpc,
    "websocket": protocols.websocket,
    "tls-backend": protocols.tls_backend,
    "4k": sizes.sized(4),
    "16k": sizes.sized(16),
    "64k": sizes.sized(64),
    "256k": sizes.sized(256),
    "chunked": sizes.chunked(16),
    "chunked-256k": sizes.chunked(256),
    "down": sizes.down,
    "access-log": features.access_log,
    "jwt": features.jwt,
    "rate-limit": features.rate_limit,
}
CALLS = {f"call-{language.name}": calling.whole_path(language) for language in LANGUAGES}
WORKLOADS: dict[str, Callable[[Plan], Report]] = {
    **CALLS,
    **ROUTER_COSTS,
    "post": proxying.post,
    "one": proxying.one,
    "up": sizes.up,
    "threads": proxying.threads,
    "tls": protocols.over_tls,
    "routes": routes.routes,
    "idle": memory.idle,
    "slow": memory.slow,
    "cold": cold.cold,
    "cold-apps": cold.apps,
    "compiled": cold.compiled,
    "others": cold.others,
    "archive": packages.archive,
    "rebuild": packages.rebuild,
    "spec": spec.spec,
    "burst": bursts.burst,
    "crowd": bursts.crowd,
    "footprint": resting.footprint,
    "dormant": resting.dormant,
    "scale": scale.scale,
    "updates": continuity.updates,
    "settle": scaling.settle,
    "overload": scaling.overload,
    "outage": continuity.outage,
    "crashes": crashes.crashes,
    "nats": queues.nats,
    "kafka": queues.kafka,
    "nats-deep": queues.nats_deep,
    "kafka-deep": queues.kafka_deep,
    "async": queues.async_calls,
    "scrape": observing.scrape,
    "flood": observing.flood,
    "cluster": cluster.cluster,
    "ingress": ingress.ingress,
    "ingresses": ingress.ingresses,
}
# What runs when none is named: those that need no cluster.
USUAL = [name for name in WORKLOADS if name not in ("cluster", "ingress", "ingresses")]
