"""Loads and calls a sample function ahead of demand, so that a cold start does nothing new.

In the parent this runs imports, fills caches and lets the interpreter specialize its bytecode. In a
forked child it takes the page faults, which would otherwise be most of the cold start.
"""

import json
import os

from .framework import Framework
from .runtime import Runtime
from .tracebacks import describe
from .trial import request, serve

#: The interpreter rewrites a function's bytecode once it has run about this often.
ROUNDS = 10

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "rehearsal")
_KEY = "rehearsal"
_GET = request("GET", "/?name=world")
_POST = request("POST", "/", '{"name": "world"}')


class Rehearsal:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._app = framework.new_app()
        self._module = f"{framework.name.lower()}_function"

    def in_full(self) -> None:
        for _ in range(ROUNDS):
            self._play(_FOLDER, _GET, _POST)
            self.briefly()
        describe(Exception())

    def briefly(self) -> None:
        self._play(os.path.join(_FOLDER, f"{self._module}.py"), _GET)

    def _play(self, package: str, *requests: bytes) -> None:
        load = json.dumps({"filepath": package, "functionName": f"{self._module}.main"})
        runtime = Runtime(
            lambda work: work(), self._framework, self._app, code_folder=_FOLDER, key=_KEY
        )
        specialize = request("POST", "/v2/specialize", load, f"Authorization: Bearer {_KEY}")
        serve(runtime, specialize, *requests)
        runtime.unload()
