"""How the CLI is given code and environments, and how it gives them back."""

import json
import os
import random
import subprocess

import pytest

from tests.e2e.building import (
    download,
    files_of,
    folder_of,
    publish,
    source_flags,
    text_of,
)
from tests.e2e.commandline import on_a_terminal
from tests.e2e.install import EXAMPLES, INLINE_LIMIT, assert_refused, digest
from tests.harness.clients import binary

pytestmark = pytest.mark.one_machine("the CLI does this, whatever it talks to")

FILES = {"main.py": b"def main(): return 'hi'", "größe.py": b"", "data/a b.txt": b"a"}
SOURCE_FLAGS = ["--src", "--source", "--sourcearchive", "--source-files", "--source-package"]
DEPLOY_FLAGS = ["--deploy", "--deployarchive", "--deployment-package"]
SHORT_FORM = """
type: Environment
metadata:
  name: {name}
spec:
  runtimeImage: binary
  builderImage: binary-builder
  buildCommand: [sh, -c, 'sed "s/^say/echo/" "$SRC_PKG"/*.say >"$DEPLOY_PKG"']
  {key}: [.{name}, say]
"""


def create(name, *flags):
    return ["pkg", "create", "--name", name, "--env", "python", *flags]


def spec_of(server, package):
    return server.read(f"packages/{package}")["spec"]


@pytest.mark.parametrize("flag", [*SOURCE_FLAGS, *DEPLOY_FLAGS])
def test_every_spelling_of_a_flag_works_and_the_zip_comes_back_as_it_was(server, name, flag):
    code = server.zip(FILES)
    server.cli(*create(name, flag, code, "--no-wait"))
    verb = "getsrc" if flag in SOURCE_FLAGS else "getdeploy"
    assert download(server, verb, name) == code.read_bytes()


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["--deploy", "."], list(FILES)),
        (["--deploy", "../app/"], [f"app/{name}" for name in FILES]),
        (["--deploy", "*"], list(FILES)),
        (["--deploy", "*.py"], ["main.py", "größe.py"]),
        (["--deploy", "main.py", "größe.py", "data"], list(FILES)),
        (["--deploy", "main.py", "--deploy", "data"], ["main.py", "data/a b.txt"]),
        (["--deploy", "main.py", "*.py"], ["main.py", "größe.py"]),
        (["--deploy", "main.py"], ["main.py"]),
        (["--code", "main.py", "data"], ["main.py", "data/a b.txt"]),
    ],
    ids=lambda words: " ".join(words),
)
def test_folders_globs_and_lists_become_one_zip(server, name, monkeypatch, words, names):
    monkeypatch.chdir(folder_of(server, FILES))
    server.cli("pkg", "create", *words, "--name", name, "--env", "python")
    assert set(files_of(download(server, "getdeploy", name))) == set(names)


def test_two_files_of_one_name_are_refused(server, name):
    root = folder_of(server, {"a/main.py": "1", "b/main.py": "2"})
    assert_refused(server.run(*create(name, "--deploy", root / "*/main.py")), "main.py")


def test_a_zip_depends_on_names_contents_and_executable_bits_alone(server, name):
    def zipped(suffix, *paths):
        server.cli(*create(f"{name}-{suffix}", "--deploy", *paths))
        return download(server, "getdeploy", f"{name}-{suffix}")

    one, other = folder_of(server, FILES), folder_of(server, dict(reversed(FILES.items())))
    os.utime(other / "main.py", (0, 0))
    (other / "main.py").chmod(0o600)
    first = zipped("one", one / "*")
    assert zipped("other", *sorted(other.iterdir(), reverse=True)) == first
    (other / "main.py").chmod(0o700)
    assert zipped("executable", other / "*") != first


@pytest.mark.parametrize(
    ("extra", "is_built"), [({}, False), ({"requirements.txt": "# none yet\n"}, True)]
)
def test_a_folder_of_code_is_built_only_if_it_lists_dependencies(server, name, extra, is_built):
    publish(server, name, "--env", "python", "--code", folder_of(server, FILES | extra))
    assert text_of(server, f"/{name}") == "hi"
    status = server.read(f"packages/{server.package_of(name)}")["status"]
    assert status["buildstatus"] == ("succeeded" if is_built else "none")


@pytest.mark.parametrize("flag", ["--code", "--src", "--deploy"])
def test_a_url_is_kept_with_the_checksum_of_what_it_gave(server, name, note, flag):
    code = server.zip(FILES)
    note.write(code.read_bytes())
    publish(server, name, "--env", "python", flag, note.url)
    assert text_of(server, f"/{name}") == "hi"
    archive = spec_of(server, server.package_of(name))[
        "source" if flag == "--src" else "deployment"
    ]
    assert (archive["url"], archive["checksum"]["sum"]) == (note.url, digest(code))


def test_a_url_that_is_missing_or_gives_something_else_is_refused(server, name, note):
    words = ["fn", "create", "--name", name, "--env", "python", "--src", note.url]
    assert_refused(server.run(*words), "404")
    note.write(server.zip(FILES).read_bytes())
    assert_refused(server.run(*words, "--srcchecksum", "0" * 64), "0" * 64)
    assert_refused(server.run(*words, EXAMPLES / "python/hello.py"), "URL")


def test_a_url_without_a_checksum_is_fetched_again_by_rebuild(server, name, note):
    note.write(server.zip({"main.py": "one = 1"}).read_bytes())
    server.cli(*create(name, "--src", note.url, "--insecure"))
    note.write(server.zip({"main.py": "two = 2"}).read_bytes())
    server.cli("pkg", "rebuild", "--name", name)
    assert files_of(download(server, "getdeploy", name))["main.py"] == b"two = 2"


