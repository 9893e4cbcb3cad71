"""The environment, functions, routes and trigger of a soak."""

from pathlib import Path

from tests.harness.brokers.jetstream import JetStream
from tests.harness.clients import fetch, wait_until

from .. import functions
from .site import ENVIRONMENT, Site

CODE = Path(__file__).with_name("function.py")
FUNCTIONS = STEADY, CHANGING, ECHO, PASSING = "steady", "changing", "echo", "passing"
TOPIC = "soak"
POOL, STEADY_INSTANCES = 2, 2
ATTEMPTS = "50"


def source(version: int) -> bytes:
    return CODE.read_bytes().replace(b"VERSION = 0", b"VERSION = %d" % version)


def version_of(code: bytes) -> str:
    return code.partition(b"VERSION = ")[2].split()[0].decode()


def create(site: Site, witness: str, broker: JetStream) -> None:
    client = site.client
    client.cli("env", "create", "--name", ENVIRONMENT, "--image", site.image, f"--poolsize={POOL}")
    shared = ["-e", f"WITNESS={witness}", "--idletimeout=3", "--async-retry-backoff=200ms"]
    shared += ["--async-retry-backoff-cap=2s", "--async-retry-max-attempts", ATTEMPTS]
    scale = [f"--minscale={STEADY_INSTANCES}", f"--maxscale={STEADY_INSTANCES}"]
    for name, flags in {
        STEADY: ["--executortype=newdeploy", *scale],
        CHANGING: ["--rpp=8", "--concurrency=8"],
        ECHO: ["--rpp=8", "--concurrency=4", "--entrypoint=echo"],
    }.items():
        functions.deploy(client, name, CODE, *shared, *flags)
    for name in (STEADY, CHANGING):
        client.cli("route", "update", "--name", name, "--async-header")
    broker.create(TOPIC)
    client.cli(
        *("mqtrigger", "create", "--name", TOPIC, "--function", CHANGING, "--topic", TOPIC),
        *("--mqtype", broker.mqtype, "--metadata", f"natsServer={broker.url}"),
        *("--maxretries", ATTEMPTS, "--retry-backoff=200ms", "--retry-backoff-cap=2s"),
    )
    # A method that the route lacks shows it without starting an instance.
    wait_until(
        lambda: all(fetch(r.url, f"/{ECHO}", "PUT")[0] == 405 for r in site.balancer.routers()),
        "the routes",
    )


def is_at_rest(site: Site) -> bool:
    """There is the pool, and the instances that never go idle."""
    listed = sorted((each["function"], each["state"]) for each in site.instances())
    return listed == [("", "Warm")] * POOL + [(STEADY, "Running")] * STEADY_INSTANCES
