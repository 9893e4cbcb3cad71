"""A server of the package's own, as a Procfile names it, which takes the runtime's place."""

import os
import sys
from contextlib import ExitStack
from typing import NoReturn

from . import forks, search_path, signals, variables
from .specialization import Specialization
from .wsgi import Refusal

NOT_FOUND = 127


class Command:
    def __init__(self, request: Specialization) -> None:
        """Sets the working directory and the variables."""
        self._arguments = request.command
        folder = os.path.join(request.path, request.directory)
        try:
            os.chdir(folder)
        except OSError as error:
            raise Refusal(500, f"The command cannot run in {folder}: {error.strerror}.") from None
        variables.apply(request.variables)
        sources = [path for path in (folder, os.path.join(folder, "src")) if os.path.isdir(path)]
        paths = [*map(os.path.normpath, sources), *search_path.libraries_of(request.path)]
        search_path.pass_on(paths, ExitStack(), has_own_path=request.sets_path)
        # Its output is a pipe, where `print` would otherwise wait for a full buffer.
        os.environ.setdefault("PYTHONUNBUFFERED", "1")

    def run(self) -> NoReturn:
        signals.prepare_exec()
        try:
            os.execvp(self._arguments[0], self._arguments)
        except OSError as error:
            print(f"Cannot run {self._arguments[0]}: {error.strerror}.", file=sys.stderr)
            forks.exit_now(NOT_FOUND)
