"""Sends a logger's records to the function's log."""

import functools
import logging
import sys
from typing import Any

_handler = logging.StreamHandler(sys.stdout)
_handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
_basic_config = logging.basicConfig


def logger_at(level: int, name: str | None = None) -> logging.Logger:
    logger = logging.getLogger(name)
    logger.addHandler(_handler)
    logger.setLevel(level)
    logger.propagate = False
    if name is None:
        logging.basicConfig = _configure_instead
    return logger


def leave_root() -> None:
    """Puts the root logger back as Python makes it, if it is ours."""
    if _handler in logging.root.handlers:
        logging.root.removeHandler(_handler)
        logging.root.setLevel(logging.WARNING)
    logging.basicConfig = _basic_config


@functools.wraps(_basic_config)
def _configure_instead(**settings: Any) -> None:
    """`basicConfig` does nothing while the root logger has a handler, but ours is a default."""
    settings.setdefault("level", logging.root.level)
    leave_root()
    _basic_config(**settings)
