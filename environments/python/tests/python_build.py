"""Runs the Python builder as the build manager does, on sources and wheels that tests make."""

import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from python_instance import FLASK, Instance

from tests.harness.sources import write_source

BUILD = Path(__file__).parents[1] / "builder" / "build"


@dataclass
class Build:
    status: int
    log: str
    output: Path

    def call(self, entry="", script=FLASK, **variables):
        assert self.status == 0, self.log
        with Instance(script, **variables) as instance:
            instance.load(self.output, entry, uid="f")
            return instance.request(headers={"X-Fission-Function-Uid": "f"}).text

    def files(self):
        paths = (path for path in self.output.rglob("*") if path.is_file())
        return {str(path.relative_to(self.output)): path.read_bytes() for path in paths}


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self.index = folder / "index"
        self.index.mkdir()

    def publish(self, name, version, files, requires=(), scripts=""):
        """Makes a wheel that pip can find, and gives its bytes."""
        info = f"{name}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            **files,
            f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {r}" for r in requires]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        wheel = self.index / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return wheel.read_bytes()

    def build(self, code):
        """`code` is a folder, the content of one file, or a dict of contents by path."""
        work = Path(tempfile.mkdtemp(prefix="a build é ", dir=self._folder))
        source, output = work / "source", work / "output"
        write_source(source, code)
        result = subprocess.run(
            [BUILD],
            cwd=source if source.is_dir() else work,
            env={
                "PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}",
                "LANG": "C.UTF-8",
                "HOME": str(work),
                "TMPDIR": str(work),
                "SRC_PKG": str(source),
                "DEPLOY_PKG": str(output),
                "PIP_CONFIG_FILE": os.devnull,
                "PIP_NO_INDEX": "1",
                "PIP_FIND_LINKS": self.index.as_uri(),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return Build(result.returncode, result.stdout, output)
