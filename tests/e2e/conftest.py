"""The fixtures, which `tests/cluster` shares."""

from tests.e2e.fixtures import *  # noqa: F403
