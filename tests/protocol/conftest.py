"""The router's protocol suite.

Rules that one exchange shows are rows of a table (`table.py`). Where the order of events matters,
the test drives both ends itself: a client (`wire.py`, `http2.py`) and the function (`origin.py`).
Rules that must not depend on the protocols run over pairs of a client and a back end.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("tests.protocol.table", "tests.protocol.wire")

from tests.protocol.site import Site  # noqa: E402

RUNNING: list[Site] = []


def _launcher(
    folders: pytest.TempPathFactory, back_end: str = "http1"
) -> Iterator[Callable[..., Site]]:
    mine: list[Site] = []

    def launch(*flags: str, **env: str) -> Site:
        site = Site(folders.mktemp("site"), back_end, *flags, env=env)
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
def launch(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Site]]:
    """Starts sites with these flags and variables, which last to the end of the module."""
    yield from _launcher(tmp_path_factory)


@pytest.fixture(scope="session")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    """The shared site, with default settings."""
    for launch in _launcher(tmp_path_factory):
        yield launch()


@pytest.fixture(scope="session")
def h2c_site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    """The same, but the origin's functions speak HTTP/2."""
    for launch in _launcher(tmp_path_factory, "h2c"):
        yield launch()


@pytest.fixture
def paired(request: pytest.FixtureRequest, back_end: str) -> Site:
    """The shared site for the test's parameter `back_end`."""
    return request.getfixturevalue("h2c_site" if back_end == "h2c" else "site")


@pytest.fixture
def background() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _hang_up() -> Iterator[None]:
    yield
    for site in RUNNING:
        site.hang_up()
