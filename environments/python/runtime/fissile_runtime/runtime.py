"""Decides what a request on an HTTP connection is: a probe, a load, a link or a call."""

import hmac
import os
import re
import threading
from collections.abc import Callable
from functools import partial

from .applications import AsgiApp, WsgiApp
from .command import Command
from .dispatcher import Dispatcher
from .entry_point import NOT_SHARED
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
from .wsgi import Environ, Headers, Refusal

MAX_SPECIALIZE_BYTES = 8 * 1024 * 1024
#: For an ASGI application whose function sets no `requestsPerPod`.
ASGI_SLOTS = 100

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
        self._asgi_app: AsgiApp | None = None
        #: What the process is to become when it has stopped serving.
        self.command: Command | None = None
        #: Returns when the listening socket is closed.
        self.stop_listening: Callable[[], None] = lambda: None

    def handle(self, environ: Environ, writer: ResponseWriter) -> None:
        dispatcher = self._dispatcher
        try:
            if version := _SPECIALIZE_VERSIONS.get(environ["PATH_INFO"]):
                offers = self._specialize(environ, version)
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

    def shut_down(self) -> None:
        """For the main thread, after the last call."""
        if self._asgi_app:
            self._asgi_app.lifespan.stop()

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

    def _specialize(self, environ: Environ, version: int) -> Headers:
        """Gives the headers that say what the instance offers."""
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
            if self.command or (self._dispatcher and not self._functions.shared):
                raise Refusal(400, "A function is already loaded.")
            if request.command:
                self._make_way(request)
                return [("X-Fissile-Offers", "command")]
            self._main_thread.call(partial(self._install, request))
        offers = [("X-Fissile-Offers", "key, mux")] if self._key else []
        if self._asgi_app and request.slots_default:
            offers.append(("X-Fissile-Slots", str(ASGI_SLOTS)))
        return offers

    def _make_way(self, request: Specialization) -> None:
        if self._functions.shared:
            raise Refusal(500, NOT_SHARED)
        self.command = Command(request)
        # The command may want the same port, and the platform must not take us for it.
        self.stop_listening()

    def _install(self, request: Specialization) -> None:
        app = self._functions.install(request)
        # The key comes first, so that there is no moment at which everyone is served.
        self._key = self._key or request.key.encode()
        if self._dispatcher is None:
            self._asgi_app = app if isinstance(app, AsgiApp) else None
            # An application's loop stays on the thread on which its lifespan has started.
            pinned = bool(self._asgi_app) or (request.slots == 1 and not self._functions.shared)
            parts = (self._functions, self._links, self._spawn)
            if self._asgi_app or (self._framework.is_async and not isinstance(app, WsgiApp)):
                self._dispatcher = LoopDispatcher(*parts, pinned=pinned)
            else:
                self._dispatcher = (PinnedDispatcher if pinned else PooledDispatcher)(*parts)
            if pinned:
                self._main_thread.dedicate_to(self._dispatcher)


def _matches(offered: str | None, secret: bytes) -> bool:
    return bool(offered and secret and hmac.compare_digest(offered.encode("latin-1"), secret))
