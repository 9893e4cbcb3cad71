"""Prepares the C# runtime and builder as the installer does, and runs them."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from python_instance import Instance

from tests.harness.sources import write_source

ENVIRONMENT = Path(__file__).parents[1]
REPOSITORY = ENVIRONMENT.parents[1]
NO_FEEDS = "<configuration><packageSources><clear /></packageSources></configuration>"


@pytest.fixture(scope="session")
def dotnet():
    """FISSILE_TEST_DOTNET names the folder of another SDK."""
    folders = [REPOSITORY / ".tools/lib/dotnet", os.environ["PATH"]]
    search = os.environ.get("FISSILE_TEST_DOTNET") or ":".join(map(str, folders))
    program = shutil.which("dotnet", path=search)
    assert program, "dotnet is not installed: run scripts/setup"
    return Path(program).resolve()


@pytest.fixture(scope="session")
def installed(dotnet, pytestconfig):
    """The prepared folders, which are kept for as long as their inputs stay the same."""
    parts = ["builder", "runtime"]
    digest = hashlib.sha256(subprocess.check_output([dotnet, "--list-sdks"]))
    for file in sorted(file for part in parts for file in (ENVIRONMENT / part).rglob("*")):
        digest.update(file.name.encode() + (file.read_bytes() if file.is_file() else b""))
    root = pytestconfig.cache.mkdir("dotnet") / digest.hexdigest()[:16]
    if root.exists():
        return root
    with tempfile.TemporaryDirectory(dir=root.parent) as home:
        staged = Path(home) / "not yet installed"
        for part in parts:
            shutil.copytree(ENVIRONMENT / part, staged / part)
        for part in parts:
            variables = {"PATH": f"{dotnet.parent}:/usr/bin:/bin", "HOME": home}
            ran = subprocess.run("./prepare", cwd=staged / part, env=variables, capture_output=True)
            assert (ran.returncode, ran.stdout + ran.stderr) == (0, b"")
        try:
            staged.rename(root)
        except OSError:
            assert root.exists(), "only another worker's success may prevent the renaming"
    return root


@dataclass
class Build:
    status: int
    log: str
    folder: Path

    @property
    def package(self):
        assert self.status == 0, self.log
        return self.folder


@pytest.fixture(scope="session")
def build(dotnet, installed, tmp_path_factory):
    """Builds a folder, a dict of contents by path, or the text of a file without a name."""

    def run(code):
        work = tmp_path_factory.mktemp("a build é")
        source, home = work / "source", work / "home"
        write_source(source, code)
        # With no feed, a build that needs a download fails, also where there is a network.
        (home / ".nuget/NuGet").mkdir(parents=True)
        (home / ".nuget/NuGet/NuGet.Config").write_text(NO_FEEDS)
        (work / "build").symlink_to(installed / "builder/build")
        ran = subprocess.run(
            [work / "build"],
            cwd=source if source.is_dir() else work,
            env={
                "PATH": f"{dotnet.parent}:/usr/bin:/bin",
                "HOME": str(home),
                "TMPDIR": str(home),
                "SRC_PKG": str(source),
                "DEPLOY_PKG": str(work / "deploy"),
                "FISSILE_BUILD_CACHE": str(work / "cache"),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        return Build(ran.returncode, ran.stdout, work / "deploy")

    return run


class DotnetInstance(Instance):
    def _start(self, script, listener, log, variables):
        self.process = subprocess.Popen(
            script,
            env={
                "FISSILE_LISTEN_FD": str(listener.fileno()),
                "TMPDIR": str(self.folder),
                **variables,
            },
            pass_fds=[listener.fileno()],
            cwd=self.folder,
            stdout=log,
            stderr=log,
        )


@pytest.fixture(scope="session")
def new_instance(dotnet, installed):
    def start(program=dotnet, warm=False, **variables):
        awaited = {} if warm else {"FISSILE_AWAITED": "1"}
        command = [program, installed / "runtime/out/Fissile.Runtime.dll"]
        return DotnetInstance(command, **awaited, **variables)

    return start


@pytest.fixture
def start(new_instance):
    with ExitStack() as instances:
        yield lambda **settings: instances.enter_context(new_instance(**settings))


@pytest.fixture(scope="session")
def functions(build):
    return build(ENVIRONMENT / "tests/functions").package


@pytest.fixture(scope="session")
def examples():
    return REPOSITORY / "examples/csharp"
