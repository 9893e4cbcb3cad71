"""`spec init`, `--spec` and `--dry`: files that are written without a server, and then applied."""

import re
import shlex
import shutil
import sys
import uuid

import pytest
import yaml

from tests.e2e.archiving import saying
from tests.e2e.building import text_of
from tests.e2e.install import PROBE, assert_refused
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import UID, UNCHANGED, YEARLY, same_on_a_cluster

pytestmark = same_on_a_cluster

SERVER = shlex.join(["--command", shlex.join([sys.executable, str(PROBE)])])
# The file's prefix, the kind, and the flags. Each makes an object named `x`.
CREATIONS = {
    "env create": ("env", "Environment", "--image python --poolsize 0 --runtime-env A=no"),
    "pkg create": ("package", "Package", "--env python --code a.py"),
    "fn create": ("function", "Function", "--pkg a --fntimeout 5 --labels v=1.10 --idletimeout 0"),
    "fn run-container": ("function", "Function", f"{SERVER} --minscale 0 --maxscale 2"),
    "route create": ("route", "HTTPTrigger", "--function a --url '/x/{id}' --method PUT"),
    "timer create": ("timetrigger", "TimeTrigger", f"--function a --cron '{YEARLY}'"),
    "mqt create": ("mqtrigger", "MessageQueueTrigger", "--function a --topic 007 --maxretries 2"),
    "watch create": ("kubewatch", "KubernetesWatchTrigger", "--function a --type job"),
    "secret create": ("secret", "Secret", "--from-literal password=é --from-file a.py"),
    "configmap create": ("configmap", "ConfigMap", "--from-literal a=null --from-file a.py"),
}


def write(project, command):
    """Runs it with no server to be found, and gives its output."""
    done = project.offline(*shlex.split(command))
    assert done.returncode == 0, done.stderr
    return done.stdout


def documents(text):
    """Without the random ending of an archive's name."""
    text = re.sub(r"\b(a-py)-\w+", r"\1", text)
    return [document for document in yaml.safe_load_all(text) if document]


def files(project):
    return {file.name: file.read_text() for file in project.specs.iterdir()}


def test_init_makes_a_folder_once(project):
    shutil.rmtree(project.specs)
    write(project, "spec init")
    made = files(project)
    assert set(made) == {"README", "fission-deployment-config.yaml"}
    (config,) = documents(made["fission-deployment-config.yaml"])
    assert (config["kind"], config["name"]) == ("DeploymentConfig", project.root.name)
    assert uuid.UUID(config["uid"])
    assert_refused(project.offline("spec", "init"), "fission-deployment-config.yaml")
    assert files(project) == made
    assert project.apply() == [UNCHANGED]


def test_the_folder_may_have_another_name_and_place(project, server):
    shutil.rmtree(project.specs)
    project.write("shop/a.py", saying("v1"))
    for command in (
        f"specs init --name shop --deployid {UID}",
        "env create --spec --name python --image python --poolsize 0",
        "fn create --spec --name a --env python --code shop/a.py --url /a",
    ):
        write(project, f"{command} --specdir 'shop/mise en place'")
    assert not project.specs.exists()
    project.apply("--specdir", "shop/mise en place")
    assert text_of(server, "/a") == "v1"
    assert project.stored()["Function", "a"]["metadata"]["annotations"]["fission-uid"] == UID


@pytest.mark.parametrize("verb", CREATIONS)
def test_a_written_spec_makes_what_the_command_would_have_made(project, verb):
    prefix, kind, flags = CREATIONS[verb]
    command = f"{verb} --name x {flags}"
    project.add_function("a")
    before = files(project)

    printed = write(project, f"{command} --dry")
    assert files(project) == before
    write(project, f"{command} --spec")
    written = files(project)
    assert set(written) - set(before) == {f"{prefix}-x.yaml"}
    assert documents(written[f"{prefix}-x.yaml"]) == documents(printed)
    assert "namespace" not in documents(printed)[-1]["metadata"]
    assert_refused(project.offline(*shlex.split(f"{command} --spec")), "'x'")
    assert files(project) == written

    project.apply()
    assert project.apply() == [UNCHANGED]
    applied = project.stored()[kind, "x"]
    (project.specs / f"{prefix}-x.yaml").unlink()
    project.apply("--delete")
    project.cli(*shlex.split(command))
    direct = project.stored()[kind, "x"]
    for mark in ("fission-name", "fission-uid", "fissile/spec-scope"):
        del applied["metadata"]["annotations"][mark]
    applied["metadata"]["annotations"].pop("fissile/applied-functions", None)
    assert applied == direct


