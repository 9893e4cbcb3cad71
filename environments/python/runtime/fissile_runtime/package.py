"""Imports a package, which is one file or a folder, and forgets it again."""

import contextlib
import importlib
import os
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import PathFinder
from itertools import takewhile
from types import ModuleType
from typing import Any

from .entry_point import EntryPoint, LoadError
from .scope import Scope
from .sources import add_package_root, compile_source, package_roots

SINGLE_FILE_MODULE = "mod"

_SITE_PACKAGES = sysconfig.get_path("purelib")


class Package:
    def __init__(self, path: str, entry_point: str, file_name: str, *, private: bool) -> None:
        """A `private` package keeps its modules from the other packages in the process."""
        self._path = os.path.abspath(path)
        self._entry = EntryPoint.parse(entry_point)
        self._file_name = file_name or os.path.basename(self._path)
        self._private = private
        self._cleanup = contextlib.ExitStack()
        if not os.path.exists(self._path):
            raise LoadError(f"There is no package at {self._path}.")
        #: The folder that holds the modules; None for a single file.
        self.root = self._entry.find_root(self._path) if os.path.isdir(self._path) else None

    def load(self) -> Callable[..., Any]:
        if self.root is None:
            return self._entry.find_function(self._run_file(), self._file_name)
        module = self._import_from(self.root)
        return self._entry.find_function(module, os.path.relpath(str(module.__file__), self.root))

    def unload(self) -> None:
        self._cleanup.close()

    def _run_file(self) -> ModuleType:
        with open(self._path, "rb") as file:
            code = compile_source(file.read(), self._file_name, on_disk=False)
        name = f"{SINGLE_FILE_MODULE}_{id(self):x}" if self._private else SINGLE_FILE_MODULE
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self._path
        self._cleanup.callback(sys.modules.pop, name, None)
        exec(code, vars(module))
        return module

    def _import_from(self, root: str) -> ModuleType:
        add_package_root(root)
        self._cleanup.callback(package_roots.remove, root)
        if not self._private:
            name_is_free = not _is_taken(self._entry.module.partition(".")[0])
            sys.path.insert(len(_standard_path()), root)
            self._cleanup.callback(_leave_path, root)
            if name_is_free:
                return importlib.import_module(self._entry.module)
        scope = Scope(root)
        self._cleanup.callback(scope.close)
        return scope.import_own(self._entry.module)


def _standard_path() -> list[str]:
    """What comes before a package on `sys.path`. The runtime's libraries come after it."""
    return list(takewhile(lambda entry: entry != _SITE_PACKAGES, sys.path))


def _is_taken(name: str) -> bool:
    return (
        name in sys.modules
        or name in sys.stdlib_module_names
        or PathFinder.find_spec(name, _standard_path()) is not None
    )


def _leave_path(root: str) -> None:
    if root in sys.path:
        sys.path.remove(root)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(root + os.sep):
            del sys.modules[name]
