"""What a module's text says before it is imported.

An application is imported in the package's folder and a function is not, and no script should run
merely to find out what it is. The imported object has the last word.
"""

import ast
import re

from .entry_point import APP_NAMES, FACTORY_NAMES

_APP = "|".join(APP_NAMES[:2])
_FACTORY = "|".join(FACTORY_NAMES)
_CONSTRUCTS = re.compile(r"(?:Flask|FastAPI|Starlette)\(")
_BINDS_APP = re.compile(
    rf"^[ \t]*(?:{_APP})[ \t]*(?::[^=\n]+)?=(?!=)"
    rf"|^[ \t]*from\b.*\bimport\b.*\b(?:{_APP}|{_FACTORY})\b"
    rf"|^(?:async )?def (?:{_APP}|{_FACTORY})\(",
    re.MULTILINE,
)
_DEFINES_MAIN = re.compile(r"def +main\b")
_BINDS_MAIN = re.compile(r"^[ \t]*main\b|\bimport\b.*\bmain\b", re.MULTILINE)
_ROUTE = re.compile(r"(?!current_app)\w+\.(?:route|api_route|get|post|put|patch|delete)\(")

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def has_application(text: str) -> bool:
    return ("app" in text and bool(_BINDS_APP.search(text))) or constructs_application(text)


def constructs_application(text: str) -> bool:
    return _CONSTRUCTS.search(text) is not None


def names_application(text: str, name: str) -> bool:
    """Whether an entry point that is written `module.name` is more likely an application."""
    if name in FACTORY_NAMES:
        return constructs_application(text)
    if (start := text.find(f"def {name}(")) >= 0:
        return text.startswith(("environ,", "scope,"), start + len(f"def {name}("))
    return name in APP_NAMES or name.endswith("_app") or constructs_application(text)


def has_main_function(text: str) -> bool:
    """Whether `main` is more likely a function than a script's start or an application's view."""
    if not _DEFINES_MAIN.search(text):
        may_import_it = "import *" in text and not constructs_application(text)
        return may_import_it or _BINDS_MAIN.search(text) is not None
    if "__main__" not in text and not has_application(text):
        return True
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return True
    for main in statements:
        if isinstance(main, _Definition) and main.name == "main":
            return not (_is_script(main) or (constructs_application(text) and _is_view(main)))
    return True


def _is_script(function: _Definition) -> bool:
    """It takes nothing and returns nothing, so it could never answer a request."""
    return not function.decorator_list and not any(
        isinstance(node, ast.arg | ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Return) and node.value is not None)
        for node in ast.walk(function)
    )


def _is_view(function: _Definition) -> bool:
    return any(_ROUTE.match(ast.unparse(decorator)) for decorator in function.decorator_list)