@pytest.mark.parametrize(
    "code",
    ["--code 'mon app/main.py'", "--code 'mon app'", "--deploy 'mon app/*'", "--src 'mon app'"],
)
def test_a_functions_file_has_its_package_and_names_its_code(project, server, code):
    project.write("mon app/main.py", saying("v1"))
    write(project, "env create --spec --name python --image python --poolsize 0")
    write(project, f"fn create --spec --name a --env python {code} --url /a")
    text = files(project)["function-a.yaml"]
    kinds = [document["kind"] for document in documents(text)]
    assert kinds == ["ArchiveUploadSpec", "Package", "Function"]
    assert str(project.root) not in text
    project.write("mon app/main.py", saying("v2"))
    project.apply("--wait")
    assert text_of(server, "/a") == "v2"


def test_a_namespace_is_written_when_it_is_given(project):
    (document,) = documents(write(project, "env create --dry --name a --image python -n live"))
    assert document["metadata"]["namespace"] == "live"


def test_dry_needs_no_folder_and_prints_only_yaml(project):
    shutil.rmtree(project.specs)
    (document,) = documents(write(project, "route create --dry --name a --function b --url /a"))
    assert document["spec"]["functionref"]["name"] == "b"
    assert_refused(project.offline("secret", "create", "--spec", "--name", "a"), "spec init")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("env create --name Not_A_Name --image python", "Not_A_Name"),
        ("fn create --name x --env python --code absent.py", "absent.py"),
        ("fn create --name x --env python --code a.py --url /readyz", "/readyz"),
        ("fn create --name a --env python --code a.py", "a.yaml"),
        ("timer create --name x --function a --cron often", "cron"),
    ],
)
def test_a_refused_command_writes_no_file(project, command, cause):
    project.add_function("a")
    before = files(project)
    assert_refused(project.offline(*shlex.split(command), "--spec"), cause)
    assert files(project) == before


@pytest.mark.parametrize(
    ("creation", "verb"),
    [
        ("create --env python --code a.py", "update"),
        ("run-container --command x", "update-container"),
    ],
)
def test_an_update_rewrites_its_document_and_spares_comments(project, creation, verb):
    project.add_function("a")
    write(project, f"fn {creation} --spec --name x --idletimeout 7")
    file = project.specs / "function-x.yaml"
    *others, function = documents(file.read_text())
    write(project, f"fn {verb} --spec --name x --fntimeout 5")
    function["spec"]["functionTimeout"] = 5
    assert documents(file.read_text()) == [*others, function]

    commented = file.read_text().replace("functionTimeout: 5", "functionTimeout: 5 # The gateway's")
    file.write_text(commented)
    done = project.offline("fn", verb, "--spec", "--name", "x", "--fntimeout", "6")
    assert_refused(done, "function-x.yaml", "comment")
    assert file.read_text() == commented
    assert_refused(project.offline("fn", verb, "--spec", "--name", "y", "--fntimeout", "6"), "'y'")


def test_an_update_keeps_crlf_files_whole_and_refuses_bare_cr(project):
    def save_with(line_end):
        project.add_function("a")
        return project.write("specs/a.yaml", files(project)["a.yaml"].replace("\n", line_end))

    file = save_with("\r")
    saved = file.read_bytes()
    assert_refused(project.offline("fn", "update", "--spec", "--name", "a", "--ft", "5"), "a.yaml")
    assert file.read_bytes() == saved

    *before, _, route = documents(save_with("\r\n").read_text())
    write(project, "fn update --spec --name a --fntimeout 5")
    *others, function, last = documents(file.read_text())
    assert (others, function["spec"]["functionTimeout"], last) == (before, 5, route)
