"""The router's protocol suite. Every test runs on a site with the fast path, and on one without.

Rules that one exchange shows are rows of a table (`table.py`). Where the order of events matters,
the test drives both ends itself: a client (`wire.py`, `http2.py`) and the function (`origin.py`).
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("tests.protocol.table", "tests.protocol.wire")

from tests.protocol.site import Site  # noqa: E402

RUNNING: list[Site] = []


@pytest.fixture(scope="session", params=[True, False], ids=["fast", "general"])
def fast(request: pytest.FixtureRequest) -> bool:
    return request.param


def _launcher(fast: bool, folders: pytest.TempPathFactory) -> Iterator[Callable[..., Site]]:
    mine: list[Site] = []

    def launch(*flags: str, **env: str) -> Site:
        site = Site(folders.mktemp("site"), fast, *flags, env=env)
        mine.append(site)
        RUNNING.append(site)
        site.function("origin")
        return site

    yield launch
    for site in mine:
        RUNNING.remove(site)
        site.close()
    for site in mine:
        assert "panicked" not in site.server.log()


@pytest.fixture(scope="module")
def launch(fast: bool, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Site]]:
    """Starts sites with these flags and variables, which last to the end of the module."""
    yield from _launcher(fast, tmp_path_factory)


@pytest.fixture(scope="session")
def site(fast: bool, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    """The shared site, with default settings."""
    for launch in _launcher(fast, tmp_path_factory):
        yield launch()


@pytest.fixture
def background() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _hang_up() -> Iterator[None]:
    yield
    for site in RUNNING:
        site.hang_up()
