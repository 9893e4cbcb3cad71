"""What scripts that were written for Fission's CLI count on."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.e2e.commandline import linked_as_fission
from tests.e2e.install import EXAMPLES, row, table

pytestmark = pytest.mark.one_machine("the commands do the same wherever the install runs")

HELLO = EXAMPLES / "python/hello.py"
SCRIPT = Path(__file__).with_name("deploy_script.sh")


def test_a_script_runs_with_the_program_linked_as_fission(server, tmp_path):
    env = server.client_env | {"PATH": f"{linked_as_fission(tmp_path).parent}:{os.defpath}"}
    done = subprocess.run(
        ["bash", SCRIPT], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("finished\n")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--keeparchive"], True),
        (["--keeparchive=true"], True),
        (["--keeparchive=false"], False),
        (["--keeparchive", "--keeparchive=false"], False),
    ],
    ids=str,
)
def test_a_switch_takes_true_or_false(server, name, flags, expected):
    server.add_environment(name, "--poolsize", "0", *flags)
    assert server.read(f"environments/{name}")["spec"].get("keeparchive", False) is expected


@pytest.mark.parametrize(("value", "status"), [("true", 0), ("false", 1)])
def test_so_does_one_that_sets_no_field(server, value, status):
    done = server.run("fn", "delete", "--name", "absent", f"--ignorenotfound={value}")
    assert done.returncode == status
    assert status == 0 or "not found" in done.stderr


def test_the_last_of_a_repeated_flag_counts_but_a_list_has_them_all_unsplit(server, name):
    flags = ["--poolsize", "9", "--runtime-env", "A=1,B=2", "--poolsize=0", "--runtime-env=C=3"]
    server.add_environment(name, *flags)
    spec = server.read(f"environments/{name}")["spec"]
    assert spec.get("poolsize", 0) == 0
    variables = {one["name"]: one["value"] for one in spec["runtime"]["container"]["env"]}
    assert variables == {"A": "1,B=2", "C": "3"}


@pytest.mark.parametrize(
    ("before", "after", "variable", "expected"),
    [
        (["-n", "a"], [], "b", "a"),
        ([], ["--namespace=a"], "b", "a"),
        ([], [], "b", "b"),
        ([], [], "", "default"),
        ([], ["-n", ""], "", "default"),
    ],
    ids=["flag first", "flag last", "variable", "empty variable", "empty flag"],
)
def test_the_namespace_is_the_flags_or_else_the_variables(
    server, name, before, after, variable, expected
):
    for namespace in ("a", "b", "default"):
        server.cli("configmap", "create", "--name", name, "-n", namespace)
    done = server.run(*before, "configmap", "list", *after, FISSION_DEFAULT_NAMESPACE=variable)
    assert {cells["NAMESPACE"] for cells in table(done.stdout)} == {expected}


def test_a_flag_that_changes_nothing_only_warns_and_an_empty_one_is_not_given(server, name):
    idle = ["--insecure", "--method=POST", "--streamingidletimeout=5"]
    flags = ["--env", "python", "--code", HELLO, "--labels", "", "--annotation", "", "--no-wait"]
    output = server.cli("fn", "create", "--name", name, *flags, *idle)
    assert output.count("Warning: ") == len(idle)
    assert output.endswith(f"function '{name}' created\n")
    output = server.cli("route", "create", "--name", "", "--function", name, "--url", name)
    assert output == f"trigger '{name}' created\n"


def test_env_pods_has_its_columns_and_selects_by_executor_type(server, name):
    def pods(*flags):
        return table(server.cli("env", "pods", "--name", name, *flags))

    server.add_environment(name, "--poolsize", "1")
    server.deploy(name, "--minscale", "1", kind="newdeploy", env=name)
    server.await_pool(name, 1)
    columns = "NAME NAMESPACE READY STATUS IP EXECUTORTYPE MANAGED"
    assert {" ".join(cells) for cells in pods()} == {columns}
    assert {cells["EXECUTORTYPE"] for cells in pods()} == {"poolmgr", "newdeploy"}
    for kind in ("poolmgr", "newdeploy"):
        assert {cells["EXECUTORTYPE"] for cells in pods("--executortype", kind)} == {kind}


def test_getmeta_and_info_have_their_lines_in_order(server, name):
    def headings(text):
        return [line.split(":")[0].split()[0] for line in text.splitlines() if line[0] != " "]

    server.deploy(name, code=HELLO)
    meta = server.cli("fn", "getmeta", "--name", name)
    assert headings(meta)[:4] == ["Name", "Environment", "Labels", "Annotations"]
    conditions = table(meta[meta.index("TYPE") :])
    assert list(conditions[0]) == ["TYPE", "STATUS", "REASON", "MESSAGE", "LASTTRANSITION"]
    info = server.cli("pkg", "info", "--name", server.package_of(name))
    assert headings(info)[:5] == ["Name", "Environment", "Status", "Deployment", "TYPE"]
    assert info.endswith("Build Logs:\n")


def test_a_missing_maximum_copies_the_minimum(server, name):
    server.add_environment(name, "--poolsize", "0", "--mincpu", "40", "--minmemory", "64")
    cells = row(server.cli("env", "list"), name)
    sizes = [cells[column] for column in ("MINCPU", "MAXCPU", "MINMEMORY", "MAXMEMORY")]
    assert sizes == ["40m", "40m", "64Mi", "64Mi"]


def test_a_container_function_has_the_success_lines_of_any_function(server, name):
    flags = ["--name", name, *server.container_flags(server.probe()), "--no-wait"]
    assert server.cli("fn", "runc", *flags).endswith(f"function '{name}' created\n")
    assert server.cli("fn", "updatec", *flags).endswith(f"Function '{name}' updated\n")


def test_the_flags_that_find_fissions_logs_change_nothing(server, name):
    server.deploy(name)
    server.cli("fn", "test", "--name", name, "-q", "say=word", "--dbtype", "kubernetes")
    server.update(name, code=server.probe("v2"))
    flags = ["--all-pods", "--pod-namespace", "default", "--dbtype", "kubernetes"]
    assert server.cli("fn", "log", "--name", name, *flags) == "word\n"
