"""What the proxies and the origin are set up for."""

from enum import Enum, auto

# The rate limit, which no load here reaches.
REQUESTS_A_SECOND = 1_000_000


class Scenario(Enum):
    PLAIN = auto()
    """An HTTP/1.1 origin, and a route without rules. The others each differ in one thing."""
    H2C = auto()
    WEBSOCKET = auto()
    TLS_BACKEND = auto()
    ACCESS_LOG = auto()
    JWT = auto()
    RATE_LIMIT = auto()
