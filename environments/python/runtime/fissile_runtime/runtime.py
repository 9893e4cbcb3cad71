"""The WSGI application that the executor talks to: health, specialization, then the function."""

import hmac
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import variables
from .entry_point import LoadError
from .framework import Framework, FunctionApp
from .package import Package
from .specialization import Specialization
from .tracebacks import describe
from .wire import RECEIVE_BYTES
from .wsgi import Environ, Refusal, StartResponse, plain_text

MAX_SPECIALIZE_BYTES = 8 * 1024 * 1024

_SPECIALIZE_VERSIONS = {"/specialize": 1, "/v2/specialize": 2}


@dataclass(frozen=True)
class _Loaded:
    package: Package
    app: FunctionApp


class Runtime:
    def __init__(
        self,
        on_main_thread: Callable[[Callable[[], None]], None],
        framework: Framework,
        spare_app: FunctionApp,
        *,
        code_folder: str,
        key: str,
        shared: bool = False,
    ):
        self._on_main_thread = on_main_thread
        self._framework = framework
        self._code_folder = code_folder
        self._authorization = os.fsencode(f"Bearer {key}") if key else None
        self._shared = shared
        #: By UID when shared. Otherwise the only function is under "".
        self._functions: dict[str, _Loaded] = {}
        self._spare_app: FunctionApp | None = spare_app

    def unload(self) -> None:
        while self._functions:
            self._functions.popitem()[1].package.unload()

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if version := _SPECIALIZE_VERSIONS.get(path):
            try:
                self._specialize(environ, version)
            except Refusal as refusal:
                return plain_text(start_response, refusal.status, str(refusal))
            return plain_text(start_response, 200, "Loaded.", ("X-Fissile-Variables", "set"))

        uid = environ.get("HTTP_X_FISSION_FUNCTION_UID", "") if self._shared else ""
        if loaded := self._functions.get(uid):
            return loaded.app(environ, start_response)
        if path == "/healthz" and not uid:
            return plain_text(start_response, 200, "OK")
        which = f' with the UID "{uid}" (X-Fission-Function-Uid)' if self._shared else ""
        return plain_text(start_response, 503, f"No function{which} is loaded.")

    def _specialize(self, environ: Environ, version: int) -> None:
        offered = environ.get("HTTP_AUTHORIZATION", "").encode("latin-1")
        if self._authorization and not hmac.compare_digest(offered, self._authorization):
            raise Refusal(401, "Specializing needs the instance's key as a bearer token.")
        if not self._authorization and environ["REMOTE_ADDR"] not in ("127.0.0.1", "::1"):
            raise Refusal(403, "Without a key, only the pod's own fetcher may specialize.")
        if environ["REQUEST_METHOD"] != "POST":
            raise Refusal(405, "Specializing needs POST.")
        body = b""
        # In pieces: one read up to the limit would map that much memory first.
        while piece := environ["wsgi.input"].read(RECEIVE_BYTES):
            body += piece
            if len(body) > MAX_SPECIALIZE_BYTES:
                raise Refusal(413, "The specialize request is over 8 MiB.")
        request = Specialization.parse(body, version, self._code_folder)
        self._on_main_thread(lambda: self._install(request))

    def _install(self, request: Specialization) -> None:
        if self._functions and not self._shared:
            raise Refusal(400, "A function is already loaded.")
        if self._shared and not request.uid:
            raise Refusal(400, 'A shared runtime needs "FunctionMetadata.uid".')
        before = variables.apply(request.variables)
        try:
            loaded = self._load(request)
        except LoadError as error:
            variables.restore(before)
            sys.stderr.write(str(error).rstrip("\n") + "\n")
            raise Refusal(500, str(error)) from None
        uid = request.uid if self._shared else ""
        replaced = self._functions.get(uid)
        self._functions[uid] = loaded
        if replaced:
            # Requests in flight may still import from it, so it goes when the last has ended.
            weakref.finalize(replaced.app, replaced.package.unload).atexit = False

    def _load(self, request: Specialization) -> _Loaded:
        try:
            package = Package(
                request.path,
                request.entry_point,
                request.file_name,
                self._framework,
                private=self._shared,
            )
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
