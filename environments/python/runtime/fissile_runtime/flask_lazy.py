"""Flask's contexts and request for the short way, each part made when a function first reads it."""

from collections.abc import Callable
from typing import Any

import flask
from flask import Flask
from flask.ctx import AppContext, RequestContext
from flask.globals import _cv_app, _cv_request
from werkzeug.datastructures import EnvironHeaders, ImmutableMultiDict
from werkzeug.local import LocalProxy
from werkzeug.routing import Rule

from .wsgi import Environ

#: The members of `request` that functions read most.
_COMMON = ("args", "data", "form", "get_data", "get_json", "headers", "json", "method", "path")


class _lazy:
    """`functools.cached_property` without its lock, which before Python 3.12 all objects share."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __set_name__(self, _kind: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: object, _kind: type) -> Any:
        if owner is None:
            return self
        value = self._make(owner)
        setattr(owner, self._name, value)
        return value


def lazy(make: Callable[[Any], Any]) -> Any:
    return _lazy(make)


def _constructed(name: str) -> Any:
    return _lazy(lambda request: getattr(request._whole, name))


class Request(flask.Request):
    """Sets what Werkzeug's constructor does, but on first use."""

    shallow = False

    def __init__(self, environ: Environ) -> None:
        self.environ = environ
        environ["werkzeug.request"] = self
        headers = self.headers = object.__new__(EnvironHeaders)
        headers._list, headers.environ = [], environ

    scheme = _constructed("scheme")
    server = _constructed("server")
    root_path = _constructed("root_path")
    query_string = _constructed("query_string")
    remote_addr = _constructed("remote_addr")

    @lazy
    def _whole(self) -> flask.Request:
        return flask.Request(self.environ, populate_request=False)

    @lazy
    def path(self) -> str:
        path: str = self.environ["PATH_INFO"]
        return "/" + path.lstrip("/") if path.isascii() else str(self._whole.path)

    @lazy
    def method(self) -> str:
        return str(self.environ["REQUEST_METHOD"]).upper()

    @lazy
    def stream(self) -> Any:
        context = _cv_app.get(None)
        if (
            context
            and context.app.config["MAX_CONTENT_LENGTH"] is None
            and self._max_content_length is None
            and "wsgi.input_terminated" in self.environ
        ):
            return self.environ["wsgi.input"]
        return super().stream

    @lazy
    def view_args(self) -> dict[str, str]:
        return {"path": self.path[1:]}

    @lazy
    def args(self) -> Any:
        query: str = self.environ["QUERY_STRING"]
        if (
            "%" in query
            or not query.isascii()
            or "query_string" in self.__dict__
            or self.parameter_storage_class is not ImmutableMultiDict
        ):
            return super().args
        lists: dict[str, list[str]] = {}
        for field in query.replace("+", " ").split("&"):
            if field:
                name, _, value = field.partition("=")
                lists.setdefault(name, []).append(value)
        args = dict.__new__(ImmutableMultiDict)
        dict.update(args, lists)
        return args


def shorten_proxy() -> None:
    """`flask.request` finds a member only after a failed lookup, which costs more than the rest."""

    def forward(name: str) -> property:
        def get(proxy: Any) -> Any:
            context = _cv_request.get(None)
            return getattr(context.request if context else proxy._get_current_object(), name)

        return property(get)

    members = {"__slots__": (), **{name: forward(name) for name in _COMMON}}
    # The proxy would pass a plain assignment on to its target.
    vars(object)["__class__"].__set__(flask.request, type("LocalProxy", (LocalProxy,), members))


class LazyAppContext(AppContext):
    def __init__(self, app: Flask) -> None:
        self.app = app
        self._cv_tokens = []

    @lazy
    def g(self) -> Any:
        return self.app.app_ctx_globals_class()

    @lazy
    def url_adapter(self) -> Any:
        return self.app.create_url_adapter(None)


class LazyRequestContext(RequestContext):
    flashes = None

    def __init__(self, app: Flask, environ: Environ, rule: Rule) -> None:
        self.app = app
        request = self.request = Request(environ)
        request.json_module = app.json
        request.url_rule = rule
        self._after_request_functions = []
        self._cv_tokens = []

    @lazy
    def url_adapter(self) -> Any:
        return self.app.create_url_adapter(self.request)

    @lazy
    def _session(self) -> Any:
        return self.app.session_interface.make_null_session(self.app)

    def copy(self) -> RequestContext:
        return RequestContext(self.app, self.request.environ, self.request, self._session)
