"""Tells a function from a WSGI or an ASGI application, by its parameters."""

import inspect
from collections.abc import Callable
from enum import Enum
from types import FunctionType
from typing import Any

_WSGI_NAMES = frozenset(("env", "environ", "start_response"))


class Interface(Enum):
    WSGI = "WSGI"
    ASGI = "ASGI"


def evident_interface(target: object) -> Interface | None:
    """Of what cannot be a function. `main(ws, clients)` differs from WSGI only by its names."""
    required = _required_parameters(target)
    if len(required) == 3 and (_is_async(target) or "send" in required):
        return Interface.ASGI
    if len(required) == 2 and not _WSGI_NAMES.isdisjoint(required):
        return Interface.WSGI
    return None


def possible_interface(target: object) -> Interface | None:
    """Of what the user says is an application. A wrapper may take `*args`."""
    if evident := evident_interface(target):
        return evident
    if not callable(target) or isinstance(target, type):
        return None
    if accepts(target, 3) and (_is_async(target) or not accepts(target, 2)):
        return Interface.ASGI
    return Interface.WSGI if accepts(target, 2) and not _is_async(target) else None


def is_factory(target: object) -> bool:
    """Whether it needs no arguments, and is not a wrapper that takes any."""
    if not callable(target) or not accepts(target, 0):
        return False
    return isinstance(target, type) or not accepts(inspect.unwrap(target), 100)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether `function` can be called with `count` positional arguments."""
    if isinstance(function, FunctionType) and not (code := function.__code__).co_kwonlyargcount:
        # The usual case, which `inspect.signature` would make a large part of a cold start.
        least = code.co_argcount - len(function.__defaults__ or ())
        return least <= count and (
            count <= code.co_argcount or bool(code.co_flags & inspect.CO_VARARGS)
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some native functions have no signature.
        pass
    return True


def _required_parameters(target: object) -> tuple[str, ...]:
    if not callable(target):
        return ()
    function: Any = target
    skipped = 0
    if inspect.ismethod(target):
        function, skipped = target.__func__, 1
    elif not isinstance(target, FunctionType):
        function, skipped = type(target).__call__, 1
    # Tracing libraries wrap an application's `__call__`.
    function = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
    if not isinstance(function, FunctionType):
        return ()
    code = function.__code__
    return code.co_varnames[skipped : code.co_argcount - len(function.__defaults__ or ())]


def _is_async(target: object) -> bool:
    return inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)
