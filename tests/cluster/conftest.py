"""The end-to-end suite's fixtures. Here an install is always a namespace of the cluster."""

from tests.e2e.fixtures import *  # noqa: F403
