"""Imports a package, which is one file or a folder, and forgets it again."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import applications, libraries, search_path
from .discovery import Place, places
from .entry_point import NOT_SHARED, Kind, LoadError, Mismatch, lone_file
from .framework import Framework, FunctionApp
from .scope import Scope
from .sources import add_package_root, compile_source, package_roots
from .specialization import Specialization
from .wsgi import Application

#: `children/sitecustomize.py` knows it by this name too.
SINGLE_FILE_MODULE = "mod"


class Package:
    def __init__(self, request: Specialization, framework: Framework, *, private: bool) -> None:
        """A `private` package keeps its modules from the other packages in the process."""
        self._request = request
        self._path = os.path.abspath(lone_file(request.path) or request.path)
        self._framework = framework
        self._private = private
        self._cleanup = contextlib.ExitStack()
        if not os.path.exists(self._path):
            raise LoadError(f"There is no package at {self._path}.")
        self._is_file = not os.path.isdir(self._path)
        self._file_name = request.file_name or os.path.basename(self._path)
        #: Where imports look, the first first.
        self._folders: list[str] = []
        #: Undoes the variables for children, which follow `_folders`.
        self._variables = self._cleanup.enter_context(contextlib.ExitStack())
        #: By the entry point's name for them, since several places can be in one module.
        self._modules: dict[str, ModuleType] = {}
        self._function_app: FunctionApp | None = None
        #: Whether the framework that is imported from now on is the package's own.
        self._has_own_framework = False

    def load(self, installed_app: Callable[[], FunctionApp]) -> Application:
        """Imports the first function or application that is where one may be."""
        mismatches: list[Mismatch] = []
        for place in places(self._path, self._request.entry_point):
            try:
                if place.entry.kind is Kind.FUNCTION:
                    return self._load_function(place, installed_app)
                return self._load_application(place)
            except Mismatch as mismatch:
                # What a function lacks says more about `module.name` than that it is nothing else.
                is_guess = place.entry.kind is Kind.EVIDENT_APPLICATION
                mismatches += [] if is_guess else [mismatch]
        raise mismatches[0]

    def unload(self) -> None:
        self._cleanup.close()

    def _load_function(self, place: Place, installed_app: Callable[[], FunctionApp]) -> FunctionApp:
        """Into an application that is made of the package's libraries, if possible."""
        shipped = self._enter(place)
        if self._has_own_framework:
            self._function_app = self._framework.new_app(installed=False)
        elif shipped:
            self._function_app = libraries.adopt(shipped, self._framework, self._cleanup)
        app = self._function_app = self._function_app or installed_app()

        def import_function() -> Callable[..., Any]:
            return place.entry.find_function(*self._import(place), self._framework)

        root = None if self._is_file else place.root
        app.load(root, import_function, overlapping=self._private or self._request.slots != 1)
        return app

    def _load_application(self, place: Place) -> Application:
        if self._private:
            raise Mismatch(NOT_SHARED)
        if self._enter(place) and not (self._has_own_framework or self._modules):
            libraries.forget(self._framework, self._cleanup)
            self._has_own_framework = True
        with contextlib.ExitStack() as undo:
            if not self._is_file:
                undo.callback(os.chdir, os.getcwd())
                os.chdir(place.root)
            app = applications.load(place, lambda: self._import(place))
            self._cleanup.push(undo.pop_all())
        return app

    def _enter(self, place: Place) -> set[str]:
        """Has imports look in the place's folders. Gives the framework's libraries in them."""
        if self._is_file:
            self._pass_on([self._path])
            return set()
        built = search_path.libraries_of(self._path)
        added = [path for path in (place.root, *place.more, *built) if path not in self._folders]
        self._folders[:0] = added
        shipped: set[str] = set()
        for folder in reversed(added):
            add_package_root(folder)
            self._cleanup.callback(package_roots.remove, folder)
            if not self._private:
                search_path.insert(folder, self._cleanup)
                shipped |= libraries.shipped_in(folder, self._framework, place.entry.kind)
        if added and not self._private:
            self._pass_on(self._folders)
            for folder in set(built).intersection(added):
                search_path.read_pth_files(folder, self._cleanup)
        return shipped - {place.entry.module.partition(".")[0]}

    def _pass_on(self, paths: list[str]) -> None:
        if not self._private:
            self._variables.close()
            search_path.pass_on(paths, self._variables, has_own_path=self._request.sets_path)

    def _import(self, place: Place) -> tuple[ModuleType, str]:
        """The module, and the user's name for its file."""
        name = "" if self._is_file else place.entry.module
        if name not in self._modules:
            self._modules[name] = self._import_module(name) if name else self._run_file()
        file = os.path.relpath(place.file, place.root) if name else self._file_name
        return self._modules[name], file

    def _run_file(self) -> ModuleType:
        with open(self._path, "rb") as file:
            code = compile_source(file.read(), self._file_name, on_disk=False)
        name = f"{SINGLE_FILE_MODULE}_{id(self):x}" if self._private else SINGLE_FILE_MODULE
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self._path
        self._cleanup.callback(sys.modules.pop, name, None)
        exec(code, vars(module))
        return module

    def _import_module(self, name: str) -> ModuleType:
        if self._private or search_path.is_taken(name.partition(".")[0], self._path):
            scope = Scope(self._folders, self._framework.libraries & sys.modules.keys())
            self._cleanup.callback(scope.close)
            return scope.import_own(name)
        return importlib.import_module(name)
