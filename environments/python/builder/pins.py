"""Compares what pip has installed with what the function will import."""

import filecmp
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from dependency import normalized
from fissile_runtime.framework import FASTAPI, FLASK
from report import BuildError, warn

#: The builder's interpreter has the runtime's libraries, so this is the runtime's framework.
FRAMEWORKS = [framework for framework in (FLASK, FASTAPI) if find_spec(framework.name.lower())]


def versions_in(libraries: Path) -> dict[str, str]:
    return {_name_of(library): library.version for library in _installed_in(libraries)}


def displaced_versions(libraries: Path) -> dict[str, str]:
    """The runtime's versions of the framework's libraries, where `libraries` has others."""
    own = {name for framework in FRAMEWORKS for name in framework.libraries}
    return {
        name: present
        for name, version in versions_in(libraries).items()
        if name in own and (present := _runtime_version(name)) and present != version
    }


def check_used(libraries: Path, project: Path, *, needs_framework: bool) -> None:
    """An application brings its own framework, so the runtime's need not work with its pins."""
    replacing = []
    for library in _installed_in(libraries):
        label = f"{library.metadata['Name']} {library.version}"
        for module in sorted(set(_modules_of(library))):
            own = PathFinder.find_spec(module, [str(project)])
            if module in sys.stdlib_module_names:
                warn(f'"import {module}" gives the standard library\'s module, not {label}.')
            elif own and own.origin:
                file = Path(own.origin).relative_to(project)
                # A project that installs itself has the same module in both places.
                if not filecmp.cmpfiles(project, libraries, [file], shallow=False)[0]:
                    warn(f'"import {module}" gives the package\'s own {file}, not {label}.')
            elif _runtime_version(_name_of(library)) != library.version and find_spec(module):
                replacing.append(module)
    if replacing and needs_framework:
        _try_out(libraries, replacing)


def _try_out(libraries: Path, replacing: list[str]) -> None:
    """In another process, because that imports the libraries."""
    script = Path(__file__).with_name("trial_load.py")
    for framework in FRAMEWORKS:
        command = [sys.executable, "-B", "-s", str(script), framework.name, str(libraries)]
        if subprocess.run([*command, *replacing], stdin=subprocess.DEVNULL).returncode != 0:
            raise BuildError(
                f"{framework.name} cannot serve the function with these versions. Change them in "
                "requirements.txt or pyproject.toml, or leave them out to get the runtime's."
            )


def _installed_in(libraries: Path) -> list[metadata.Distribution]:
    return [metadata.Distribution.at(path) for path in sorted(libraries.glob("*.dist-info"))]


def _name_of(library: metadata.Distribution) -> str:
    return normalized(library.metadata["Name"])


def _runtime_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _modules_of(library: metadata.Distribution) -> Iterator[str]:
    """Its public top-level modules."""
    for file in library.files or ():
        match = re.fullmatch(r"([^\W_]\w*)(/__init__\.py|\.py|(\.[^/]+)?\.so)", str(file))
        if match and match[1] not in ("test", "tests"):
            yield match[1]
