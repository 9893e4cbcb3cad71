"""The functions that are loaded: one, or in a shared runtime one for each UID."""

import weakref
from dataclasses import dataclass

from . import log_marks, variables
from .entry_point import LoadError
from .framework import Framework, FunctionApp
from .package import Package
from .specialization import Specialization
from .tracebacks import describe
from .wsgi import Application, Refusal


@dataclass(frozen=True)
class _Loaded:
    package: Package
    app: Application


class Functions:
    def __init__(self, framework: Framework, spare_app: FunctionApp, *, shared: bool) -> None:
        self.shared = shared
        self._framework = framework
        #: By UID when shared. Otherwise the only function is under "".
        self._loaded: dict[str, _Loaded] = {}
        self._spare_app: FunctionApp | None = spare_app

    def find(self, uid: str) -> Application:
        if loaded := self._loaded.get(uid if self.shared else ""):
            return loaded.app
        raise self.absence(uid)

    def absence(self, uid: str) -> Refusal:
        which = f' with the UID "{uid}" (X-Fission-Function-Uid)' if self.shared else ""
        return Refusal(503, f"No function{which} is loaded.")

    def unload(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].package.unload()

    def install(self, request: Specialization) -> Application:
        if self.shared and not request.uid:
            raise Refusal(400, 'A shared runtime needs "FunctionMetadata.uid".')
        if request.log_marks:
            log_marks.install()
        before = variables.apply(request.variables)
        try:
            loaded = self._load(request)
        except LoadError as error:
            variables.restore(before)
            log_marks.write_error(str(error).rstrip("\n") + "\n")
            raise Refusal(500, str(error)) from None
        uid = request.uid if self.shared else ""
        replaced = self._loaded.get(uid)
        self._loaded[uid] = loaded
        if replaced:
            # Requests in flight may still import from it, so it goes when the last has ended.
            weakref.finalize(replaced.app, replaced.package.unload).atexit = False
        return loaded.app

    def _load(self, request: Specialization) -> _Loaded:
        try:
            package = Package(request, self._framework, private=self.shared)
        except OSError as error:
            raise LoadError(f"The package cannot be read: {error}") from None
        try:
            app = package.load(self._take_app)
        except BaseException as error:
            report = _report(error)
            package.unload()
            raise LoadError(report) from None
        return _Loaded(package, app)

    def _take_app(self) -> FunctionApp:
        app, self._spare_app = self._spare_app, None
        return app or self._framework.new_app()


def _report(error: BaseException) -> str:
    if isinstance(error, LoadError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"{describe(error)}The code called sys.exit() while it was being imported."
    return describe(error)
