"""What the builder installs is what the function imports."""

import shutil
from importlib import metadata

import pytest
from python_build import Builder
from python_instance import EXAMPLES, FASTAPI

MAIN = "import {0}\ndef main(*_): return getattr({0}, 'EDITION', 'runtime')\n"


@pytest.fixture
def builder(tmp_path):
    return Builder(tmp_path)


def publish_copy(builder, name, version, addition):
    """One of the runtime's libraries, under another version."""
    sources = [file for file in metadata.files(name) if file.suffix == ".py"]
    files = {str(file): file.read_text() for file in sources}
    files[f"{name}/__init__.py"] += addition
    builder.publish(name, version, files)


def test_a_requirement_serves_every_entry_point_of_an_enclosed_project(builder):
    builder.publish("tea", "1", {"tea/__init__.py": "from leaf import EDITION"}, ["leaf"])
    builder.publish("leaf", "1", {"leaf.py": "EDITION = 'green'"})
    built = builder.build(
        {
            "app/main.py": MAIN.format("tea"),
            "app/requirements.txt": "# Windows\r\ntea\r\n".encode("utf-16"),
            "app/random.py": "raise SystemExit('pip imported the project')",
            "__MACOSX/app/._main.py": b"\0",
        }
    )
    assert built.call() == built.call("app.main.main") == "green"
    assert built.call(FISSILE_SHARED="1") == "green"
    assert built.call(script=FASTAPI) == '"green"'
    assert "Warning" not in built.log


def test_builds_are_identical_and_hold_no_paths(builder, tmp_path):
    tool = {"tool.py": "EDITION = 'tool'\ndef run(x): return x in {'a', 'b', 'c'}"}
    source = {
        "main.py": MAIN.format("tool"),
        "requirements.txt": "./tool-1-py3-none-any.whl",
        "tool-1-py3-none-any.whl": builder.publish("tool", "1", tool, scripts="tool = tool:run"),
    }
    first, second = builder.build(source), builder.build(source)
    files = first.files()
    assert files == second.files()
    assert not [name for name in files if tmp_path.name.encode() in files[name]]
    assert files[".libraries/bin/tool"].startswith(b"#!/usr/bin/env python3\n")
    assert (first.output / ".libraries/bin/tool").stat().st_mode & 0o100
    assert b"\nbin/tool,sha256=" in b"\n" + files[".libraries/tool-1.dist-info/RECORD"]

    # A library comes from its bytecode, and the project's own file from its edited source.
    (first.output / ".libraries/tool.py").write_text("1 / 0")
    (first.output / "main.py").write_text("import tool\ndef main(): return tool.EDITION + '!'")
    assert first.call() == "tool!"


def test_an_editable_requirement_outlives_the_source(builder):
    builder.publish("mine", "1", {"mine.py": "EDITION = 'local'"})
    backend = (
        "import os, shutil\n"
        "def build_wheel(folder, *_, **__):\n"
        f"    wheel = {str(builder.index / 'mine-1-py3-none-any.whl')!r}\n"
        "    open('litter', 'w').close()\n"
        "    return os.path.basename(shutil.copy(wheel, folder))\n"
    )
    built = builder.build(
        {
            "main.py": MAIN.format("mine"),
            "requirements.txt": "-r more/local.txt",
            "more/local.txt": '-e "my lib"  # ours\r\n',
            "my lib/backend.py": backend,
            "my lib/pyproject.toml": (
                '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
            ),
        }
    )
    shutil.rmtree(built.output.with_name("source"))
    assert built.call() == "local"
    assert "my lib/litter" not in built.files()


@pytest.mark.parametrize("library", ["flask", "requests"])
def test_a_pin_replaces_the_runtimes_version(builder, library):
    publish_copy(builder, library, "0.1", "EDITION = 'pinned'")
    publish_copy(builder, library, metadata.version(library), "")
    built = builder.build({"main.py": MAIN.format(library), "requirements.txt": f"{library}==0.1"})
    assert built.call() == "pinned"
    assert "Warning" not in built.log


def test_without_a_pin_the_framework_stays_the_runtimes(builder):
    publish_copy(builder, "flask", "99", "EDITION = 'newest'")
    publish_copy(builder, "flask", metadata.version("flask"), "")
    built = builder.build({"main.py": MAIN.format("flask"), "requirements.txt": "flask"})
    assert built.call() == "runtime"


def test_a_pin_that_the_framework_cannot_run_on_fails_the_build(builder):
    builder.publish("werkzeug", "0.1", {"werkzeug/__init__.py": "EDITION = 'ancient'"})
    built = builder.build({"main.py": MAIN.format("werkzeug"), "requirements.txt": "werkzeug==0.1"})
    assert built.status != 0
    assert "Flask does not work with the package's copies of werkzeug" in built.log
    assert "used instead" not in built.log and "requirements.txt" in built.log.splitlines()[-1]


def test_a_pin_that_only_the_function_can_use_is_the_functions(builder):
    builder.publish("click", "0.1", {"click/__init__.py": "EDITION = 'ancient'"})
    built = builder.build({"main.py": MAIN.format("click"), "requirements.txt": "click==0.1"})
    assert "Warning: Flask does not work with the package's copies of click" in built.log
    assert built.call() == "ancient"


def test_pins_that_another_module_hides_get_warnings(builder):
    builder.publish("argparse", "1.4", {"argparse.py": ""})
    builder.publish("tea", "2", {"tea.py": ""})
    source = {"main.py": MAIN.format("tea"), "tea.py": "EDITION = 'own'"}
    built = builder.build({**source, "requirements.txt": "argparse\ntea"})
    assert "the standard library's module, not argparse 1.4" in built.log
    assert "the package's own tea.py, not tea 2" in built.log
    assert built.call() == "own"


def test_an_unknown_requirement_fails_in_pips_words(builder):
    built = builder.build({"main.py": "", "requirements.txt": "absent==1"})
    assert built.status != 0
    assert "No matching distribution found for absent==1" in built.log


def test_a_project_without_requirements_builds_silently(builder):
    built = builder.build(EXAMPLES / "python" / "greeter")
    assert "Hello, world!" in built.call()
    assert built.log == ""
    main = "def main(): return 'é'\r\n".encode("utf-16")
    built = builder.build({"main.py": main, "requirements.txt": "\ufeff# None yet\r\n"})
    assert (built.call(), built.log) == ("é", "")


def test_one_file_is_copied_and_loads_from_its_zip(builder, tmp_path):
    code = "\ufeffdef main(): return 'alone'\r\n".encode()
    built = builder.build(code)
    assert built.output.read_bytes() == code
    unpacked = tmp_path / "unpacked"
    unpacked.mkdir()
    shutil.copy(built.output, unpacked)
    built.output = unpacked
    assert built.call() == "alone"


def test_the_slug_example(builder):
    builder.publish("python_slugify", "8.0.4", {"slugify.py": "slugify = str.lower"})
    assert builder.build(EXAMPLES / "python" / "slug").call() == '{"slug":"hello, world!"}\n'
