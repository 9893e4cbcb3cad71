"""The Flask application around one function: its `current_app`, and every path's view."""

import logging
import os
from collections.abc import Callable, Coroutine
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from flask import Flask, Request, Response, request
from werkzeug.exceptions import default_exceptions
from werkzeug.routing import BaseConverter, MapAdapter, Rule
from werkzeug.security import safe_join

from .event_loop import blocking
from .framework import ImportFunction
from .function_log import logger_at
from .interfaces import accepts
from .tracebacks import log_failure
from .wsgi import Refusal

if TYPE_CHECKING:
    from .websocket import WebSocket

ENDPOINT = "function"
STATIC_PREFIX = "/static/"

_logger = logger_at(logging.DEBUG, "function")


class _AnyPath(BaseConverter):
    regex = r"[\s\S]*"
    part_isolating = False
    weight = 1000  # Heavier than every built-in converter, so it is tried last.


class _DirectAdapter:
    """Sends a request to the function without matching. The real adapter waits for `url_for`."""

    def __init__(self, rule: Rule, path: str, create: Callable[[], MapAdapter | None]) -> None:
        self._match = (rule, {"path": path[1:]})
        self._create = create

    def match(self, **_: object) -> tuple[Rule, dict[str, str]]:
        return self._match

    @cached_property
    def _adapter(self) -> MapAdapter | None:
        return self._create()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)


class App(Flask):
    def __init__(self) -> None:
        super().__init__(ENDPOINT, root_path=os.devnull, instance_path=os.devnull)
        self.logger = _logger
        self.url_map.merge_slashes = False
        self.url_map.converters["anything"] = _AnyPath
        # Added to the map itself, because only there can a rule take every method.
        self._rule = Rule("/<anything:path>", endpoint=ENDPOINT)
        self.url_map.add(self._rule)
        self.url_map.add(Rule("/", endpoint=ENDPOINT))
        self.view_functions[ENDPOINT] = self._view
        self.view_functions["static"] = self._static_view
        self._own_views = dict(self.view_functions)
        self._clients: list[WebSocket] = []

    def load(self, root: str | None, import_function: ImportFunction, *, overlapping: bool) -> None:
        """Imports the function with this application current. `root` holds its templates."""
        if root is not None:
            self.root_path = root
        with self.app_context():
            function = import_function()
        self._serves_http = accepts(function, 0)
        self._serves_websockets = accepts(function, 2)
        self._function = self.ensure_sync(function)

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        if request is None:
            return super().create_url_adapter(None)
        if (
            len(self.view_functions) > len(self._own_views)
            or request.path.startswith(STATIC_PREFIX)
            or self.config.get("TRUSTED_HOSTS")
        ):
            return self._matching_adapter(request)
        create = partial(self._matching_adapter, request)
        return cast(MapAdapter, _DirectAdapter(self._rule, request.path, create))

    def async_to_sync(self, func: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        return blocking(func)

    def handle_user_exception(self, e: Exception) -> Any:
        if isinstance(e, Refusal):
            e = default_exceptions[e.status](str(e))
        return super().handle_user_exception(e)

    def log_exception(self, exc_info: Any) -> None:
        log_failure(request.environ, exc_info[1])

    def _matching_adapter(self, request: Request) -> MapAdapter | None:
        adapter = super().create_url_adapter(request)
        if adapter is not None:
            adapter.websocket = False  # The same rules serve upgrades and plain requests.
        return adapter

    def _view(self, path: str = "") -> Any:
        if self._serves_websockets and request.headers.get("Upgrade", "").lower() == "websocket":
            return self._serve_websocket()
        if not self._serves_http:
            return "This function serves only WebSockets.\n", 426, {"Upgrade": "websocket"}
        return self._function()

    def _static_view(self, filename: str) -> Any:
        file = safe_join(self.static_folder, filename) if self.static_folder else None
        return self.send_static_file(filename) if file and os.path.isfile(file) else self._view()

    def _serve_websocket(self) -> Response:
        from .websocket import INTERNAL_ERROR, WebSocket, WebSocketClosed

        client = WebSocket(request.environ)
        client.accept()
        self._clients.append(client)
        try:
            self._function(client, self._clients)
        except WebSocketClosed:
            pass
        except Exception as error:
            log_failure(request.environ, error)
            client.close(INTERNAL_ERROR)
        finally:
            if client in self._clients:
                self._clients.remove(client)
            client.finish()
        return Response(status=101)