def test_an_upload_shows_its_progress_on_a_terminal_and_only_there(server, name):
    code = server.zip({"ballast": random.randbytes(16 * INLINE_LIMIT)})
    shown = on_a_terminal(server, *create(name, "--deploy", code))
    assert "Uploading" in shown
    assert "4.00 MiB" in shown
    done = server.run(*create(f"{name}-piped", "--deploy", code))
    assert (done.returncode, done.stderr) == (0, "")


def test_info_getsrc_and_getdeploy_show_a_built_package(server, name):
    flags = source_flags(server, "say('linking')")
    server.cli(*create(name, *flags))
    info = [line.split() for line in server.cli("pkg", "info", "--name", name).splitlines()]
    for line in (
        ["Name:", name],
        ["Environment:", "python"],
        ["Status:", "succeeded"],
        ["linking"],
    ):
        assert line in info
    whole = json.loads(server.cli("pkg", "info", "--name", name, "-o", "json"))
    assert whole["status"]["buildlog"].endswith("linking\n")
    command = [binary(), "pkg", "getsrc", "--name", name]
    printed = subprocess.check_output(command, env=os.environ | server.client_env)
    assert printed == flags[1].read_bytes()
    assert list(files_of(download(server, "getdeploy", name))) == ["main.py"]


def test_what_a_package_lacks_is_named(server, name):
    server.cli(*create(name, "--code", EXAMPLES / "python/hello.py"))
    assert_refused(server.run("pkg", "getsrc", "--name", name), "no source")
    for verb in ("info", "getsrc", "getdeploy", "rebuild"):
        assert_refused(server.run("pkg", verb, "--name", "absent"), "'absent'", "not found")


@pytest.mark.parametrize("key", ["fileExtensions", "fileExtentions"])
def test_the_short_form_gives_an_environment_that_is_chosen_and_builds(server, name, key):
    text = SHORT_FORM.format(name=name, key=key)
    server.cli("env", "create", "-f", server.write("env.yaml", text))
    publish(server, name, "--code", server.write("hello.say", "say Hello"))
    assert text_of(server, f"/{name}") == "Hello\n"
    assert server.read(f"functions/{name}")["spec"]["environment"]["name"] == name


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_printed_environment_can_be_created_again_and_flags_override_it(server, name, form):
    flags = ["--poolsize", "0", "--builder-env", "A=b", "--buildcmd", "make all"]
    server.add_environment(name, *flags, "--extensions", name)
    printed = server.write(f"env.{form}", server.cli("env", "get", "--name", name, "-o", form))
    before = server.read(f"environments/{name}")
    server.cli("env", "delete", "--name", name)
    server.cli("env", "create", "-f", printed)
    after = server.read(f"environments/{name}")
    assert after["spec"] == before["spec"]
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    server.cli("env", "create", "-f", printed, "--name", f"{name}-b", "--buildcmd", "make")
    assert server.read(f"environments/{name}-b")["spec"]["builder"]["command"] == "make"


@pytest.mark.parametrize(
    ("old", "new", "fragment"),
    [
        ("type: Environment", "type: Function", "Function"),
        ("runtimeImage", "image", "is required"),
        ("runtimeImage: binary", "runtimeImage: [binary]", "runtimeImage"),
        ("runtimeImage: binary", "runtimeImage: [binary", "env.yaml:7: "),
        ("spec:", "---\nspec:", "2 documents"),
    ],
)
def test_a_mistake_in_an_environments_file_is_named(server, name, old, new, fragment):
    text = SHORT_FORM.format(name=name, key="fileExtensions").replace(old, new)
    assert_refused(server.run("env", "create", "-f", server.write("env.yaml", text)), fragment)
    assert name not in server.cli("env", "list")


def test_an_unknown_member_of_an_environments_file_is_warned_of(server, name):
    code = server.write("env.yaml", SHORT_FORM.format(name=name, key="fileExtension"))
    assert "Warning: spec.fileExtension" in server.cli("env", "create", "-f", code)


def test_env_may_be_left_out_when_only_one_fits(server, name):
    def chosen(suffix, code):
        server.cli("pkg", "create", "--name", f"{name}-{suffix}", "--deploy", code)
        return spec_of(server, f"{name}-{suffix}")["environment"]["name"]

    hello = EXAMPLES / "python/hello.py"
    server.add_environment(f"{name}-sh", "--poolsize", "0", image="binary")
    assert chosen("file", hello) == "python"
    assert chosen("zip", server.zip({"build.sh": "", "src/main.py": ""})) == "python"
    assert_refused(server.run("pkg", "create", "--code", server.write("a.rb", "1")), "--env")
    server.add_environment(name, "--poolsize", "0")
    assert_refused(server.run("pkg", "create", "--code", hello), "--env", name, "python")
    server.cli("env", "update", "--name", name, "--extensions", ".PY,pyw")
    assert chosen("declared", hello) == name


def test_a_builders_variable_reaches_builds_and_not_functions(server, name):
    server.add_environment(name, "--poolsize", "0", "--builder-env", "WORD=a=b c", image="binary")
    files = {"build.sh": 'echo "$WORD" >word', "main.sh": 'echo "$(cat word), ${WORD:-unset}"'}
    publish(server, name, "--env", name, "--src", server.zip(files))
    assert text_of(server, f"/{name}") == "a=b c, unset\n"


def test_an_environment_of_version_1_refuses_a_source(server, name):
    server.add_environment(name, "--poolsize", "0", "--version", "1")
    done = server.run("pkg", "create", "--env", name, "--src", server.zip(FILES))
    assert_refused(done, "version 1", "no builder")
