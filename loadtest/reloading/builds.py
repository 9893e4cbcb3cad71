"""The path that a server was started from, and the builds that take turns there."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tests.harness.clients import binary

from .. import procfs


class Program:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "fissile"
        self.install(binary())

    def install(self, build: Path) -> None:
        """By a rename, as a package manager does it: a file that is running cannot be written."""
        staged = self.path.with_name("staged")
        try:
            os.link(build, staged)
        except OSError:
            shutil.copy(build, staged)
        staged.replace(self.path)
        # A rename does nothing if both names are of one file.
        staged.unlink(missing_ok=True)

    def is_run_by(self, server: int) -> bool:
        """Whether the file that is there now runs in that process, or in one under it."""
        for member in procfs.family(server):
            with suppress(OSError):
                if self.path.samefile(procfs.PROC / str(member) / "exe"):
                    return True
        return False


def another_build(folder: Path) -> Path:
    """The binary under test as another file with another digest."""
    copy = Path(shutil.copy(binary(), folder / "another-build"))
    with copy.open("ab") as file:
        file.write(b"another build")
    return copy
