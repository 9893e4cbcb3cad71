"""The versions in a uv.lock or a poetry.lock, as constraints for pip."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from dependency import Dependency, git_url
from fissile_runtime.declarations import read_toml

UV = "uv.lock"
POETRY = "poetry.lock"

Table = dict[str, Any]


def pins(folder: Path) -> list[Dependency]:
    for name, read in ((UV, _of_uv), (POETRY, _of_poetry)):
        if (folder / name).is_file():
            print(f"Taking the versions in {name}")
            locked = list(read(folder, read_toml(str(folder / name)).get("package", [])))
            # Old Poetry does not say which of several versions is for which Python.
            unconditional = Counter(pin.key for pin in locked if not pin.marker)
            return [pin for pin in locked if unconditional[pin.key] <= 1]
    return []


def _of_uv(folder: Path, packages: list[Table]) -> Iterator[Dependency]:
    for package in packages:
        source = package.get("source", {})
        url = source.get("url", "")
        path = source.get("editable") or source.get("directory") or source.get("path")
        if "virtual" in source or path == ".":
            continue
        if path:
            url = (folder / path).resolve().as_uri()
        elif "git" in source:
            parts = urlsplit(source["git"])
            (inner,) = parse_qs(parts.query).get("subdirectory", [""])
            url = git_url(parts._replace(query="", fragment="").geturl(), parts.fragment, inner)
        marker = " or ".join(f"({each})" for each in package.get("resolution-markers", ()))
        versions = "" if url else f"=={package['version']}"
        yield Dependency(package["name"], versions, url=url, marker=marker)


def _of_poetry(folder: Path, packages: list[Table]) -> Iterator[Dependency]:
    versions = Counter(package["name"] for package in packages)
    for package in packages:
        source = package.get("source", {})
        kind, url = source.get("type"), source.get("url", "")
        if kind == "git":
            url = git_url(url, source.get("resolved_reference"), source.get("subdirectory"))
        elif kind in ("directory", "file"):
            url = (folder / url).resolve().as_uri()
        elif kind != "url":
            url = ""
        marker = package.get("markers", "") if versions[package["name"]] > 1 else ""
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        yield Dependency(package["name"], f"=={package['version']}", url=url, marker=marker)
