"""Which files a spec's archives take, and when its packages are built."""

import os
import random
import re
import shutil
import subprocess

import pytest

from tests.e2e.archiving import COPY, saying
from tests.e2e.building import (
    COMMAND,
    FAIL,
    PRELUDE,
    files_of,
    in_background,
    sign,
    text_of,
    wait_at,
)
from tests.e2e.install import INLINE_LIMIT, assert_refused
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import (
    UNCHANGED,
    Project,
    archive,
    environment,
    function,
    package,
    route,
    same_on_a_cluster,
)
from tests.harness.clients import wait_until

pytestmark = same_on_a_cluster

TREE = ["app/main.py", "app/notes.md", "app/lib/a.py", "app/lib/notes.md", "été 2/b c.py"]
WHOLE = ["main.py", "notes.md", "lib/a.py", "lib/notes.md"]


def content_of(project, verb="getdeploy"):
    output = project.root.with_name("download")
    project.cli("pkg", verb, "--name", "a", "--output", output)
    return output.read_bytes()


def add_source(project, image="python", **spec):
    """The function `a`, which is built from the folder `app`."""
    source = [archive("a", "app/*"), package("a", "source", **spec)]
    project.declare("a", environment(image), *source, function("a"), route("a"))


def write_build(project, *steps):
    copy = "import shutil; shutil.copytree(os.environ['SRC_PKG'], deploy)"
    project.write("app/build.py", "\n".join([PRELUDE, *steps, copy]))


def await_text(server, text):
    wait_until(lambda: server.get("/a")[2] == text.encode(), f"the answer {text}")


@pytest.mark.parametrize(
    ("include", "members", "expected"),
    [
        (["app/*"], {}, WHOLE),
        (["./app/*"], {}, WHOLE),
        (["app"], {}, [f"app/{name}" for name in WHOLE]),
        (["app/*.py", "été 2/*"], {}, ["main.py", "b c.py"]),
        (["app/*", "app/main.py"], {}, WHOLE),
        (["*"], {"rootdir": "app"}, WHOLE),
        (["app/*"], {"exclude": ["*.md"]}, ["main.py", "lib/a.py"]),
        (["app/*"], {"exclude": ["lib"]}, ["main.py", "notes.md"]),
        (["app/*"], {"exclude": ["app/lib/*.md"]}, ["main.py", "notes.md", "lib/a.py"]),
        (["../app/*"], {"rootdir": "été 2", "exclude": [".*"]}, WHOLE),
    ],
    ids=["glob", "dot", "folder", "two", "overlap", "root", "name", "folder-name", "path", "up"],
)
def test_an_archive_holds_what_its_globs_choose(project, include, members, expected):
    for path in TREE:
        project.write(path, saying(path))
    project.declare("a", environment(), archive("a", *include, **members), package("a"))
    project.apply()
    files = files_of(content_of(project))
    assert {name for name in files if not name.endswith("/")} == set(expected)


def test_the_whole_root_is_the_same_archive_from_any_working_folder(project, server):
    for path in TREE:
        project.write(path, saying(path))
    project.declare("a", environment(), archive("a", "."), package("a"))
    project.apply()
    elsewhere = server.cli("spec", "apply", "--specdir", project.specs, "-n", project.namespace)
    assert UNCHANGED in elsewhere


def test_two_files_that_would_have_one_name_are_both_named(project):
    paths = ["app/notes.md", "app/lib/notes.md"]
    for path in paths:
        project.write(path, path)
    project.declare("a", environment(), archive("a", *paths), package("a"))
    assert_refused(project.run("spec", "apply"), "a.yaml:", *paths)


def test_one_file_is_deployed_as_it_is_and_zipped_as_a_source(project):
    code = project.write("app/main.py", saying("v1")).read_bytes()
    project.declare("a", environment(), archive("a", "app/*"), package("a"))
    project.apply()
    assert content_of(project) == code
    add_source(project)
    project.apply("--wait")
    assert files_of(content_of(project, "getsrc")) == {"main.py": code}


def test_a_fresh_checkout_elsewhere_changes_nothing_and_uploads_nothing(project, server):
    project.write("app/main.py", saying("large"))
    project.write("app/ballast", random.randbytes(2 * INLINE_LIMIT))
    deployed = [archive("a", "app/*"), package("a"), function("a"), route("a")]
    project.declare("a", environment(), *deployed)
    before = server.archives()
    project.apply("--dry-run")
    assert server.archives() == before
    project.apply()
    assert text_of(server, "/a") == "large"
    (uploaded,) = server.archives() - before

    copy = shutil.copytree(project.root, project.root.with_name("copy"))
    for file in copy.glob("app/*"):
        os.utime(file, (1e9, 1e9))
    assert project.apply("--specdir", copy / "specs") == [UNCHANGED]
    assert server.archives() - before == {uploaded}


