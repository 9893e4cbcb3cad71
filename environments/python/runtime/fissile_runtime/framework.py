"""What differs between the Flask and the FastAPI runtime. Naming one imports neither."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from .wsgi import Environ, StartResponse

ImportFunction = Callable[[], Callable[..., Any]]


class FunctionApp(Protocol):
    """The WSGI application around one function."""

    def load(self, root: str | None, import_function: ImportFunction, *, overlapping: bool) -> None:
        """`root` is the package's folder, or None for a single file. Calls may be `overlapping`."""

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]: ...


@dataclass(frozen=True)
class Framework:
    name: str
    #: The module whose `App` works on any release of the framework.
    adapter: str
    #: The module whose `App` may rely on the installed release.
    installed_adapter: str
    #: The libraries whose objects pass between the runtime and a function.
    core: frozenset[str]
    #: The other libraries that importing the framework imports, or looks for.
    dependencies: frozenset[str]
    argument_counts: tuple[int, ...]
    #: Completes "The function must take".
    arguments: str
    #: Whether its `App` runs on the event loop, and has an ASGI application as `asgi`.
    is_async: bool = False
    #: Libraries that it uses only if they were there when it was imported, as applications expect.
    extras: frozenset[str] = frozenset()

    @property
    def libraries(self) -> frozenset[str]:
        return self.core | self.dependencies

    def new_app(self, *, installed: bool = True) -> FunctionApp:
        app: FunctionApp = import_module(
            self.installed_adapter if installed else self.adapter
        ).App()
        return app


FLASK = Framework(
    name="Flask",
    adapter=f"{__package__}.flask_app",
    installed_adapter=f"{__package__}.flask_lean",
    core=frozenset(("flask", "werkzeug")),
    dependencies=frozenset(("blinker", "click", "itsdangerous", "jinja2", "markupsafe")),
    argument_counts=(0, 2),
    arguments="no arguments (the request is flask.request), or (ws, clients) to serve WebSockets",
)

FASTAPI = Framework(
    name="FastAPI",
    adapter=f"{__package__}.fastapi_app",
    installed_adapter=f"{__package__}.fastapi_lean",
    core=frozenset(("fastapi", "pydantic", "pydantic_core", "starlette")),
    dependencies=frozenset(
        (
            "annotated_doc",
            "annotated_types",
            "anyio",
            "python_multipart",
            "typing_extensions",
            "typing_inspection",
        )
    ),
    argument_counts=(1,),
    arguments="one argument, the request",
    is_async=True,
    extras=frozenset(("orjson", "ujson")),
)
