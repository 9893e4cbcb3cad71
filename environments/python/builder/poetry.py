"""Translates the `tool.poetry` table of a pyproject.toml."""

import re
from pathlib import Path
from typing import Any

from dependency import Dependency, git_url

Table = dict[str, Any]

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=])?\s*([\w.*+!-]+)")


def dependencies(folder: Path, settings: Table) -> list[Dependency]:
    """Of the main group, without those that only an extra asks for."""
    found = []
    for name, value in settings.get("dependencies", {}).items():
        for each in value if isinstance(value, list) else [value]:
            table = {"version": each} if isinstance(each, str) else each
            if name != "python" and not table.get("optional"):
                found.append(_dependency(folder, name, table))
    return found


def python_range(settings: Table) -> str:
    return str(settings.get("dependencies", {}).get("python", ""))


def indexes(settings: Table) -> list[Table]:
    """In the form of `tool.uv.index`. A primary source replaces PyPI, unless that is listed."""
    sources = settings.get("source", [])
    has_pypi = any("url" not in source for source in sources)
    return [
        {
            **source,
            "explicit": source.get("priority") == "explicit",
            "default": not has_pypi and source.get("priority", "primary") in ("primary", "default"),
        }
        for source in sources
        if "url" in source
    ]


def _dependency(folder: Path, name: str, table: Table) -> Dependency:
    url = table.get("url", "")
    if "git" in table:
        revision = table.get("rev") or table.get("tag") or table.get("branch")
        url = git_url(table["git"], revision, table.get("subdirectory"))
    elif "path" in table:
        url = (folder / table["path"]).resolve().as_uri()
    # pip has no "or". The last alternative is by custom the newest, and a lock file decides anyway.
    versions = table.get("version", "*").rpartition("|")[2]
    dependency = Dependency(
        name,
        versions=",".join(operator + version for operator, version in _clauses(versions)),
        extras=f"[{','.join(table['extras'])}]" if table.get("extras") else "",
        url=url,
        marker=table.get("markers", ""),
        index=table.get("source", ""),
    )
    platform = f'sys_platform == "{table["platform"]}"' if "platform" in table else ""
    return dependency.only_if(platform).only_if(_python_marker(table.get("python", "")))


def _python_marker(ranges: str) -> str:
    def clause(operator: str, version: str) -> str:
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        return f'{variable} {operator} "{version}"'

    each = (" and ".join(clause(*one) for one in _clauses(part)) for part in ranges.split("|"))
    return " or ".join(filter(None, each))


def _clauses(text: str) -> list[tuple[str, str]]:
    clauses = []
    for operator, version in _CLAUSE.findall(text):
        if operator in ("^", "~"):
            clauses += [(">=", version), ("<", _next_breaking(operator, version))]
        elif version != "*":
            clauses.append(("==" if operator in ("", "=") else operator, version))
    return clauses


def _next_breaking(operator: str, version: str) -> str:
    """`^` keeps the first number that is not 0, and `~` keeps the first two."""
    release = re.match(r"[\d.]*", version)
    numbers = [int(part) for part in (release[0] if release else "").split(".") if part] or [0]
    last = len(numbers) - 1
    first_not_zero = next((i for i, number in enumerate(numbers) if number), last)
    kept = first_not_zero if operator == "^" else min(1, last)
    return ".".join(map(str, [*numbers[:kept], numbers[kept] + 1]))
