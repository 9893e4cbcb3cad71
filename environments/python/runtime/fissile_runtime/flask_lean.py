"""A short way through Flask, taken while nothing could tell it from the whole way.

With no hooks, routes, signals or sessions, all that Flask does around a view is make objects that
most functions never look at. Here they are made on first use. This relies on the insides of the
installed Flask, so a package's own Flask is served by `flask_app` alone.
"""

from collections.abc import Iterable

from flask import signals
from flask.globals import _cv_app, _cv_request

from . import flask_app
from .flask_app import STATIC_PREFIX
from .flask_lazy import LazyAppContext, LazyRequestContext, shorten_proxy
from .flask_shortcuts import encode_plainly, is_stock
from .framework import ImportFunction
from .wsgi import Environ, StartResponse

#: The live tables of what is connected to the signals that the short way does not send.
_RECEIVERS = tuple(
    signal.receivers
    for signal in (
        signals.appcontext_pushed,
        signals.request_started,
        signals.request_finished,
        signals.request_tearing_down,
        signals.appcontext_tearing_down,
        signals.appcontext_popped,
    )
)

shorten_proxy()


class App(flask_app.App):
    _plain = False

    def load(self, root: str | None, import_function: ImportFunction, *, overlapping: bool) -> None:
        super().load(root, import_function, overlapping=overlapping)
        self._plain = self._serves_http and is_stock(self)

    def wsgi_app(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if self._needs_whole_way(environ):
            return super().wsgi_app(environ, start_response)
        self._got_first_request = True
        context = LazyRequestContext(self, environ, self._rule)
        app_context = LazyAppContext(self)
        # On the stacks as `push` would leave them, so that a nested `with` is not the outermost.
        app_context._cv_tokens.append(_cv_app.set(app_context))
        context._cv_tokens.append((_cv_request.set(context), app_context))
        try:
            try:
                try:
                    result = self._function()
                except Exception as error:
                    result = self.handle_user_exception(error)
                if not context._after_request_functions and (plain := encode_plainly(self, result)):
                    content_type, body = plain
                    start_response("200 OK", [content_type, ("Content-Length", str(len(body)))])
                    return (body,)
                response = self.finalize_request(result)
            except Exception as error:
                response = self.handle_exception(error)
            return response(environ, start_response)
        finally:
            _cv_request.reset(context._cv_tokens.pop()[0])
            _cv_app.reset(app_context._cv_tokens.pop())
            environ["werkzeug.request"] = None
            if "files" in context.request.__dict__:
                context.request.close()

    def _needs_whole_way(self, environ: Environ) -> bool:
        # Asked for each request, since a function can connect a signal or set a key at any time.
        return bool(
            not self._plain
            or self.before_request_funcs
            or self.after_request_funcs
            or self.teardown_request_funcs
            or self.teardown_appcontext_funcs
            or self.url_value_preprocessors
            or self.view_functions != self._own_views
            or self.config["SECRET_KEY"]
            or self.config["TRUSTED_HOSTS"]
            or STATIC_PREFIX in environ["PATH_INFO"]
            or "HTTP_UPGRADE" in environ
            or any(_RECEIVERS)
        )
