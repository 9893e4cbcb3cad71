"""What a pyproject.toml depends on, with the versions of its lock file, in pip's words."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import locks
import poetry
import python_version
from dependency import Dependency, git_url, normalized
from fissile_runtime.declarations import PYPROJECT, read_toml
from report import BuildError

Table = dict[str, Any]


@dataclass(frozen=True)
class Project:
    dependencies: list[Dependency]
    #: From the lock file, for whichever of them is needed.
    pins: list[Dependency]
    #: pip's options for the indexes that any dependency may come from.
    index_options: list[str]
    #: Whether it is a library too, with commands and metadata to install.
    is_installable: bool


def read(folder: Path) -> Project:
    content = read_toml(str(folder / PYPROJECT))
    try:
        return _project(folder, content)
    except (AttributeError, KeyError, TypeError) as error:
        raise BuildError(
            f"{PYPROJECT} or its lock file has a setting that is missing or of the wrong type "
            f"({type(error).__name__}: {error}). Dependencies are written as in "
            'dependencies = ["flask>=3"].'
        ) from None


def _project(folder: Path, content: Table) -> Project:
    project, tools = content.get("project", {}), content.get("tool", {})
    for_uv, for_poetry = tools.get("uv", {}), tools.get("poetry", {})
    python_version.check(
        PYPROJECT, project.get("requires-python") or poetry.python_range(for_poetry)
    )
    indexes = [*for_uv.get("index", ()), *poetry.indexes(for_poetry)]
    pins = locks.pins(folder)
    is_built_for_them = "dependencies" in project.get("dynamic", ()) and not for_poetry
    if is_built_for_them:
        dependencies = [Dependency(project["name"], url=folder.as_uri())]
    else:
        dependencies = _listed(folder, project, for_uv, for_poetry)
    return Project(
        [_resolved(dependency, pins, indexes) for dependency in dependencies],
        pins,
        _index_options(indexes, for_uv),
        is_installable="build-system" in content
        and not is_built_for_them
        and for_poetry.get("package-mode", for_uv.get("package", True)),
    )


def _listed(folder: Path, project: Table, for_uv: Table, for_poetry: Table) -> list[Dependency]:
    poetrys = poetry.dependencies(folder, for_poetry)
    if "dependencies" not in project:
        return poetrys
    if not isinstance(project["dependencies"], list):
        raise TypeError("dependencies is not a list")
    sources = {normalized(name): source for name, source in for_uv.get("sources", {}).items()}
    # Beside a standard list, Poetry's says only where its members come from.
    origins = {each.key: each for each in poetrys}
    listed = []
    for each in map(Dependency.parse, project["dependencies"]):
        if origin := origins.get(each.key):
            each = replace(each, url=origin.url or each.url, index=origin.index)
        source = sources.get(each.key, {})
        listed += [
            _from(folder, each, one) for one in (source if type(source) is list else [source])
        ]
    return listed


def _from(folder: Path, dependency: Dependency, source: Table) -> Dependency:
    """With its entry in `tool.uv.sources`."""
    dependency = dependency.only_if(source.get("marker", ""))
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        return replace(dependency, url=git_url(source["git"], revision, source.get("subdirectory")))
    if "path" in source:
        return replace(dependency, url=(folder / source["path"]).resolve().as_uri())
    if source.get("workspace") and not (folder / locks.UV).is_file():
        raise BuildError(f'"{dependency.name}" is in a workspace, which needs its {locks.UV}.')
    url, index = source.get("url", dependency.url), source.get("index", dependency.index)
    return replace(dependency, url=url, index=index)


def _resolved(dependency: Dependency, pins: list[Dependency], indexes: list[Table]) -> Dependency:
    """With the commit that the lock file has for it, and the address of the index that it names."""
    url = next((pin.url for pin in pins if pin.key == dependency.key and pin.url), dependency.url)
    addresses = {"": "", "pypi": ""} | {i.get("name", "?").lower(): i["url"] for i in indexes}
    if (index := addresses.get(dependency.index.lower())) is None:
        raise BuildError(
            f'"{dependency.name}" is to come from the index "{dependency.index}", which '
            f"{PYPROJECT} does not define."
        )
    return replace(dependency, url=url, index=index)


def _index_options(indexes: list[Table], for_uv: Table) -> list[str]:
    shared = [index for index in indexes if not index.get("explicit")]
    main = [index["url"] for index in shared if index.get("default")]
    main += filter(None, [for_uv.get("index-url")])
    others = [*(index["url"] for index in shared), *for_uv.get("extra-index-url", ())]
    return [
        *(f"--index-url {url}" for url in main[:1]),
        *(f"--extra-index-url {url}" for url in others if url not in main[:1]),
    ]
