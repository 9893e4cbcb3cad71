"""A user's own WSGI or ASGI application, and what a server owes it beyond the request."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache
from types import ModuleType
from typing import Any

from . import event_loop, forwarding, function_log, variables
from .asgi import AsgiApplication, Message, Receive, Send, add_forwarded
from .asgi_http import Exchange
from .discovery import Place
from .entry_point import Kind
from .interfaces import Interface
from .lifespan import Lifespan
from .wire import RECEIVE_BYTES
from .wsgi import Application, Environ, Refusal, StartResponse

#: Of a body without a length, for an application that would take it for empty.
MAX_SPOOLED_BYTES = 256 * 1024 * 1024
SPOOLED_IN_MEMORY_BYTES = 1024 * 1024


def load(place: Place, import_module: Callable[[], tuple[ModuleType, str]]) -> Application:
    function_log.leave_root()
    # What module-level code binds to `asyncio.get_event_loop()` then works in requests.
    asyncio.set_event_loop(event_loop.loop())
    with ExitStack() as undo:
        # Flask then ignores an `app.run()` at the top level, which would never return.
        undo.callback(variables.restore, variables.assign({"FLASK_RUN_FROM_CLI": "true"}))
        if place.entry.kind is Kind.DJANGO:
            from . import django_project

            target, interface = django_project.application(place)
        else:
            target, interface = place.entry.find_application(*import_module())
    if "django.core.handlers.base" in sys.modules and os.environ.get("DJANGO_SETTINGS_MODULE"):
        from . import django_serving

        django_serving.install()
    # A runtime has imported only those for its own framework.
    framework = "flask" if interface is Interface.WSGI else "fastapi"
    if shortcuts := sys.modules.get(f"{__package__}.{framework}_shortcuts"):
        shortcuts.shorten(target)
    if interface is Interface.WSGI:
        return WsgiApp(target)
    app = AsgiApp(target)
    app.lifespan.start()
    return app


class WsgiApp:
    def __init__(self, application: Application) -> None:
        self._application = application
        # Flask reads to the end of a body. Django and most others read only `CONTENT_LENGTH`.
        self._needs_length = not hasattr(application, "wsgi_app")

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        get = environ.get
        if client := forwarding.client(get("HTTP_X_REAL_IP", ""), get("HTTP_X_FORWARDED_FOR", "")):
            environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = client, "0"
        if host := get("HTTP_HOST"):
            server = forwarding.server(host, environ["wsgi.url_scheme"])
            environ["SERVER_NAME"], environ["SERVER_PORT"] = server
        if self._needs_length and "HTTP_TRANSFER_ENCODING" in environ:
            _spool_body(environ)
        return self._application(environ, start_response)


def _spool_body(environ: Environ) -> None:
    body = tempfile.SpooledTemporaryFile(SPOOLED_IN_MEMORY_BYTES)  # noqa: SIM115 - goes with environ
    while piece := environ["wsgi.input"].read(RECEIVE_BYTES):
        if body.tell() + len(piece) > MAX_SPOOLED_BYTES:
            raise Refusal(413, "A request body over 256 MiB needs a Content-Length.")
        body.write(piece)
    del environ["HTTP_TRANSFER_ENCODING"]
    environ["CONTENT_LENGTH"], environ["wsgi.input"] = str(body.tell()), body
    body.seek(0)


class AsgiApp:
    def __init__(self, application: AsgiApplication) -> None:
        self._application = application
        self.lifespan = Lifespan(application)
        self._path_has_root = _expects_root_in_path(application)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if environ.get("HTTP_UPGRADE", "").lower() == "websocket":
            from .asgi_websocket import Session

            return Session(self.asgi, environ).serve(start_response)
        return Exchange(self.asgi, environ, start_response)

    def asgi(self, scope: Message, receive: Receive, send: Send) -> Any:
        get = add_forwarded(scope).get
        if scope["root_path"] and self._path_has_root:
            scope["path"] = scope["root_path"] + scope["path"]
            scope["raw_path"] = get(b"x-forwarded-prefix") + scope["raw_path"]
        scope.update(
            _addresses(get(b"x-real-ip"), get(b"x-forwarded-for"), get(b"host"), scope["scheme"])
        )
        if scope["type"] == "websocket":
            scope["scheme"] = "wss" if scope["scheme"] == "https" else "ws"
        scope["state"].update(self.lifespan.state)
        return self._application(scope, receive, send)


@lru_cache(maxsize=64)
def _addresses(
    real_ip: bytes | None, hops: bytes | None, host: bytes | None, scheme: str
) -> Message:
    found: Message = {}
    if client := forwarding.client(*((each or b"").decode("latin-1") for each in (real_ip, hops))):
        found["client"] = (client, 0)
    if host:
        name, port = forwarding.server(host.decode("latin-1"), scheme)
        found["server"] = (name, int(port))
    return found


def _expects_root_in_path(application: Any) -> bool:
    """ASGI's `path` begins with `root_path`, but two kinds of application would match no route."""
    if hasattr(application, "root_path_in_servers") and application.root_path:
        return False  # `FastAPI(root_path=...)` replaces ours.
    version = getattr(sys.modules.get("starlette"), "__version__", "1.0").split(".")
    return not (version[0] == "0" and int(version[1]) < 33)