def test_a_package_is_built_when_its_source_or_command_changes_and_only_then(project, server, note):
    def builds():
        return len(note.read().split())

    add_source(project, buildcmd=COMMAND)
    write_build(project, sign(note), "say('compiling the shop')")
    code = project.write("app/main.py", saying("v1"))
    done = project.run("spec", "apply", "--wait")
    assert (done.returncode, "compiling the shop" in done.stderr) == (0, True), done.stderr
    assert text_of(server, "/a") == "v1"
    assert (project.apply("--wait"), builds()) == ([UNCHANGED], 1)

    labelled = project.specs / "a.yaml"
    label = "kind: Package\nmetadata:\n  labels: {team: shop}\n"
    labelled.write_text(labelled.read_text().replace("kind: Package\nmetadata:\n", label))
    assert (project.apply("--wait")[0], builds()) == ("1 package updated: a", 1)

    # Neither the size nor the time gives this change away.
    before = code.stat()
    code.write_text(saying("v2"))
    os.utime(code, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (project.apply("--wait")[0], builds()) == ("1 package updated: a", 2)
    await_text(server, "v2")

    add_source(project, buildcmd=f"{COMMAND} --fast")
    assert (project.apply("--wait")[0], builds()) == ("1 package updated: a", 3)


def test_the_old_build_serves_while_the_new_one_runs_and_is_not_started_twice(
    project, server, gate
):
    add_source(project, buildcmd=COMMAND)
    write_build(project)
    project.write("app/main.py", saying("v1"))
    project.apply("--wait")
    write_build(project, wait_at(gate))
    project.write("app/main.py", saying("v2"))
    project.apply()
    gate.await_inside(1)
    assert text_of(server, "/a") == "v1"
    assert project.apply() == [UNCHANGED]
    gate.open()
    project.apply("--wait")
    await_text(server, "v2")
    assert gate.inside() == {"build": 1}


def test_a_failed_build_fails_the_wait_and_is_tried_again(project, note):
    add_source(project, buildcmd=COMMAND)
    write_build(project, sign(note), FAIL)
    for attempts in (1, 2):
        done = project.run("spec", "apply", "--wait")
        assert done.returncode == 1
        assert "expected a semicolon" in done.stdout + done.stderr
        assert len(note.read().split()) == attempts


def test_watch_follows_code_and_specs_and_outlives_a_mistake(project, server):
    project.add_function("a")
    words = ["spec", "apply", "--watch", "--specdir", project.specs, "-n", project.namespace]
    with in_background(server, *words, "--delete") as (process, printed):
        await_text(server, "v1")
        project.write("a.py", saying("v2"))
        await_text(server, "v2")

        mistake = project.write("specs/new folder/z.yaml", "kind: [Function")
        wait_until(lambda: "z.yaml:" in printed(), "the error")
        mistake.unlink()
        # As an editor saves.
        project.write("a.py.tmp", saying("v3")).rename(project.root / "a.py")
        await_text(server, "v3")

        (project.specs / "a.yaml").unlink()
        wait_until(lambda: "1 function deleted: a" in printed(), "the pruning")
        assert process.poll() is None


def test_an_install_with_a_trusted_key_takes_the_folder_only_signed(start, tmp_path):
    key, public = tmp_path / "key.pem", tmp_path / "key.pub"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public], check=True)
    server = start("--trusted-key", str(public), python=False)
    project = Project(server, tmp_path / "shop", "default")
    project.add_function("a")
    project.write("app/main.py", saying("built"))
    project.declare("b", archive("b", "app/*"), package("b", "source"), function("b"), route("b"))
    assert_refused(project.run("spec", "apply"), "not signed")
    assert project.objects() == {}
    project.apply("--sign-key", key, "--wait")
    assert (text_of(server, "/a"), text_of(server, "/b")) == ("v1", "built")
    assert project.apply("--sign-key", key) == [UNCHANGED]


PYTHON = {
    "main.py": "from lib import WORD\ndef main():\n    return WORD\n",
    "lib.py": "WORD = 'thé'\n",
    "requirements.txt": "# None yet\n",
}
SCRIPT = f"#!/bin/sh\nset -e\n{COPY}\n"
SHELL = {"main": "#!/bin/sh\nprintf thé\n", "build.sh": f'{SCRIPT}rm "$DEPLOY_PKG/build.sh"\n'}


def save_on_windows(project, files, encoding):
    for path, text in files.items():
        project.write(f"app/{path}", text.replace("\n", "\r\n").encode(encoding))


@pytest.mark.parametrize(
    ("image", "encoding"), [("python", "utf-8-sig"), ("python", "utf-16"), ("binary", "utf-8-sig")]
)
def test_source_saved_on_windows_builds_and_answers(project, server, image, encoding):
    save_on_windows(project, {"python": PYTHON, "binary": SHELL}[image], encoding)
    add_source(project, image)
    project.apply("--wait")
    assert text_of(server, "/a") == "thé"


@pytest.mark.parametrize(
    ("command", "encoding"),
    [
        ("./build.sh", "utf-8"),
        ("./build.sh", "utf-8-sig"),
        ("./build.sh", "utf-16"),
        ("sh build.sh", "utf-8"),
        ("build", "utf-16"),
    ],
)
def test_a_build_script_saved_on_windows_runs_or_is_named_with_the_cause(
    project, server, command, encoding
):
    save_on_windows(project, SHELL, encoding)
    add_source(project, "binary", buildcmd=command)
    done = project.run("spec", "apply", "--wait")
    if done.returncode == 0:
        assert text_of(server, "/a") == "thé"
    else:
        assert re.search(r"build\.sh.*(Windows|UTF-16)", done.stderr), done.stderr
