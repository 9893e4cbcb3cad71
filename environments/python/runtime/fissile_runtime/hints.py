"""What a module's text says before it is imported.

An application is imported in the package's folder and a function is not, and no script should run
merely to find out what it is. The imported object has the last word.
"""

import ast
import re

from .entry_point import APP_NAMES, FACTORY_NAMES

_APP = "|".join(APP_NAMES[:2])
_FACTORY = "|".join(FACTORY_NAMES)
_CONSTRUCTS = re.compile(r"\b(?:Flask|FastAPI|Starlette)\(")
_BINDS_APP = re.compile(
    rf"^[ \t]*(?:{_APP})[ \t]*(?::[^=\n]+)?=(?!=)"
    rf"|^[ \t]*from\b.*\bimport\b.*\b(?:{_APP}|{_FACTORY})\b"
    rf"|^(?:async )?def (?:{_APP}|{_FACTORY})\(",
    re.MULTILINE,
)
_BINDS_MAIN = re.compile(r"^[ \t]*(?:(?:async )?def +)?main\b|\bimport\b.*(?:\bmain\b|\*)", re.M)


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
    """Whether `main` could answer a request. A script's takes nothing and returns nothing."""
    if "\ndef main(" not in f"\n{text}" and not _BINDS_MAIN.search(text):
        return False
    if "__main__" not in text:
        return True
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return True
    return not any(map(_is_main_of_script, statements))


def _is_main_of_script(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    if statement.name != "main" or statement.decorator_list:
        return False
    return not any(
        isinstance(node, ast.arg | ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Return) and node.value is not None)
        for node in ast.walk(statement)
    )
