"""A pytest plugin that chooses where the end-to-end tests run, and says what that leaves out.

By default each install is a `fissile serve`. With `--cluster` it is a namespace of the release in
the cluster that `KUBECONFIG` names, and `tests/cluster` runs too.
"""

import fcntl
import tempfile
from pathlib import Path

import pytest

from tests.harness.clients import ROOT
from tests.harness.kubernetes import OutOfReach

pytest.register_assert_rewrite("tests.e2e.deliveries", "tests.e2e.install", "tests.e2e.traffic")

CLUSTER_TESTS = ROOT / "tests/cluster"
CLUSTER_WORKERS = 3
LOCKS = pytest.StashKey[Path]()


def pytest_addoption(parser):
    group = parser.getgroup("fissile")
    group.addoption("--cluster", action="store_true", help="test the cluster that KUBECONFIG names")
    group.addoption(
        "--port-forward", action="store_true", help="even if the pods' addresses can be reached"
    )


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """On a cluster a test mostly waits for pods, so several files run at once. `-n0` undoes it."""
    option = config.option
    if option.cluster and not hasattr(config, "workerinput"):
        if option.numprocesses is None and not option.usepdb:
            option.numprocesses = CLUSTER_WORKERS
        option.dist, option.loadscopereorder = "loadfile", False
    return (yield)


def pytest_configure(config):
    for line in (
        "one_machine(reason): has no meaning on a cluster, and is reported as left out there",
        "alone: disturbs a cluster's shared components, or needs its CPU, so none runs beside it",
        "slow: takes a minute or more, so `make test` leaves it to `make test-slow`",
    ):
        config.addinivalue_line("markers", line)
    if hasattr(config, "workerinput"):
        config.stash[LOCKS] = Path(config.workerinput["locks"])
    elif config.option.cluster:
        folder = tempfile.TemporaryDirectory(prefix="fissile-locks-")
        config.add_cleanup(folder.cleanup)
        config.stash[LOCKS] = Path(folder.name)
    elif any(Path(arg).resolve().is_relative_to(CLUSTER_TESTS) for arg in config.args):
        raise pytest.UsageError("tests/cluster needs --cluster")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["locks"] = str(node.config.stash.get(LOCKS, ""))


def pytest_ignore_collect(collection_path, config):
    if collection_path == CLUSTER_TESTS and not config.option.cluster:
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if not config.option.cluster:
        return
    for item in items:
        if mark := item.get_closest_marker("one_machine"):
            item.add_marker(pytest.mark.skip(f"left out on a cluster: {mark.args[0]}"))
    items.sort(key=turn)


def turn(item):
    """The longest waits come first, and last the files that would hold up every other."""
    if item.getparent(pytest.Module).get_closest_marker("alone"):
        return 2
    return 0 if item.path.is_relative_to(CLUSTER_TESTS) else 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if not item.config.option.cluster or item.get_closest_marker("one_machine"):
        return (yield)
    folder = item.config.stash[LOCKS]
    with (folder / "cluster").open("w") as cluster:
        # Whoever waits to be alone holds the queue, so that newcomers cannot keep it waiting.
        with (folder / "queue").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            alone = item.get_closest_marker("alone")
            fcntl.flock(cluster, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        return (yield)


def left_out_if_out_of_reach():
    try:
        return (yield)
    except OutOfReach as error:
        pytest.skip(f"left out on this cluster: {error}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from left_out_if_out_of_reach())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from left_out_if_out_of_reach())


def pytest_terminal_summary(terminalreporter, config):
    asked = any(CLUSTER_TESTS.is_relative_to(Path(arg).resolve()) for arg in config.args)
    if asked and not config.option.cluster:
        terminalreporter.line("left out: tests/cluster, which needs --cluster", yellow=True)
