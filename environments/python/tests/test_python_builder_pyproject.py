"""Dependencies from a pyproject.toml, in the standard's words, uv's and Poetry's."""

import re
import shutil
import subprocess
import sys

import pytest
from python_build import BUILD, Builder

MAIN = "import tea\ndef main(): return tea.EDITION"
PROJECT = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["tea>=1"]\n'
LOCK = '[[package]]\nname = "tea"\nversion = "1"\n'
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture
def builder(tmp_path):
    made = Builder(tmp_path)
    for version in "12":
        made.publish("tea", version, {"tea.py": f"EDITION = '{version}'"})
    return made


@pytest.fixture
def read(tmp_path):
    """Gives the lines for pip, without running it."""
    runtime = shutil.copytree(BUILD.parents[1] / "runtime", tmp_path / "runtime")

    def lines(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        code = (
            "import pathlib, pyproject\nproject = pyproject.read(pathlib.Path.cwd())\n"
            "print(*project.index_options, *project.dependencies, '--', *project.pins, sep='\\n')"
        )
        paths = {"PYTHONPATH": f"{BUILD.parent}:{runtime}"}
        text = subprocess.check_output(
            [sys.executable, "-Bc", code], cwd=tmp_path, env=paths, text=True
        )
        return [line for line in text.splitlines() if not line.startswith("Taking")]

    return lines


@pytest.mark.parametrize(
    ("files", "edition"),
    [
        ({"pyproject.toml": PROJECT.replace("\n", "\r\n").encode("utf-8-sig")}, "2"),
        ({"pyproject.toml": PROJECT, "uv.lock": LOCK, "requirements.txt": "# none"}, "1"),
        ({"pyproject.toml": PROJECT, "uv.lock": LOCK, "requirements.txt": "tea"}, "2"),
    ],
)
def test_which_file_decides(builder, files, edition):
    assert builder.build({"main.py": MAIN, **files}).call() == edition


def test_a_dependency_comes_only_from_the_index_that_it_names(builder, tmp_path):
    private = tmp_path / "private"
    (private / "tea").mkdir(parents=True)
    wheel = "tea-1-py3-none-any.whl"
    shutil.move(builder.index / wheel, private / "tea")
    (private / "tea/index.html").write_text(f'<a href="{wheel}">{wheel}</a>')
    index = f'[[tool.uv.index]]\nname = "ours"\nurl = "{private.as_uri()}"\nexplicit = true\n'
    settings = f'{PROJECT}{index}[tool.uv.sources]\ntea = {{index = "ours"}}'
    assert builder.build({"main.py": MAIN, "pyproject.toml": settings}).call() == "1"


def test_a_project_installs_its_own_commands(builder):
    code = "def run(): print('brewed')"
    builder.publish("shop", "1", {"shop.py": code}, scripts="brew = shop:run")
    backend = (
        "import os, shutil\ndef build_wheel(folder, *_, **__):\n"
        f"    wheel = {str(builder.index / 'shop-1-py3-none-any.whl')!r}\n"
        "    return os.path.basename(shutil.copy(wheel, folder))\n"
    )
    main = "import subprocess, tea\ndef main(): return subprocess.getoutput('brew')"
    source = {"main.py": main, "shop.py": code, "backend.py": backend}
    built = builder.build({**source, "pyproject.toml": PROJECT + BACKEND})
    assert (built.call(), "Warning" in built.log) == ("brewed", False)


def test_an_application_is_not_held_to_the_runtimes_framework(builder):
    builder.publish("werkzeug", "0.1", {"werkzeug/__init__.py": "EDITION = b'ancient'"})
    app = "import werkzeug\ndef app(environ, start): start('200 OK', []); yield werkzeug.EDITION"
    source = {"app.py": app, "main.py": "import app\nprint 1", "requirements.txt": "werkzeug==0.1"}
    assert builder.build(source).call() == "ancient"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[project\n", "pyproject.toml is not valid TOML"),
        ('[project]\ndependencies = "tea"', 'as in dependencies = ["flask>=3"]'),
        ('[project]\ndependencies = ["--pre tea"]', "malformed: --pre tea"),
        (PROJECT + '[tool.uv.sources]\ntea = {index = "a"}', 'the index "a", which'),
    ],
)
def test_a_bad_file_is_explained(builder, text, expected):
    built = builder.build({"main.py": MAIN, "pyproject.toml": text})
    assert (built.status, expected in built.log) == (1, True), built.log


def test_asking_for_a_newer_python_gets_a_warning(builder):
    files = {".python-version": "3.99\r\n", "pyproject.toml": 'project.requires-python = ">=3.98"'}
    built = builder.build({"main.py": "", "runtime.txt": "python-3.8.1", **files})
    assert built.status == 0
    assert re.findall(r"(\S+) asks for Python (\S+),", built.log) == [
        (".python-version", "3.99"),
        ("pyproject.toml", "3.98"),
    ]


def test_poetry_in_pips_words(read):
    settings = """
        [tool.poetry.dependencies]
        python = "^3.9"
        a = "^1.2.3"
        b = "^0.2"
        c = "~1.2.3"
        d = "*"
        e = "1.2.*"
        f = {version = ">= 1, < 3", extras = ["x", "y"], python = "~3.11"}
        g = {version = "1", optional = true}
        h = {git = "git@example.com:h.git", branch = "main"}
        [tool.poetry.group.dev.dependencies]
        pytest = "*"
        [[tool.poetry.source]]
        name = "mirror"
        url = "https://example.com/simple"
    """
    lock = """
        [[package]]
        name = "a"
        version = "1.4"
        [[package]]
        name = "h"
        version = "1"
        source = {type = "git", url = "git@example.com:h.git", resolved_reference = "c0ffee"}
    """
    commit = "h @ git+ssh://git@example.com/h.git@c0ffee"
    assert read({"pyproject.toml": settings, "poetry.lock": lock}) == [
        "--index-url https://example.com/simple",
        *("a>=1.2.3,<2", "b>=0.2,<0.3", "c>=1.2.3,<1.3", "d", "e==1.2.*"),
        'f[x,y]>=1,<3 ; (python_version >= "3.11" and python_version < "3.12")',
        *(commit, "--", "a==1.4", commit),
    ]


def test_uv_in_pips_words(read, tmp_path):
    settings = """
        project.dependencies = ["My_Lib[x]; os_name == 'posix'", "h", "tea (>=1)"]
        tool.uv.sources.my-lib.path = "lib"
        tool.uv.sources.h = {git = "https://example.com/h", tag = "v1"}
    """
    lock = """
        package = [
            {name = "shop", version = "1", source = {editable = "."}},
            {name = "h", source = {git = "https://example.com/h?subdirectory=s&tag=v1#c0ffee"}},
            {name = "tea", version = "1", resolution-markers = ["python_version < '3.11'"]},
            {name = "tea", version = "2", resolution-markers = ["python_version >= '3.11'"]},
        ]
    """
    commit = "h @ git+https://example.com/h@c0ffee#subdirectory=s"
    assert read({"pyproject.toml": settings, "uv.lock": lock}) == [
        f"My_Lib[x] @ {(tmp_path / 'lib').as_uri()} ; os_name == 'posix'",
        *(commit, "tea(>=1)", "--", commit),
        *("tea==1 ; (python_version < '3.11')", "tea==2 ; (python_version >= '3.11')"),
    ]
