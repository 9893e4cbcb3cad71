"""Finds the function or the application that an entry point names, or says what there is."""

import ast
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from types import ModuleType
from typing import Any

from .framework import Framework
from .interfaces import Interface, accepts, evident_interface, is_factory, possible_interface

MAX_LISTED = 40
APP_NAMES = ("application", "app", "api", "server")
FACTORY_NAMES = ("create_app", "make_app")

FORMS = (
    "An entry point is written module.function for a function, and module:app or "
    "module:create_app() for a WSGI or ASGI application. Any other server needs a Procfile, with "
    'a line "web: COMMAND" that listens on $PORT.'
)
NOT_SHARED = (
    'An application needs a process of its own, and the functions of an "infinite" environment '
    "share one. Deploy it to another environment."
)


class LoadError(Exception):
    """A package cannot be loaded. The text is for its author."""


class Mismatch(LoadError):
    """What is there is not what was looked for, which may yet be elsewhere."""


class Kind(Enum):
    FUNCTION = auto()
    APPLICATION = auto()
    #: An application under a function's spelling, so its parameters must show what it is.
    EVIDENT_APPLICATION = auto()
    #: The module is the project's settings.
    DJANGO = auto()


@dataclass(frozen=True)
class EntryPoint:
    kind: Kind
    module: str
    #: In the module. For an application it may be a call, or empty for one of the usual names.
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "EntryPoint":
        module, colon, name = text.strip().partition(":")
        if colon:
            return cls(Kind.APPLICATION, module_name(module.removesuffix(".py")), name.strip())
        module, _, name = module.rpartition(".")
        return cls(Kind.FUNCTION, module_name(module), name or "main")

    def __str__(self) -> str:
        separator = ":" if self.kind is Kind.APPLICATION else "."
        return f"{self.module}{separator}{self.name}" if self.name else self.module

    def find_function(
        self, module: ModuleType, file: str, framework: Framework
    ) -> Callable[..., Any]:
        function: Callable[..., Any] | None = getattr(module, self.name, None)
        if not callable(function):
            raise _absence(f'function "{self.name}"', module, file)
        # Unless the runtime is shared, it is then tried as what it is.
        if evident_interface(function):
            raise Mismatch(NOT_SHARED)
        if not any(accepts(function, count) for count in framework.argument_counts):
            raise Mismatch(f'"{self.name}" in {file} must take {framework.arguments}. {FORMS}')
        return function

    def find_application(self, module: ModuleType, file: str) -> tuple[Any, Interface]:
        name = self.name or _usual_name(module)
        if not name:
            raise _absence("WSGI or ASGI application", module, file)
        is_declared = self.kind is Kind.APPLICATION
        target, was_called = self._evaluate(name, module, file)
        if not was_called and (is_declared or name in FACTORY_NAMES) and is_factory(target):
            target, was_called = target(), True
        classify = possible_interface if is_declared or was_called else evident_interface
        if interface := classify(target):
            return target, interface
        raise Mismatch(
            f'"{name}" in {file} {"returned" if was_called else "is"} an object of the type '
            f"{type(target).__name__}, and not a WSGI or ASGI application. {FORMS}"
        )

    def _evaluate(self, text: str, module: ModuleType, file: str) -> tuple[Any, bool]:
        """The object, and whether a call has made it."""
        path, parenthesis, _ = text.partition("(")
        target: Any = module
        for name in path.strip().split("."):
            if (target := getattr(target, name, None)) is None:
                raise _absence(f'"{path}"', module, file)
        if not parenthesis:
            return target, False
        arguments, keywords = self._arguments(text)
        return target(*arguments, **keywords), True

    def _arguments(self, text: str) -> tuple[list[Any], dict[str, Any]]:
        try:
            call = ast.parse(text, mode="eval").body
            if isinstance(call, ast.Call):
                keywords = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
                return list(map(ast.literal_eval, call.args)), keywords
        except (SyntaxError, ValueError):
            pass
        raise LoadError(
            f'The entry point "{self}" is malformed. A factory takes only literal arguments, as '
            'in app:create_app("production", debug=False).'
        )


def module_name(path: str) -> str:
    return path.strip().replace("/", ".").strip(".") or "main"


def _usual_name(module: ModuleType) -> str:
    members = vars(module)
    for name in APP_NAMES:
        if evident_interface(members.get(name)):
            return name
    for name in FACTORY_NAMES:
        if callable(members.get(name)):
            return name
    # By its type alone: a module also holds proxies, such as `current_app`, that fail when touched.
    found = [
        name
        for name, value in members.items()
        if any(kind.__name__ in ("Flask", "Starlette") for kind in type(value).__mro__)
    ]
    if len(found) > 1:
        raise LoadError(
            f"{module.__name__} has several applications: {listing(found)}. Name one in the "
            f"entry point, as in {module.__name__}:{found[0]}."
        )
    others = (name for name in APP_NAMES[:2] if _takes_requests(members.get(name)))
    return found[0] if found else next(others, "")


def _takes_requests(target: Any) -> bool:
    """A command line's or a task queue's `app` can be called too, but also with nothing."""
    return possible_interface(target) is not None and not accepts(target, 0)


def _absence(what: str, module: ModuleType, file: str) -> Mismatch:
    defined = [
        name
        for name, value in vars(module).items()
        if (inspect.isfunction(value) and value.__module__ == module.__name__)
        or (name in APP_NAMES and callable(value))
    ]
    return Mismatch(f"{file} has no {what}. {FORMS}\n{file} defines: {listing(defined)}")


def lone_file(path: str) -> str | None:
    """What a build makes of a source that is one file: a folder with that file, less its suffix."""
    names = os.listdir(path) if os.path.isdir(path) else []
    if len(names) != 1 or "." in names[0]:
        return None
    file = os.path.join(path, names[0])
    return file if os.path.isfile(file) else None


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def files_in(folder: str) -> list[str]:
    """The shallowest first, so that installed libraries do not hide the user's own files."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_litter(name)]
        found += [
            os.path.relpath(os.path.join(parent, name), folder)
            for name in files
            if not is_litter(name)
        ]
    return sorted(found, key=lambda path: (path.count(os.sep), path))


def listing(names: list[str]) -> str:
    more = f", and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more if names else "nothing"
