"""Sends a logger's records to the function's log."""

import logging
import sys

_handler = logging.StreamHandler(sys.stdout)
_handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))


def logger_at(level: int, name: str | None = None) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.addHandler(_handler)
    logger.setLevel(level)
    logger.propagate = False
    return logger
