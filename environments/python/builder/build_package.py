"""The steps of a build: copy the source, check it, install its requirements, compile it all."""

import os
import shutil
import signal
import sys
from pathlib import Path

import bytecode
import pins
import relocation
import requirements
import syntax
from fissile_runtime.entry_point import is_litter
from fissile_runtime.package import LIBRARY_FOLDER
from report import BuildError


def build(source: Path, output: Path) -> None:
    if source.is_file():
        syntax.check_single_file(source)
        shutil.copyfile(source, output)
        return
    # Copied first, because pip leaves its work in the folders of local requirements.
    shutil.copytree(source, output, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    project = find_project(output)
    syntax.check_project(project)
    bytecode.compile_project(project)

    listing = source / project.relative_to(output) / requirements.FILE
    if listing.is_file():
        libraries = output / LIBRARY_FOLDER
        requirements.install(listing, libraries)
        if libraries.is_dir():
            relocation.forget_build_paths(libraries)
            bytecode.compile_libraries(libraries)
            pins.check_used(libraries, project)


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
    except (BuildError, OSError) as error:
        sys.exit(str(error).rstrip())
