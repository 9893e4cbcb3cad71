"""Installs what a project depends on, from whichever file says so."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import installer
import pyproject
import requirements
from dependency import Dependency
from fissile_runtime.declarations import PYPROJECT
from report import BuildError, warn


def install(project: Path, target: Path) -> bool:
    """Replaces `target`, unless the project has no such file. Tells whether it has one."""
    listing = project / requirements.FILE
    has_pyproject = (project / PYPROJECT).is_file()
    if listing.is_file() and (requirements.names_any(listing) or not has_pyproject):
        requirements.install(listing, project, target, requirements.FILE)
        return True
    if has_pyproject and _install_pyproject(project, target):
        return True
    for name in ("Pipfile", "environment.yml", "setup.py", "requirements"):
        if (project / name).exists():
            warn(
                f"{name} is not read. List the dependencies in {requirements.FILE} or {PYPROJECT}."
            )
    return False


def _install_pyproject(folder: Path, target: Path) -> bool:
    project = pyproject.read(folder)
    if not (project.dependencies or project.is_installable):
        return False
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        listing, pins = scratch / "dependencies.txt", scratch / "lock.txt"
        _write(pins, project.pins)
        needed = [_from_own_index(each, pins) for each in project.dependencies]
        options = [*project.index_options, f"-c {pins.name}"] if needed else []
        _write(listing, [*options, *needed])
        requirements.install(listing, folder, target, f"the dependencies in {PYPROJECT}")
        if project.is_installable:
            _install_itself(folder, scratch / "itself", target)
    return True


def _from_own_index(dependency: Dependency, pins: Path) -> Dependency:
    """pip asks all its indexes, where a stranger's library of the same name could win."""
    if not dependency.index:
        return dependency
    folder = Path(tempfile.mkdtemp(dir=pins.parent))
    origin = ("--index-url", dependency.index, "-c", pins)
    if not installer.pip(folder, "download", "--no-deps", *origin, str(dependency), alone=True):
        raise BuildError(f"pip could not get {dependency.name} from its index.")
    # There is no file if its marker leaves it out.
    return replace(dependency, url=next((file.as_uri() for file in folder.iterdir()), ""))


def _install_itself(folder: Path, scratch: Path, target: Path) -> None:
    """For its commands and its metadata. Its modules are imported from the source in any case."""
    if installer.install(
        folder, scratch, "--no-deps", "--ignore-requires-python", ".", silent=True
    ):
        shutil.copytree(scratch, target, dirs_exist_ok=True)
    else:
        warn(
            '"pip install ." fails for the project itself, so its own commands and its version are '
            "not installed. Its modules can be imported all the same."
        )


def _write(file: Path, lines: Iterable[object]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8-sig")
