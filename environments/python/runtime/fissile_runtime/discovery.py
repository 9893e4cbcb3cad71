"""The places in a package where its function or application may be, the most likely first.

Nothing is imported here, and no place is looked for before the earlier ones have failed.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.machinery import all_suffixes

from . import hints
from .declarations import declared_application, django_settings
from .entry_point import FORMS, EntryPoint, Kind, LoadError, files_in, is_litter, listing
from .search_path import libraries_of
from .sources import read_text

#: `wsgi.py` and `asgi.py` come first, because they are written for a server.
USUAL_MODULES = ("wsgi", "asgi", "main", "app", "application", "server", "api")
SOURCE_FOLDER = "src"

_MAIN = EntryPoint(Kind.FUNCTION, "main", "main")
_NOT_APPLICATIONS = ("test", "doc", "example", "script", "migration", "setup.py", "conftest.py")
_MANIFESTS = ("requirements.txt", "pyproject.toml")
_ENDINGS = [base + suffix for base in ("", f"{os.sep}__init__") for suffix in all_suffixes()]


@dataclass(frozen=True)
class Place:
    entry: EntryPoint
    #: The project's folder, in which an application runs.
    root: str
    #: The module's file.
    file: str
    #: The folders to import from besides `root`.
    more: tuple[str, ...] = ()

    def as_kind(self, kind: Kind) -> "Place":
        return replace(self, entry=replace(self.entry, kind=kind))


def places(package: str, entry_point: str) -> Iterator[Place]:
    """Raises `LoadError` where there is none."""
    if not os.path.isdir(package):
        return _in_file(package, entry_point)
    if entry_point.strip():
        return _named(package, entry_point)
    return _unnamed(package)


def _in_file(file: str, entry_point: str) -> Iterator[Place]:
    place = Place(EntryPoint.parse(entry_point), os.path.dirname(file), file)
    if entry_point.strip() and not entry_point.endswith(".py"):
        yield from _readings(place)
        return
    function = replace(place, entry=_MAIN)
    application = replace(place, entry=EntryPoint(Kind.APPLICATION, _MAIN.module))
    text = read_text(file)
    is_function = hints.has_main_function(text) or not hints.has_application(text)
    yield from (function, application) if is_function else (application, function)


def _named(package: str, text: str) -> Iterator[Place]:
    entry = EntryPoint.parse(text)
    if place := _locate(package, entry):
        yield from _readings(place)
    # `mysite.wsgi` and `app.py` name a module, as they do for other servers.
    module = _locate(package, EntryPoint.parse(f"{text}:")) if ":" not in text else None
    if module:
        yield module
    elif not place:
        raise _absence(package, f'The entry point "{entry}" needs {_file_name(entry)}')


def _readings(place: Place) -> Iterator[Place]:
    """`module.name` is a function or an application."""
    if place.entry.kind is not Kind.FUNCTION:
        yield place
        return
    name = place.entry.name
    application_first = name != "main" and hints.names_application(read_text(place.file), name)
    if not application_first:
        yield place
    yield place.as_kind(Kind.EVIDENT_APPLICATION)
    if application_first:
        yield place


def _unnamed(package: str) -> Iterator[Place]:
    main = _locate(package, _MAIN)
    is_function = main is not None and hints.has_main_function(read_text(main.file))
    if main and is_function:
        yield from _readings(main)
    found = False
    for root in sorted(_roots(package), key=lambda folder: not _is_project(folder)):
        for place in _applications(package, root):
            found = True
            yield place
    if main and not is_function:
        yield from _readings(main)
    elif not (main or found):
        raise _absence(
            package,
            "No WSGI or ASGI application was found: there is no manage.py, and no module such as "
            'app.py that makes an "app" or has a "create_app". A function without an entry point '
            "needs main.py",
        )


def _applications(package: str, root: str) -> Iterator[Place]:
    if declared := declared_application(root):
        entry, setting = declared
        if not (place := _locate(package, entry)):
            raise _absence(package, f'{setting} is "{entry}" and needs {_file_name(entry)}')
        yield place
        return
    folders = _folders_in(root)
    if projects := _django_in(root) or [each for folder in folders for each in _django_in(folder)]:
        yield from _only(projects)
        return
    yield from _usual_in(root, root)
    sources = os.path.join(root, SOURCE_FOLDER)
    inner = [found for folder in folders if (found := _usual_in(root, folder))]
    if sources in folders and not _is_package(sources):
        inner += [found for folder in _folders_in(sources) if (found := _usual_in(root, folder))]
    # Of several, one with a usual name: `app/main.py` beside `admin/app.py`.
    named = [found for found in inner if _folder_name(found[0]) in USUAL_MODULES[2:5]]
    if inner := named or inner:
        _only([found[0] for found in inner])
        yield from inner[0]
    scripts = [name for name in _entries_of(root) if name.endswith(".py")]
    others = [name for name in scripts if name.removesuffix(".py") not in USUAL_MODULES]
    yield from _only(_with_application(root, root, others))


def _django_in(folder: str) -> list[Place]:
    script = os.path.join(folder, "manage.py")
    settings = django_settings(script)
    if not settings:
        return []
    return [Place(EntryPoint(Kind.DJANGO, settings), folder, script, _source_folder(folder))]


def _usual_in(root: str, folder: str) -> list[Place]:
    files = [f"{name}.py" for name in (*USUAL_MODULES, *(["__init__"] if folder != root else []))]
    return _with_application(root, folder, files)


def _with_application(root: str, folder: str, names: list[str]) -> list[Place]:
    more, top = _source_folder(root), root
    if more and (folder + os.sep).startswith(more[0] + os.sep) and folder != more[0]:
        top = more[0]
    elif folder != root and not _is_package(folder):
        # Run from inside such a folder, its files import each other by their bare names.
        more = tuple(dict.fromkeys((folder, *more)))
        # Such a name then hides the folder's own, as in `app/app.py`.
        top = folder if _module_file(folder, os.path.basename(folder)) else root
    found = []
    for file in (os.path.join(folder, name) for name in names):
        if hints.has_application(read_text(file)):
            path = os.path.relpath(file, top).removesuffix(".py").removesuffix("/__init__")
            entry = EntryPoint(Kind.APPLICATION, path.replace(os.sep, "."))
            found.append(Place(entry, root, file, more))
    return found


def _only(found: list[Place]) -> list[Place]:
    if len(found) > 1:
        common = os.path.commonpath([place.root for place in found])
        files = listing([os.path.relpath(place.file, common) for place in found])
        raise LoadError(f"Several files may hold the application: {files}. Name one. {FORMS}")
    return found


def _locate(package: str, entry: EntryPoint) -> Place | None:
    stem, is_function = entry.module.replace(".", os.sep), entry.kind is Kind.FUNCTION
    for root in _roots(package):
        if file := _module_file(root, stem):
            return Place(entry, root, file, () if is_function else _source_folder(root))
    # Only now, so that a lone `src` stays an enclosing folder.
    for root in _roots(package):
        more = _source_folder(root)
        for folder in (*more, *(() if is_function else libraries_of(package))):
            if file := _module_file(folder, stem):
                return Place(entry, root, file, more) if entry is not _MAIN else None
    return None


def _module_file(folder: str, stem: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, stem + e) for e in _ENDINGS)), None)


def _roots(folder: str) -> Iterator[str]:
    """`folder`, and each that encloses all the rest."""
    while True:
        yield folder
        names = [name for name in os.listdir(folder) if not is_litter(name)]
        if len(names) != 1 or not os.path.isdir(folder := os.path.join(folder, names[0])):
            return


def _source_folder(root: str) -> tuple[str, ...]:
    folder = os.path.join(root, SOURCE_FOLDER)
    return (folder,) if os.path.isdir(folder) and not _is_package(folder) else ()


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_project(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _MANIFESTS)


def _entries_of(folder: str) -> list[str]:
    names = sorted(os.listdir(folder))
    return [name for name in names if not (is_litter(name) or _is_tooling(name))]


def _is_tooling(name: str) -> bool:
    return name.startswith("test_") or name.removesuffix("s") in _NOT_APPLICATIONS


def _folders_in(folder: str) -> list[str]:
    return list(filter(os.path.isdir, (os.path.join(folder, n) for n in _entries_of(folder))))


def _folder_name(place: Place) -> str:
    return os.path.basename(os.path.dirname(place.file))


def _file_name(entry: EntryPoint) -> str:
    return entry.module.replace(".", "/") + ".py"


def _absence(package: str, need: str) -> LoadError:
    return LoadError(
        f"{need}, which is not in the package. {FORMS}\n"
        f"The package holds: {listing(files_in(package))}"
    )
