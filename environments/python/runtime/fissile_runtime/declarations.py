"""Where a project says that its application is, in the settings of its framework's own tools."""

import os
import re
import sys
from typing import Any

from .entry_point import EntryPoint, LoadError
from .sources import read_text

PYPROJECT = "pyproject.toml"

_FLASK_APP = re.compile(r"""^[ \t]*(?:export +)?FLASK_APP *= *(?:(["'])(.+)\1|([^\s#]+))""", re.M)
_SETTINGS = re.compile(r"""DJANGO_SETTINGS_MODULE["']\s*[,\]]\s*=?\s*["']([\w.]+)["']""")


def declared_application(root: str) -> tuple[EntryPoint, str] | None:
    """With the name of the setting."""
    if text := os.environ.get("FLASK_APP"):
        return _application(text), "FLASK_APP"
    if "entrypoint" in read_text(path := os.path.join(root, PYPROJECT)):
        text = read_toml(path).get("tool", {}).get("fastapi", {}).get("entrypoint")
        if text:
            return _application(str(text)), f"tool.fastapi.entrypoint in {PYPROJECT}"
    if line := _FLASK_APP.search(read_text(os.path.join(root, ".flaskenv"))):
        return _application(line[2] or line[3]), "FLASK_APP in .flaskenv"
    return None


def django_settings(script: str) -> str | None:
    """The settings that a `manage.py` or a `wsgi.py` takes unless it is given others."""
    found = _SETTINGS.search(read_text(script))
    return found[1] if found else None


def read_toml(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # type: ignore[import-not-found,unused-ignore]
    try:
        content: dict[str, Any] = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise LoadError(f"{os.path.basename(path)} is not valid TOML: {error}") from None
    return content


def _application(text: str) -> EntryPoint:
    return EntryPoint.parse(text if ":" in text else f"{text}:")
