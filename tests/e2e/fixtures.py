"""Installs for the tests. Those of one module share one, and each has a name of its own."""

import contextlib
import functools
import uuid

import pytest

from tests.e2e.deliveries import Recorder
from tests.e2e.notes import Note, witness_in_a_pod, witness_on_loopback
from tests.e2e.on_cluster import ClusterInstall
from tests.e2e.on_machine import MachineInstall
from tests.e2e.traffic import Gate
from tests.harness.kubernetes import Kubernetes
from tests.harness.release import Release


@pytest.fixture(scope="session")
def release(pytestconfig):
    """The chart in the cluster, or None on one machine."""
    if not pytestconfig.option.cluster:
        yield None
        return
    with contextlib.closing(Kubernetes()) as kubernetes:
        yield Release(kubernetes, forward=pytestconfig.option.port_forward)


@pytest.fixture(autouse=True)
def settled(release):
    """Another test may have replaced the components' pods, and none leaves them unready."""
    if release:
        release.settle()
    yield
    if release:
        release.settle()


@contextlib.contextmanager
def running(release, folder, *flags, routers=1, python=True, **options):
    """`flags` and `options` are for `serve`, and so for one machine."""
    if release:
        install = ClusterInstall(release, folder, *flags, **options)
    else:
        install = MachineInstall(folder, *flags, **options)
    with contextlib.closing(install):
        install.use_routers(routers)
        if python:
            install.add_environment("python", "--poolsize", "2")
        yield install


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    """An install with the environment `python`."""
    with running(release, tmp_path_factory.mktemp("server")) as install:
        yield install


@pytest.fixture(scope="module")
def site(request, release, tmp_path_factory):
    """The same, with two routers and, on one machine, also with one."""
    with running(release, tmp_path_factory.mktemp("site"), routers=request.param) as install:
        yield install


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        # A cluster's routers all hold slots whether or not a test calls them.
        counts = [2] if metafunc.config.option.cluster else [1, 2]
        ids = [{1: "one-router", 2: "two-routers"}[count] for count in counts]
        metafunc.parametrize("site", counts, ids=ids, indirect=True, scope="module")


@pytest.fixture
def start(release, tmp_path):
    """Gives this test an install of its own; the arguments are those of `running`."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            running(release, tmp_path / uuid.uuid4().hex[:8], *flags, **options)
        )


@pytest.fixture
def name(request):
    """A new name. What starts with it on a shared install is deleted, to end its instances."""
    shared = [request.getfixturevalue(f) for f in ("server", "site") if f in request.fixturenames]
    name = f"t{uuid.uuid4().hex[:8]}"
    yield name
    for install in shared:
        for collection in ("functions", "environments"):
            for metadata in (found["metadata"] for found in install.read(collection)):
                if metadata["name"].startswith(name):
                    path = f"/v2/{collection}/{metadata['name']}"
                    install.api("DELETE", f"{path}?namespace={metadata['namespace']}")


@pytest.fixture(scope="session")
def new_note(release):
    with witness_in_a_pod(release) if release else witness_on_loopback() as urls:
        yield functools.partial(Note, *urls)


@pytest.fixture
def note(new_note):
    """Something that both the test and its functions can read and write."""
    return new_note()


@pytest.fixture
def gate(new_note):
    with contextlib.closing(Gate(new_note(), new_note())) as gate:
        yield gate


@pytest.fixture
def recorder(request, name, new_note):
    """Makes functions that record their calls, on the shared install or else `on` another."""
    made = []

    def make(*flags, on=None, **options):
        install = on or request.getfixturevalue("server")
        made.append(Recorder(install, new_note, f"{name}-{len(made)}", *flags, **options))
        return made[-1]

    yield make
    for each in made:
        each.release()
