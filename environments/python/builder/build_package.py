"""The steps of a build: copy the source, check it, install its requirements, compile it all."""

import os
import shutil
import signal
import sys
from pathlib import Path

import bytecode
import libraries
import pins
import python_version
import relocation
import static_files
import syntax
from fissile_runtime.discovery import Place, places
from fissile_runtime.entry_point import Kind, LoadError, is_litter
from fissile_runtime.search_path import LIBRARY_FOLDER
from report import BuildError


def build(source: Path, output: Path) -> None:
    if source.is_file():
        syntax.check_single_file(source)
        shutil.copyfile(source, output)
        return
    # Copied first, because pip leaves its work in the folders of local requirements.
    shutil.copytree(source, output, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    project = find_project(output)
    python_version.check_files(project)
    syntax.check_project(project)
    bytecode.compile_project(project)

    place, installed = likely_place(output), output / LIBRARY_FOLDER
    if libraries.install(source / project.relative_to(output), installed) and installed.is_dir():
        relocation.forget_build_paths(installed)
        bytecode.compile_libraries(installed)
        is_application = place is not None and place.entry.kind is not Kind.FUNCTION
        serves_itself = is_application or syntax.has_procfile(project)
        pins.check_used(installed, project, needs_framework=not serves_itself)
    if place and place.entry.kind is Kind.DJANGO:
        static_files.collect(place, output)


def likely_place(package: Path) -> Place | None:
    """Where the runtime will look first, unless it is given an entry point."""
    try:
        return next(places(str(package), ""))
    except LoadError:
        return None


def find_project(folder: Path) -> Path:
    """`folder`, or the one folder that encloses the rest, as the runtime sees it."""
    while True:
        entries = [entry for entry in folder.iterdir() if not is_litter(entry.name)]
        if len(entries) != 1 or not entries[0].is_dir() or entries[0].is_symlink():
            return folder
        folder = entries[0]


if __name__ == "__main__":
    # Importing the runtime has made SIGTERM a successful exit.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        build(Path(os.environ["SRC_PKG"]).resolve(), Path(os.environ["DEPLOY_PKG"]).resolve())
    except (BuildError, LoadError, OSError) as error:
        sys.exit(str(error).rstrip())
