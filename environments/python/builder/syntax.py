"""Finds syntax errors in the user's files, and tells those that stop the function from strays.

A build does not know the entry point, so it fails only if no likely one can load.
"""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bytecode import sources_in
from fissile_runtime.hints import has_application
from fissile_runtime.sources import compile_source
from fissile_runtime.tracebacks import describe
from report import BuildError, warn

MAX_WARNINGS = 10
DEFAULT_ENTRY = Path("main.py")

_IMPORT_LINE = re.compile(r"^.*\bimport(?:\s*\([^)]*|\b.*)", re.MULTILINE)
_TOOLING = re.compile(r"(.*/)?(tests?/.*|(test_[^/]*|[^/]*_test|conftest|setup)\.py)")


@dataclass(frozen=True)
class _Source:
    data: bytes
    error: str | None

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


def check_single_file(file: Path) -> None:
    if error := _read(file, "source").error:
        raise BuildError(error)


def check_project(project: Path) -> None:
    names = [file.relative_to(project) for file in sources_in(project)]
    sources = {name: _read(project / name, str(name)) for name in names}
    errors = {name: source.error for name, source in sources.items() if source.error}
    if not errors:
        return
    imports = {name: list(_certain_imports(name, sources)) for name in names}

    def errors_loading(entry: Path) -> list[str]:
        return [errors[name] for name in _reach(entry, imports.__getitem__) if name in errors]

    entries = _likely_entries(sources)
    if entries and not has_procfile(project) and all(map(errors_loading, entries)):
        fatal = dict.fromkeys(error for entry in entries for error in errors_loading(entry))
        raise BuildError("".join(fatal))
    for name, error in list(errors.items())[:MAX_WARNINGS]:
        warn(f"{name} will fail if it is imported:\n{error}")
    if len(errors) > MAX_WARNINGS:
        warn(f"Files with syntax errors that are not shown: {len(errors) - MAX_WARNINGS}.")


def has_procfile(project: Path) -> bool:
    """Its command may use any of the files, or none."""
    return (project / "Procfile").is_file()


def _read(file: Path, name: str) -> _Source:
    data = file.read_bytes()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile_source(data, name, on_disk=False)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        error.__suppress_context__ = True
        text = describe(error.with_traceback(None))
        return _Source(data, text if name in text else f"{name}: {text}")
    return _Source(data, None)


def _likely_entries(sources: dict[Path, _Source]) -> list[Path]:
    """`main.py`, applications, and what is neither a part of it nor tooling. Without it, all."""
    filled = [name for name, source in sources.items() if source.data.strip()]
    if DEFAULT_ENTRY not in sources:
        return filled

    def mentioned_by(name: Path) -> list[Path]:
        # By text, because the file may not parse.
        lines = _IMPORT_LINE.findall(sources[name].text)
        words = set(re.findall(r"\w+", " ".join(lines)))
        return [
            other
            for other in sources
            if (other.parent.name if other.stem == "__init__" else other.stem) in words
        ]

    parts = _reach(DEFAULT_ENTRY, mentioned_by)
    parts = [name for name in parts if not has_application(sources[name].text)]
    others = (name for name in filled if name not in parts and not _TOOLING.fullmatch(str(name)))
    return [DEFAULT_ENTRY, *(name for name in others if not sources[name].error)]


def _certain_imports(name: Path, sources: dict[Path, _Source]) -> Iterator[Path]:
    """The project's files that `name` imports outside any function, condition or `try`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(sources[name].data).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            modules = [alias.name.split(".") for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            base = list(name.parts[: -statement.level]) if statement.level else []
            base += statement.module.split(".") if statement.module else []
            modules = [[*base, alias.name] for alias in statement.names]
        else:
            continue
        for parts in modules:
            if parts[0] not in sys.stdlib_module_names:
                yield from _files_of(parts, sources)


def _files_of(parts: list[str], sources: dict[Path, _Source]) -> Iterator[Path]:
    folder = Path()
    for part in parts:
        if (package := folder / part / "__init__.py") in sources:
            yield package
        elif (module := folder / f"{part}.py") in sources:
            yield module
            return
        folder /= part


def _reach(start: Path, neighbours: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found, seen = [start], {start}
    for name in found:
        fresh = sorted(set(neighbours(name)) - seen)
        found += fresh
        seen.update(fresh)
    return found
