"""Steps of Flask's that can be made shorter where nothing could tell, also in a user's own app.

This relies on the insides of the installed Flask, so it does nothing for any other.
"""

from collections.abc import Iterable
from typing import Any

from flask import Flask, Request, Response, signals
from flask.globals import _cv_request
from flask.json.provider import DefaultJSONProvider
from flask.sessions import NullSession, SecureCookieSessionInterface
from werkzeug.routing import Map, MapAdapter

from . import fast_json, flask_lazy
from .snapshot import Snapshot
from .wsgi import Environ, StartResponse

_HTML = ("Content-Type", "text/html; charset=utf-8")
_JSON = ("Content-Type", "application/json")

#: The members that the short ways pass over, which an extension may replace on the application.
_PASSED_OVER = frozenset(
    (
        "app_context",
        "create_url_adapter",
        "dispatch_request",
        "do_teardown_appcontext",
        "do_teardown_request",
        "finalize_request",
        "full_dispatch_request",
        "make_response",
        "preprocess_request",
        "process_response",
        "request_class",
        "request_context",
        "response_class",
        "session_interface",
    )
)

#: Tracing libraries patch the classes instead.
_UNPATCHED = Snapshot(Flask, *Request.__mro__[:-1], Response, DefaultJSONProvider)


def is_stock(app: Flask) -> bool:
    return _PASSED_OVER.isdisjoint(vars(app)) and _UNPATCHED.is_current()


def encode_plainly(app: Flask, result: object) -> tuple[tuple[str, str], bytes] | None:
    """The content type and the body, for the results that need no `Response`."""
    if type(result) is str:
        return _HTML, result.encode()
    if type(result) is bytes:
        return _HTML, result
    json = app.json
    if (
        type(result) in (dict, list)
        and type(json) is DefaultJSONProvider
        and json.compact is None
        and json.mimetype == _JSON[1]
        and not app.config["DEBUG"]
        and "dumps" not in vars(json)
    ):
        encode = fast_json.encoder(json.default, json.ensure_ascii, json.sort_keys, True)
        return _JSON, ("".join(encode(result, 0)) + "\n").encode()
    return None


def shorten(app: object) -> None:
    """Its hooks, signals, sessions and middleware all run as before."""
    if type(app) is Flask and type(app.url_map) is Map and is_stock(app):
        shortcuts = _Shortcuts(app)
        vars(app).update(
            request_class=_Request,
            create_url_adapter=shortcuts.create_url_adapter,
            finalize_request=shortcuts.finalize_request,
        )


class _Request(flask_lazy.Request):
    view_args = None

    def __init__(self, environ: Environ, *options: Any, **named: Any) -> None:
        if options or named or "fissile.header_lines" not in environ:  # The app's own making.
            Request.__init__(self, environ, *options, **named)
        else:
            super().__init__(environ)


class _Shortcuts:
    def __init__(self, app: Flask) -> None:
        self._app = app
        #: The last request's origin, its checked host, and its adapter's members.
        self._last: tuple[object, str, dict[str, Any]] = (None, "", {})

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        app = self._app
        if request is None or app.config["TRUSTED_HOSTS"] or app.config["SERVER_NAME"]:
            return Flask.create_url_adapter(app, request)
        get = request.environ.get
        path, query, name = get("PATH_INFO"), get("QUERY_STRING", ""), get("HTTP_HOST")
        if not (name and path and path.isascii() and query.isascii()) or get("HTTP_UPGRADE"):
            return Flask.create_url_adapter(app, request)
        origin = (name, get("wsgi.url_scheme"), get("SCRIPT_NAME"))
        last_origin, host, members = self._last
        if origin != last_origin:
            made = Flask.create_url_adapter(app, request)
            self._last = (origin, request.host, vars(made).copy())
            return made
        request.host = host
        adapter = object.__new__(MapAdapter)
        adapter.__dict__ = members.copy()
        adapter.path_info, adapter.query_args = path, query
        adapter.default_method = request.environ["REQUEST_METHOD"]
        return adapter

    def finalize_request(self, rv: Any, from_error_handler: bool = False) -> Any:
        app = self._app
        if from_error_handler or self._needs_response() or not (plain := encode_plainly(app, rv)):
            return Flask.finalize_request(app, rv, from_error_handler)
        content_type, body = plain

        def respond(_: Environ, start_response: StartResponse) -> Iterable[bytes]:
            start_response("200 OK", [content_type, ("Content-Length", str(len(body)))])
            return (body,)

        return respond

    def _needs_response(self) -> bool:
        app, context = self._app, _cv_request.get()
        session, environ = context._session, context.request.environ
        leaves_no_cookie = type(session) is NullSession or (
            type(app.session_interface) is SecureCookieSessionInterface
            and session is not None
            and not (session or session.accessed or session.modified)
        )
        return bool(
            not leaves_no_cookie
            or app.after_request_funcs
            or context._after_request_functions
            or signals.request_finished.receivers
            or environ["REQUEST_METHOD"] == "HEAD"
            # A request that the app has made itself, whose response it is going to read.
            or "fissile.header_lines" not in environ
        )
