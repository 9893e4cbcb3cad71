"""The frameworks' own applications, which Fissile and a peer both run unchanged."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.harness.servers import ROOT

from .. import tools
from ..scope import Scope
from .builds import PROGRAMS

IMPORTS = 5
#: The Python programs' folder in a package, where it must not have a framework's name.
PACKAGE = "program"

# Each prints the milliseconds that the framework's import takes, and then those of the app's.
_PYTHON_TIMER = """
import importlib, sys, time
sys.path.insert(0, sys.argv[2])
for module in (sys.argv[1], "program.server"):
    start = time.perf_counter()
    importlib.import_module(module)
    print((time.perf_counter() - start) * 1000)
"""
_NODE_TIMER = """
for (const module of process.argv.slice(1)) {
  const start = performance.now();
  require(module);
  console.log(String(performance.now() - start));
}
"""


@dataclass(frozen=True)
class App:
    framework: str
    source: Path
    """A folder of Python, or a file of JavaScript."""

    @property
    def name(self) -> str:
        return f"{self.framework}-app"

    @property
    def flags(self) -> tuple[str, ...]:
        return ("--entrypoint", f"{PACKAGE}.server:app") if self.source.is_dir() else ()

    def copy(self, scope: Scope, function: str) -> Path:
        """Code with a digest of its own, so that it does not come from the fetcher's cache."""
        folder = scope.folder(function)
        if self.source.is_file():
            code = folder / self.source.name
            code.write_text(f"{self.source.read_text()}// {function}\n")
            return code
        code = folder / PACKAGE
        shutil.copytree(self.source, code, ignore=shutil.ignore_patterns("__pycache__"))
        server = code / "server.py"
        server.write_text(f"{server.read_text()}# {function}\n")
        return code

    def import_ms(self, scope: Scope) -> tuple[float, float]:
        """In a new interpreter: with its framework's import, and without."""
        code = self.copy(scope, "import")
        if code.is_dir():
            command = [sys.executable, "-Bc", _PYTHON_TIMER, self.framework, str(code.parent)]
        else:
            command = [tools.find("node"), "-e", _NODE_TIMER, self.framework, str(code)]
        libraries = {"NODE_PATH": str(ROOT / "environments/nodejs/runtime/node_modules")}
        runs = [list(map(float, tools.run(command, 60, libraries).split())) for _ in range(IMPORTS)]
        return median(map(sum, runs)), median(own for _, own in runs)


FLASK_APP = App("flask", PROGRAMS / "python")
FASTAPI_APP = App("fastapi", PROGRAMS / "fastapi")
EXPRESS_APP = App("express", PROGRAMS / "express/app.cjs")
