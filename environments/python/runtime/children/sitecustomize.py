"""Gives a Python process that a function starts the function's own modules and libraries.

The runtime puts this folder on PYTHONPATH, and not the package's, which would then hide the
standard library's modules. Every child imports this, so it imports nothing slow.
"""

import os
import site
import sys
from importlib import machinery

HERE = os.path.dirname(__file__)


class SingleFile:
    """Finds a function that is one file, which has no suffix, under the runtime's name for it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        if name != "mod":
            return None
        from importlib.util import spec_from_loader

        return spec_from_loader(name, machinery.SourceFileLoader(name, self._path))


def add_package(paths: list[str]) -> None:
    installed = site.getsitepackages()
    position = next((i for i, entry in enumerate(sys.path) if entry in installed), len(sys.path))
    sys.path[position:position] = filter(os.path.isdir, paths)
    for path in paths:
        if os.path.isfile(path):
            sys.meta_path.append(SingleFile(path))
        elif os.path.basename(path) == ".libraries":
            site.addsitedir(path)


def run_hidden_module() -> None:
    """The `sitecustomize` that Python would have run without this one."""
    spec = machinery.PathFinder.find_spec(__name__, [path for path in sys.path if path != HERE])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.dont_write_bytecode = True
add_package(os.environ.get("FUNCTION_PYTHONPATH", "").split(os.pathsep))
run_hidden_module()
