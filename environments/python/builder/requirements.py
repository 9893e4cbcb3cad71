"""Has pip install a requirements.txt into a folder."""

import os
import platform
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import installer
import pins
from fissile_runtime.sources import read_text
from report import BuildError

FILE = "requirements.txt"

_EDITABLE = re.compile(r"^[ \t]*(?:-e|--editable)[ \t=]*(.+)", re.MULTILINE)
_INCLUDE = re.compile(r"^[ \t]*(?:-r|--requirement\b)[ \t=]*(.+)", re.MULTILINE)


def names_any(listing: Path) -> bool:
    return re.search(r"^\s*[^#\s]", read_text(str(listing)), re.MULTILINE) is not None


def install(listing: Path, project: Path, target: Path, label: str) -> None:
    """Replaces `target`, which is absent afterwards if `listing` names nothing."""
    _remove(target)
    if not names_any(listing):
        return
    _make_plain(listing, set())
    wanted = ("-r", listing.name if listing.parent == project else str(listing))
    if not installer.install(project, target, *wanted):
        raise BuildError(f"pip could not install {label} for Python {platform.python_version()}.")
    _prefer_runtime_versions(project, target, *wanted)


def _prefer_runtime_versions(project: Path, target: Path, *wanted: str) -> None:
    """Takes the runtime's framework where the requirements allow it.

    pip takes the newest, and any other release is imported anew in each cold start.
    """
    preferred = pins.displaced_versions(target)
    if not preferred:
        return
    # The rest is held too, or pip would go back to older releases that fit.
    versions = pins.versions_in(target) | preferred
    with tempfile.TemporaryDirectory() as scratch:
        constraints, second = Path(scratch, "constraints.txt"), Path(scratch, "libraries")
        constraints.write_text("".join(f"{name}=={versions[name]}\n" for name in versions))
        if installer.install(project, second, *wanted, "--constraint", constraints, silent=True):
            _remove(target)
            shutil.move(second, target)
            names = " ".join(f"{name}-{version}" for name, version in preferred.items())
            print(f"Took the runtime's {names} instead, for faster cold starts")


def _make_plain(listing: Path, seen: set[Path]) -> None:
    """Drops `-e`, which would install a pointer to the build's temporary folder."""
    if not listing.is_file() or listing.resolve() in seen:
        return
    seen.add(listing.resolve())
    text = read_text(str(listing))
    if _EDITABLE.search(text):
        plain = _EDITABLE.sub(lambda line: _as_location(_argument(line)), text)
        listing.write_text(plain, encoding="utf-8-sig")
    for line in _INCLUDE.finditer(text):
        _make_plain(listing.parent / _argument(line), seen)


def _argument(line: re.Match[str]) -> str:
    try:
        return shlex.split(line[1])[0]
    except (ValueError, IndexError):
        raise BuildError(f"This requirement is malformed: {line[0].strip()}") from None


def _as_location(editable: str) -> str:
    """Without `-e`, a bare folder name would be looked up in the index."""
    return editable if ":" in editable else os.path.join(".", editable)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
