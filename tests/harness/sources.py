"""A function's source, put on disk."""

import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path

Content = str | bytes


def write_source(
    path: Path, source: Path | Content | Mapping[str, Content], dedent: bool = False
) -> None:
    """`source` is a folder to copy, the content of one file, or contents by path."""
    if isinstance(source, Path):
        shutil.copytree(source, path)
        return
    for name, content in source.items() if isinstance(source, Mapping) else [("", source)]:
        if isinstance(content, str):
            content = (textwrap.dedent(content).lstrip() if dedent else content).encode()
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
