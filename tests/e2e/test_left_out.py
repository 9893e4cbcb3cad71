"""What the CLI leaves out of a folder of code, and when it has the folder built."""

import json
import re

import pytest

from tests.e2e.archiving import saying
from tests.e2e.building import download, files_of, folder_of, publish, text_of
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import UNCHANGED, archive, environment, package
from tests.e2e.test_languages import wheel

pytestmark = pytest.mark.one_machine("the CLI does this, whatever it talks to")

KEPT = {"main.py": saying("hi"), "lib/a.py": ""}
CLUTTER = {
    ".git/config": "[core]",
    ".gitignore": ".env\n",
    ".env": "PASSWORD=hunter2",
    ".venv/pyvenv.cfg": "home = /usr/bin",
    "lib/__pycache__/a.pyc": "",
}
NEEDS_TEA = "import tea\ndef main(): return tea.KIND"
TEA = {
    "requirements.txt": "./wheels/tea-1.0-py3-none-any.whl\n",
    "wheels/tea-1.0-py3-none-any.whl": wheel("KIND = 'green'"),
}


def without_ignore_files(names):
    return {name for name in names if not name.endswith((".gitignore", ".fissileignore", "/"))}


@pytest.fixture
def pack(server, name, monkeypatch):
    """Makes a package from within a folder. Gives its files' names, and those said to be out."""

    def run(folder, flag, *words):
        monkeypatch.chdir(folder)
        done = server.run("pkg", "create", "--name", name, "--env", "python", flag, *words)
        assert done.returncode == 0, done.stderr
        files = files_of(download(server, "getsrc" if flag == "--src" else "getdeploy", name))
        said = "".join(re.findall(r"^Left out: (.*)", done.stderr, re.MULTILINE))
        return without_ignore_files(files), {one.rstrip("/") for one in said.split(", ") if one}

    return run


@pytest.mark.parametrize("flag", ["--code", "--src"])
def test_history_ignored_files_and_a_virtual_environment_stay_behind(server, pack, flag):
    folder = folder_of(server, KEPT | CLUTTER)
    (folder / ".venv/python").symlink_to("/usr/bin/env")
    (folder / ".venv/lib64").symlink_to("absent")
    taken, said = pack(folder, flag, ".")
    assert taken == set(KEPT)
    assert said >= {".git", ".env", ".venv"}


def test_deploy_takes_all_but_what_is_excluded(server, pack):
    taken, _ = pack(folder_of(server, KEPT | CLUTTER), "--deploy", ".", "--exclude", ".git")
    assert taken == without_ignore_files(KEPT | CLUTTER) - {".git/config"}


NOTES = ["a.log", "b.log", "lib/a.log", "lib/été 2.txt"]
# The ignore files, the words after --code, and the notes that are taken.
RULES = {
    "none": ({}, ["."], NOTES),
    "any depth": ({".gitignore": "*.log"}, ["."], ["lib/été 2.txt"]),
    "anchored": ({".gitignore": "/a.log\nlib/été 2.txt"}, ["."], ["b.log", "lib/a.log"]),
    "taken back": ({".gitignore": "*.log\n*.txt\n!b.log"}, ["."], ["b.log"]),
    "nested": ({"lib/.gitignore": "*.log\n*.txt"}, ["."], ["a.log", "b.log"]),
    "ours first": ({".gitignore": "*.log", ".fissileignore": "*.txt"}, ["."], NOTES[:3]),
    "windows": ({".fissileignore": "\ufeff*.log\r\n*.txt\r\n"}, ["."], []),
    "old mac": ({".fissileignore": "*.log\r*.txt\r"}, ["."], []),
    "powershell": ({".fissileignore": "*.log\r\n*.txt\r\n".encode("utf-16")}, ["."], []),
    "exclude": ({}, [".", "--exclude", "a.log", "--exclude", "lib/*.txt"], ["b.log"]),
    "a glob": ({".gitignore": "*.log"}, ["*"], ["lib/été 2.txt"]),
    "named": ({".gitignore": "*.log\n*.txt"}, ["main.py", "lib", "b.log"], ["b.log"]),
}


