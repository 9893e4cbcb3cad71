"""Lets a package's copies of the framework's libraries replace those that are already imported.

A function and the runtime must agree on one Flask or FastAPI, so the framework is imported again,
with the package first on the path.
"""

import filecmp
import os
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from types import ModuleType

from .entry_point import Kind
from .framework import Framework, FunctionApp
from .trial import try_out

PASSED_OVER = "The installed libraries are used instead."


def shipped_in(root: str, framework: Framework, kind: Kind = Kind.FUNCTION) -> set[str]:
    """The framework's libraries that `root` holds, unless they are the same as those installed."""
    names = framework.libraries | (frozenset() if kind is Kind.FUNCTION else framework.extras)
    return {
        name
        for entry in os.listdir(root)
        if (name := entry.partition(".")[0]) in names and _differs(os.path.join(root, entry), name)
    }


def forget(framework: Framework, undo: ExitStack) -> Callable[[], None]:
    """Has the framework imported anew. Gives what brings the installed one back."""
    affected = {*framework.libraries, framework.adapter}
    installed = _forget(affected)

    def restore() -> None:
        _forget(affected)
        sys.modules.update(installed)

    undo.callback(restore)
    return restore


def adopt(shipped: set[str], framework: Framework, undo: ExitStack) -> FunctionApp | None:
    """An application made of the package's libraries, or None if they cannot make one."""
    restore = forget(framework, undo)
    try:
        try_out(framework.new_app(installed=False))
        return framework.new_app(installed=False)
    except Exception as error:
        restore()
        names = ", ".join(sorted(shipped))
        # A package that was built for Fission can hold a broken set, because there it is not used.
        if shipped & framework.core:
            outcome = PASSED_OVER
        else:
            _forget(shipped)
            outcome = f"The function imports them, and {framework.name} keeps the installed ones."
        sys.stderr.write(
            f"{framework.name} does not work with the package's copies of {names} "
            f"({type(error).__name__}: {error}). {outcome}\n"
        )
        return None


def _forget(names: Collection[str]) -> dict[str, ModuleType]:
    return {
        name: sys.modules.pop(name)
        for name in list(sys.modules)
        if name in names or name.partition(".")[0] in names
    }


def _differs(path: str, name: str) -> bool:
    is_folder = os.path.isfile(os.path.join(path, "__init__.py"))
    if not is_folder and not path.endswith((".py", ".so")):
        return False
    installed = getattr(sys.modules.get(name), "__file__", None)
    if installed is None:
        return True
    if not is_folder:
        return not filecmp.cmp(path, installed, shallow=False)
    sources = [
        os.path.relpath(os.path.join(parent, file), path)
        for parent, _, files in os.walk(path)
        for file in files
        if file.endswith(".py")
    ]
    same, _, _ = filecmp.cmpfiles(path, os.path.dirname(installed), sources, shallow=False)
    return len(same) < len(sources)
