"""Exports of what a spec folder made."""

import pytest

from tests.e2e.archiving import COPY
from tests.e2e.backups import Backup
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import UNCHANGED, archive, environment, function, package

pytestmark = pytest.mark.one_machine("it needs namespaces that a cluster does not watch")


def test_the_folder_does_not_prune_a_copy_in_another_namespace(project):
    project.add_function("a")
    for path in (project.specs / "a.yaml", project.specs / "env.yaml"):
        placed = f"metadata:\n  namespace: {project.namespace}\n"
        path.write_text(path.read_text().replace("metadata:\n", placed))
    project.apply()
    project.cli("export", "-o", "a.tar", "-n", project.namespace)
    # Of two routes that are made within a second, the one that sorts first is served.
    project.cli("import", "a.tar", "--into", "twin")
    assert project.apply("--delete") == [UNCHANGED]
    assert list(project.names("Function", "twin")) == ["a"]


def test_after_a_failed_build_an_export_has_the_last_good_one_and_says_so(project):
    project.write("app/main", "#!/bin/sh\necho v1\n")
    project.write("app/build.sh", COPY)
    source = [archive("a", "app/*"), package("a", "source")]
    project.declare("a", environment("binary"), *source, function("a"))
    project.apply("--wait")
    project.write("app/build.sh", "exit 1")
    assert project.run("spec", "apply", "--wait").returncode == 1
    assert "is not built" in project.cli("export", "-o", "a.tar", "-n", project.namespace)
    (exported,) = Backup(project.root / "a.tar").objects("Package")
    assert exported["spec"]["deployment"]
