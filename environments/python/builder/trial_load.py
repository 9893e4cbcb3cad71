"""Loads an empty function with a build's libraries, and fails if it does not get them.

Arguments: the framework's name, the libraries' folder, and the modules in it that the runtime has
in another version.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

from fissile_runtime.framework import FASTAPI, FLASK, Framework
from fissile_runtime.libraries import PASSED_OVER, shipped_in
from fissile_runtime.package import Package
from fissile_runtime.search_path import LIBRARY_FOLDER
from fissile_runtime.specialization import Specialization
from fissile_runtime.trial import try_out
from report import warn


def load(framework: Framework, libraries: str, replacing: set[str]) -> None:
    try_out(framework.new_app())
    for module in sorted((replacing & sys.modules.keys()) - framework.libraries):
        sys.exit(f'"import {module}" gives the runtime\'s version, which is imported before yours.')
    installed, has_core = framework.new_app(), shipped_in(libraries, framework) & framework.core
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as log:
        Path(folder, "main.py").write_text("def main(*_): ...")
        Path(folder, LIBRARY_FOLDER).symlink_to(libraries)
        app = Package(Specialization(folder), framework, private=False).load(lambda: installed)
    complaint = log.getvalue().replace(f"{folder}/{LIBRARY_FOLDER}/", "")
    if has_core and app is installed:
        sys.exit(complaint.replace(PASSED_OVER, "").rstrip())
    if complaint:
        warn(complaint)


if __name__ == "__main__":
    load({FLASK.name: FLASK, FASTAPI.name: FASTAPI}[sys.argv[1]], sys.argv[2], set(sys.argv[3:]))