@pytest.mark.parametrize("case", RULES)
def test_ignore_files_and_exclude_choose_what_is_taken(server, pack, case):
    rules, words, notes = RULES[case]
    taken, said = pack(folder_of(server, KEPT | dict.fromkeys(NOTES, "") | rules), "--code", *words)
    assert taken == {*KEPT, *notes}
    assert bool(said) == (notes != NOTES)


def test_the_ignore_files_above_count_up_to_the_repositorys_root(server, pack):
    files = {f"shop/app/{path}": text for path, text in (KEPT | {".env": "", "a.log": ""}).items()}
    files |= {".gitignore": "*.py", "shop/.git/HEAD": "", "shop/.gitignore": ".env\n/app/a.log"}
    assert pack(folder_of(server, files) / "shop/app", "--code", ".")[0] == set(KEPT)


def test_stale_node_modules_do_not_stand_in_for_the_build(server, name):
    files = {
        "index.js": "module.exports = async () => ({ status: 200, body: require('tea') });",
        "package.json": json.dumps({"dependencies": {"tea": "file:libraries/tea"}}),
        "libraries/tea/package.json": json.dumps({"name": "tea", "version": "1.0.0"}),
        "libraries/tea/index.js": "module.exports = 'fresh';",
        "node_modules/tea/index.js": "module.exports = 'stale';",
    }
    server.add_environment(name, "--poolsize", "0", image="nodejs")
    publish(server, name, "--env", name, "--code", folder_of(server, files))
    assert text_of(server, f"/{name}") == "fresh"
    source = files_of(download(server, "getsrc", server.package_of(name)))
    assert "node_modules/tea/index.js" not in source


def test_a_folder_in_a_spec_is_filtered_and_is_built_once_it_lists_dependencies(project, server):
    def files(verb):
        name = project.objects()["Function", "a"]["spec"]["package"]["packageref"]["name"]
        project.cli("pkg", verb, "--name", name, "--output", project.root.with_name("a.zip"))
        return without_ignore_files(files_of(project.root.with_name("a.zip").read_bytes()))

    def write(contents):
        for path, content in contents.items():
            project.write(f"app/{path}", content)

    write(KEPT | CLUTTER)
    project.declare("env", environment())
    flags = ["--name", "a", "--env", "python", "--code", "app", "--url", "/a"]
    project.cli("fn", "create", "--spec", *flags)
    project.apply("--wait")
    assert {name.removeprefix("app/") for name in files("getdeploy")} == set(KEPT)

    write(TEA | {"main.py": NEEDS_TEA})
    project.apply("--wait")
    assert text_of(server, "/a") == "green"
    assert {name.removeprefix("app/") for name in files("getsrc")} == {*KEPT, *TEA}
    write({".env": "PASSWORD=changed"})
    assert project.apply("--wait") == [UNCHANGED]

    (project.root / "app/requirements.txt").unlink()
    write({"main.py": saying("plain")})
    project.apply("--wait")
    assert text_of(server, "/a") == "plain"


@pytest.mark.parametrize(
    ("part", "verb", "expected"),
    [("source", "getsrc", KEPT), ("deployment", "getdeploy", KEPT | CLUTTER)],
    ids=["source", "deployment"],
)
def test_a_specs_source_is_filtered_and_its_deployment_is_not(project, part, verb, expected):
    for path, content in (KEPT | CLUTTER).items():
        project.write(f"app/{path}", content)
    project.declare("a", environment(), archive("a", "app"), package("a", part))
    project.apply()
    project.cli("pkg", verb, "--name", "a", "--output", "a.zip")
    taken = without_ignore_files(files_of((project.root / "a.zip").read_bytes()))
    assert taken == {f"app/{name}" for name in without_ignore_files(expected)}


def test_a_specs_deployment_warns_of_dependencies_that_nothing_installs(project):
    for path, content in (KEPT | TEA).items():
        project.write(f"app/{path}", content)
    project.declare("a", environment(), archive("a", "app/*"), package("a"))
    output = project.cli("spec", "apply")
    assert re.search(r"^Warning: .*requirements\.txt", output, re.MULTILINE), output
