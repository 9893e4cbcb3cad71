"""Makes a package's modules and commands findable, by the instance and by what it starts."""

import os
import site
import sys
import sysconfig
from contextlib import ExitStack
from importlib.machinery import PathFinder
from itertools import takewhile

from . import variables

#: Where the builder installs, at the top of a package. Being hidden, it leaves an enclosing folder
#: alone there, and so serves an entry point whether or not that names the folder.
LIBRARY_FOLDER = ".libraries"
#: What `children/sitecustomize.py` reads.
CHILDREN_VARIABLE = "FUNCTION_PYTHONPATH"

_CHILDREN = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "children")
_SITE_PACKAGES = sysconfig.get_path("purelib")
_inserted: list[str] = []


def libraries_of(package: str) -> list[str]:
    """The folder of its installed libraries, if it has one."""
    folder = os.path.join(package, LIBRARY_FOLDER)
    return [folder] if os.path.isdir(folder) else []


def insert(folder: str, undo: ExitStack) -> None:
    """Puts it behind the standard library, and before all that was inserted earlier."""
    sys.path.insert(len(_standard_path()), folder)
    _inserted.append(folder)
    undo.callback(_leave, folder)


def read_pth_files(folder: str, undo: ExitStack) -> None:
    before = len(sys.path)
    site.addsitedir(folder)
    # `site` appends them, which would let the runtime's libraries hide what they hold.
    added = sys.path[before:]
    del sys.path[before:]
    position = sys.path.index(folder) + 1
    sys.path[position:position] = added
    for entry in added:
        undo.callback(_leave, entry)


def pass_on(paths: list[str], undo: ExitStack, *, has_own_path: bool) -> None:
    """Sets the variables for children. A PATH that is the function's own stays in front."""
    commands = [os.path.join(path, "bin") for path in paths if path.endswith(LIBRARY_FOLDER)]
    commands.append(os.path.dirname(sys.executable))
    commands.insert(0 if has_own_path else len(commands), os.environ.get("PATH") or os.defpath)
    modules = filter(None, (_CHILDREN, os.environ.get("PYTHONPATH")))
    before = variables.assign(
        {
            "PATH": os.pathsep.join(commands),
            "PYTHONPATH": os.pathsep.join(modules),
            CHILDREN_VARIABLE: os.pathsep.join(paths),
        }
    )
    undo.callback(variables.restore, before)


def is_taken(name: str, package: str) -> bool:
    """Whether `import name` would not reach the package."""
    if module := sys.modules.get(name):
        origins = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
        return not any(origin.startswith(package + os.sep) for origin in origins)
    return name in sys.stdlib_module_names or bool(PathFinder.find_spec(name, _standard_path()))


def _standard_path() -> list[str]:
    """What comes before a package on `sys.path`. The runtime's libraries come after it."""
    return list(takewhile(lambda entry: entry not in (_SITE_PACKAGES, *_inserted), sys.path))


def _leave(folder: str) -> None:
    for entries in (sys.path, _inserted):
        if folder in entries:
            entries.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(folder + os.sep):
            del sys.modules[name]
