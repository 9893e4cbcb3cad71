"""Servers for the tests. Those of one module share one, and each has a name of its own."""

import contextlib
import uuid

import pytest

pytest.register_assert_rewrite("tests.e2e.install", "tests.e2e.traffic")

from harness.servers import Router  # noqa: E402
from tests.e2e.install import Install  # noqa: E402
from tests.e2e.traffic import Gate  # noqa: E402


@contextlib.contextmanager
def running(folder, *flags, routers=1, python=True, env=None):
    with contextlib.ExitStack() as stack:
        install = Install(folder, *flags, env=env)
        stack.callback(install.stop)
        for index in range(1, routers):
            install.routers.append(Router(folder / f"router-{index}", install))
            stack.callback(install.routers[-1].kill)
        if python:
            install.add_environment("python", "--poolsize", "2")
        yield install


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with the environment `python`."""
    with running(tmp_path_factory.mktemp("server")) as install:
        yield install


@pytest.fixture(scope="module", params=[1, 2], ids=["one-router", "two-routers"])
def site(request, tmp_path_factory):
    """The same, once alone and once with a second router."""
    with running(tmp_path_factory.mktemp("site"), routers=request.param) as install:
        yield install


@pytest.fixture
def start(tmp_path):
    """Starts a server for this test alone; the arguments are those of `running`."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            running(tmp_path / uuid.uuid4().hex[:8], *flags, **options)
        )


@pytest.fixture
def name(request):
    """A new name. What starts with it on a shared server is deleted, to end its processes."""
    shared = [request.getfixturevalue(f) for f in ("server", "site") if f in request.fixturenames]
    name = f"t{uuid.uuid4().hex[:8]}"
    yield name
    for install in shared:
        for collection in ("functions", "environments"):
            for metadata in (found["metadata"] for found in install.read(collection)):
                if metadata["name"].startswith(name):
                    path = f"/v2/{collection}/{metadata['name']}"
                    install.api("DELETE", f"{path}?namespace={metadata['namespace']}")


@pytest.fixture
def gate(tmp_path):
    with contextlib.closing(Gate(tmp_path / "gate")) as gate:
        yield gate
