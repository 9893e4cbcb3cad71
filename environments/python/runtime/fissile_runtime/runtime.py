"""Decides what a request on an HTTP connection is: a probe, a load, a link or a call."""

import hmac
import os
import re
import threading
from functools import partial

from .dispatcher import Dispatcher
from .framework import Framework, FunctionApp
from .functions import Functions
from .links import Links
from .loop_dispatcher import LoopDispatcher
from .main_thread import MainThread
from .request_head import remove_header
from .response import answer_plainly, respond
from .response_writer import ResponseWriter
from .specialization import Specialization
from .thread_dispatchers import PinnedDispatcher, PooledDispatcher
from .thread_pool import Spawn
from .wire import RECEIVE_BYTES
from .wsgi import Environ, Refusal

MAX_SPECIALIZE_BYTES = 8 * 1024 * 1024

_SPECIALIZE_VERSIONS = {"/specialize": 1, "/v2/specialize": 2}
_LINK_OPENING = re.compile(
    rb"GET / HTTP/1\.1\r\n(?:[^\r]+\r\n)*?X-Fissile-Mux: ([^\r]+)\r\n(?:[^\r]+\r\n)*\r\n", re.I
)


class Runtime:
    def __init__(
        self,
        main_thread: MainThread,
        spawn: Spawn,
        framework: Framework,
        spare_app: FunctionApp,
        *,
        code_folder: str,
        bearer: str,
        shared: bool = False,
    ):
        self._main_thread = main_thread
        self._spawn = spawn
        self._framework = framework
        self._functions = Functions(framework, spare_app, shared=shared)
        self._code_folder = code_folder
        self._authorization = os.fsencode(f"Bearer {bearer}") if bearer else b""
        self._loading = threading.Lock()
        self._key = b""
        self._links = Links()
        #: There is one once a function is loaded.
        self._dispatcher: Dispatcher | None = None

    def handle(self, environ: Environ, writer: ResponseWriter) -> None:
        dispatcher = self._dispatcher
        try:
            if version := _SPECIALIZE_VERSIONS.get(environ["PATH_INFO"]):
                self._specialize(environ, version)
                offers = [("X-Fissile-Offers", "key, mux")] if self._key else []
                answer_plainly(writer, 200, "Loaded.", ("X-Fissile-Variables", "set"), *offers)
            elif dispatcher and _matches(environ.get("HTTP_X_FISSILE_MUX"), self._key):
                dispatcher.open_link(environ["fissile.wire"])
            elif self._key and not _matches(
                remove_header(environ, "HTTP_X_FISSILE_KEY"), self._key
            ):
                if (environ["REQUEST_METHOD"], environ["PATH_INFO"]) != ("GET", "/healthz"):
                    raise Refusal(403, "Only a router may call this instance.")
                answer_plainly(writer, 200, "OK")
            else:
                self._call(dispatcher, environ, writer)
        except Refusal as refusal:
            answer_plainly(writer, refusal.status, str(refusal))

    def opens_link(self, received: bytes) -> bool:
        """Whether this is a router's whole request for a link, which `handle` never waits on."""
        opening = _LINK_OPENING.match(received)
        return opening is not None and _matches(opening[1].decode("latin-1"), self._key)

    def drain(self) -> None:
        if self._dispatcher:
            self._dispatcher.drain()

    def has_work(self) -> bool:
        """Whether a call on a link has not ended."""
        return self._dispatcher is not None and self._dispatcher.has_work()

    def close(self) -> None:
        self._functions.unload()
        self._links.close()

    def _call(
        self, dispatcher: Dispatcher | None, environ: Environ, writer: ResponseWriter
    ) -> None:
        shared, uid = self._functions.shared, environ.get("HTTP_X_FISSION_FUNCTION_UID", "")
        if environ["PATH_INFO"] == "/healthz" and (not uid if shared else not dispatcher):
            answer_plainly(writer, 200, "OK")
        elif dispatcher:
            dispatcher.run_request(partial(respond, self._functions.find(uid), environ, writer))
        else:
            raise self._functions.absence(uid)

    def _specialize(self, environ: Environ, version: int) -> None:
        authorization = self._authorization
        if authorization and not _matches(environ.get("HTTP_AUTHORIZATION"), authorization):
            raise Refusal(401, "Specializing needs the instance's key as a bearer token.")
        if not authorization and environ["REMOTE_ADDR"] not in ("127.0.0.1", "::1"):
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
        with self._loading:
            if self._dispatcher and not self._functions.shared:
                raise Refusal(400, "A function is already loaded.")
            self._main_thread.call(partial(self._install, request))

    def _install(self, request: Specialization) -> None:
        self._functions.install(request)
        # The key comes first, so that there is no moment at which everyone is served.
        self._key = self._key or request.key.encode()
        if self._dispatcher is None:
            pinned = request.slots == 1 and not self._functions.shared
            parts = (self._functions, self._links, self._spawn)
            if self._framework.is_async:
                self._dispatcher = LoopDispatcher(*parts, pinned=pinned)
            else:
                self._dispatcher = (PinnedDispatcher if pinned else PooledDispatcher)(*parts)
            if pinned:
                self._main_thread.dedicate_to(self._dispatcher)


def _matches(offered: str | None, secret: bytes) -> bool:
    return bool(offered and secret and hmac.compare_digest(offered.encode("latin-1"), secret))
