"""Runs Django's `collectstatic` for a project that cannot serve a page without it."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bytecode import sources_in
from fissile_runtime import search_path
from fissile_runtime.discovery import Place
from fissile_runtime.django_project import SETTINGS_VARIABLE, wsgi_settings
from fissile_runtime.sources import read_text
from report import warn

SHOWN_LINES = 5


def collect(place: Place, package: Path) -> None:
    """The runtime serves the files from where they are, unless WhiteNoise or a manifest is used."""
    root = Path(place.root)
    files = (file for file in sources_in(root) if "settings" in str(file.relative_to(root)))
    settings = "".join(read_text(str(file)) for file in files).lower()
    if "static_root" not in settings or not ("whitenoise" in settings or "manifest" in settings):
        return
    with ExitStack() as undo:
        paths = [place.root, *place.more, *search_path.libraries_of(str(package))]
        search_path.pass_on(paths, undo, has_own_path=False)
        result = subprocess.run(
            [sys.executable, "-B", place.file, "collectstatic", "--noinput"],
            cwd=root,
            env={SETTINGS_VARIABLE: wsgi_settings(place) or place.entry.module, **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if result.returncode == 0:
        print("Collected Django's static files")
        return
    ending = "\n".join(result.stderr.splitlines()[-SHOWN_LINES:])
    warn(
        '"manage.py collectstatic" failed, so static files may be missing. If the settings need '
        f"variables, give them to the build with --builder-env.\n{ending}"
    )
