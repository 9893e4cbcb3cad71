"""Compiles the user's source files, however their editor encoded them."""

import codecs
import linecache
import os
import sys
from importlib import machinery
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

#: The folders of the packages that are loaded, once for each function that uses them.
package_roots: list[str] = []

#: The builtins of the modules below each private top-level name: see `scope.py`.
private_builtins: dict[str, dict[str, Any]] = {}

# The UTF-32 marks come first: the little-endian one starts like UTF-16's.
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def read_text(path: str) -> str:
    """Of a file that the user wrote, for searching. It is empty if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError:
        return ""
    text = data.decode(_wide_encoding(data) or "utf-8", errors="replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _wide_encoding(data: bytes) -> str | None:
    return next((codec for marks, codec in _WIDE_ENCODINGS if data.startswith(marks)), None)


def compile_source(data: bytes, name: str, *, on_disk: bool) -> CodeType:
    """`on_disk` says that `name` is a real path, from which tracebacks can read lines."""
    if wide := _wide_encoding(data):
        text = data.decode(wide, errors="replace").replace("\r\n", "\n")
        _remember_lines(name, text)
        return compile(text, name, "exec", dont_inherit=True)
    if b"\0" in data:
        raise SyntaxError(f"{name} is binary, or UTF-16 without a mark: save it as UTF-8")
    try:
        if not on_disk:
            _remember_lines(name, decode_source(data))
    except (SyntaxError, UnicodeDecodeError):
        _remember_lines(name, data.decode(errors="replace"))
    try:
        return compile(data, name, "exec", dont_inherit=True)
    except (SyntaxError, UnicodeDecodeError):
        _check_encoding(data, name)
        raise


def _check_encoding(data: bytes, name: str) -> None:
    try:
        decode_source(data)
    except (SyntaxError, UnicodeDecodeError):
        try:
            data.decode()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start)
            text = data.split(b"\n")[line].decode(errors="replace").rstrip()
            message = f"byte 0x{data[error.start]:02x} is not UTF-8: save the file as UTF-8"
            raise SyntaxError(message, (name, line + 1, None, text)) from None


def _remember_lines(name: str, text: str) -> None:
    # An entry with no modification time is never checked against the disk.
    linecache.cache[name] = (len(text), None, [f"{line}\n" for line in text.split("\n")], name)


class _SourceLoader(machinery.SourceFileLoader):
    def source_to_code(self, data: bytes, path: str, *_: Any, **__: Any) -> CodeType:  # type: ignore[override]
        return compile_source(data, path, on_disk=True)

    def exec_module(self, module: ModuleType) -> None:
        if builtins := private_builtins.get(self.name.partition(".")[0]):
            vars(module)["__builtins__"] = builtins
        super().exec_module(module)


def _finder_for(folder: str) -> machinery.FileFinder:
    inside = any((folder + os.sep).startswith(root + os.sep) for root in package_roots.copy())
    if not inside or not os.path.isdir(folder):
        raise ImportError("not a folder of a package")
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SourceLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def add_package_root(root: str) -> None:
    """Has modules below `root` compiled by `compile_source`."""
    if _finder_for not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder_for)
    package_roots.append(root)
    sys.path_importer_cache.pop(root, None)
