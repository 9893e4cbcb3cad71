"""What `spec apply`, `list` and `destroy` do with a valid folder, and with an invalid one."""

import base64
import re
import shutil
import subprocess

import pytest

from tests.e2e.archiving import saying
from tests.e2e.building import text_of
from tests.e2e.install import PROBE, assert_refused
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import (
    BY_HAND,
    OTHER_UID,
    UID,
    UNCHANGED,
    YEARLY,
    archive,
    changes,
    function,
    package,
    route,
    same_on_a_cluster,
    settings,
    trigger,
)
from tests.e2e.traffic import call
from tests.harness.clients import wait_until

MISTYPED_GUARD = {"name": "z", "annotations": {"fissile/jwt_secret": "key"}}


def await_text(server, name, text):
    wait_until(lambda: server.get(f"/{name}")[2] == text.encode(), f"{text} from /{name}")


def test_the_life_of_a_folder_that_the_cli_wrote(project, server, name):
    shutil.rmtree(project.specs)
    project.write("app/main.py", saying("v1"))
    project.cli("spec", "init")
    project.cli("env", "create", "--spec", "--name", "python", "--image", server.image("python"))
    project.cli("fn", "create", "--spec", "--name", name, "--env", "python", "--src", "app/*")
    project.cli("route", "create", "--spec", "--name", name, "--function", name, "--url", name)
    assert "Validation Successful" in project.cli("spec", "validate")
    assert project.objects() == {}

    assert f"1 function created: {name}" in project.apply("--wait")
    await_text(server, name, "v1")
    before = project.generations()
    assert project.apply("--wait") == [UNCHANGED]
    assert project.generations() == before

    project.write("app/main.py", saying("v2"))
    assert project.apply("--wait")[0].startswith("1 package updated: ")
    await_text(server, name, "v2")

    assert f"1 function deleted: {name}" in project.cli("spec", "destroy")
    server.soon(lambda: project.objects() == {}, "an empty namespace")
    assert "Nothing to delete." in project.cli("spec", "destroy")


def test_secrets_and_config_maps_reach_a_function_and_so_do_their_changes(project, server, name):
    def declare(password):
        user = base64.b64encode(b"ada").decode()
        secret = settings("Secret", "db", data={"user": user}, stringData={"password": password})
        project.declare("z", secret, settings("ConfigMap", "site", data={"city": "Zürich"}))

    def seen():
        facts = call(server, name, inspect=1)
        files = facts["secrets"] | facts["configs"]
        return {path.removeprefix(f"{project.namespace}/"): text for path, text in files.items()}

    project.add_function(name, secrets=[{"name": "db"}], configmaps=[{"name": "site"}])
    project.write(f"{name}.py", PROBE.read_bytes())
    declare("first")
    output = project.cli("spec", "apply")
    assert changes(output)[:2] == ["1 secret created: db", "1 configmap created: site"]
    assert "Warning" not in output
    server.await_route(f"/{name}")
    assert seen() == {"db/user": "ada", "db/password": "first", "site/city": "Zürich"}
    assert project.apply() == [UNCHANGED]

    declare("second")
    assert project.apply() == ["1 secret updated: db"]
    wait_until(lambda: seen()["db/password"] == "second", "the new password")


@same_on_a_cluster
class TestApplying:
    @pytest.fixture
    def every_kind(self, project):
        project.add_function("a")
        project.add_function("b")
        project.declare(
            "0-first-in-the-folder",
            trigger("MessageQueueTrigger", "a", messageQueueType="kafka", topic="orders"),
            trigger("TimeTrigger", "a", cron=YEARLY),
            trigger("KubernetesWatchTrigger", "a", type="pod"),
            settings("ConfigMap", "site", data={"a": "b"}),
            settings("Secret", "db", stringData={"password": "hunter2"}),
        )
        return [
            "1 secret created: db",
            "1 configmap created: site",
            "1 environment created: python",
            "2 packages created: a, b",
            "2 functions created: a, b",
            "2 HTTPTriggers created: a, b",
            "1 KubernetesWatchTrigger created: a",
            "1 TimeTrigger created: a",
            "1 MessageQueueTrigger created: a",
        ]

    def test_every_kind_is_applied_in_order_marked_and_then_left_alone(self, project, every_kind):
        assert project.apply() == every_kind
        for found in project.objects().values():
            annotations = found["metadata"]["annotations"]
            assert (annotations["fission-name"], annotations["fission-uid"]) == ("shop", UID)
        before = project.generations()
        assert project.apply("--delete") == [UNCHANGED]
        assert project.generations() == before

    def test_a_dry_run_says_the_same_and_does_nothing(self, project, every_kind):
        output = project.cli("spec", "apply", "--dry-run")
        assert changes(output) == [
            line.replace("created", "would be created") for line in every_kind
        ]
        assert output.endswith("(dry run - no changes made)\n")
        assert project.objects() == {}

        project.apply()
        before = project.generations()
        (project.specs / "b.yaml").unlink()
        project.add_function("a", functionTimeout=5)
        lines = project.apply("--dry-run", "--delete")
        assert {"1 function would be updated: a", "1 function would be deleted: b"} < set(lines)
        assert project.generations() == before

    def test_list_shows_what_the_folder_owns_and_no_secret_value(self, project, every_kind):
        project.apply()
        project.cli(*BY_HAND, "by-hand")
        listed = project.cli("spec", "list")
        assert {"a", "b", "db", "site", "python"} <= set(re.findall(r"^\S+", listed, re.M))
        assert "by-hand" not in listed
        assert "hunter2" not in listed
        assert "python" not in project.cli("spec", "list", "--deployid", OTHER_UID)

    def test_destroy_goes_from_the_triggers_back(self, project, every_kind):
        project.apply()
        project.cli("route", "delete", "--name", "b")
        lines = changes(project.cli("spec", "destroy"))
        assert "1 HTTPTrigger deleted: a" in lines
        kinds = [line.split()[1] for line in lines]
        assert kinds.index("HTTPTrigger") < kinds.index("functions") < kinds.index("environment")
        assert project.objects() == {}

    def test_an_object_becomes_what_its_file_says(self, project):
        project.add_function("a", idletimeout=7)
        project.apply()
        project.add_function("a")
        assert project.apply() == ["1 function updated: a"]
        applied = project.stored()
        assert "idletimeout" not in applied["Function", "a"]["spec"]

        project.cli("fn", "update", "--name", "a", "--fntimeout", "5")
        project.cli("route", "delete", "--name", "a")
        assert project.apply() == ["1 function updated: a", "1 HTTPTrigger created: a"]
        assert project.stored() == applied

    def test_a_secrets_type_is_part_of_it(self, project):
        project.declare("db", settings("Secret", "db", type="example.com/login"))
        project.apply()
        project.declare("db", settings("Secret", "db"))
        assert project.apply() == ["1 secret updated: db"]
        assert project.apply() == [UNCHANGED]

    def test_new_code_changes_only_its_own_package_and_function(self, project, server):
        project.add_function("a")
        project.add_function("b")
        project.apply()
        assert text_of(server, "/a") == "v1"
        before = project.generations()
        project.write("a.py", saying("v2"))
        assert project.apply()[0] == "1 package updated: a"
        await_text(server, "a", "v2")
        changed = {key for key, _ in project.generations().items() - before.items()}
        assert changed <= {("Package", "a"), ("Function", "a")}
        assert project.apply() == [UNCHANGED]

    def test_wait_fails_for_code_that_does_not_load_each_time_until_it_is_repaired(self, project):
        def refused():
            project.write("a.py", "import not_a_module\n")
            for _ in ("as it changes", "unchanged"):
                done = project.run("spec", "apply", "--wait")
                assert (done.returncode, "not_a_module" in done.stderr) == (1, True), done.stderr

        project.add_function("a")
        refused()
        project.write("a.py", saying("v1"))
        project.apply("--wait")
        refused()
        assert text_of(project.server, "/a") == "v1"

    def test_wait_fails_for_a_secret_that_stops_a_function_from_loading(self, project):
        project.add_function("a", envFrom=[{"secretRef": {"name": "db"}}])
        project.write("a.py", f"import os\nint(os.environ['LIMIT'])\n{saying('v1')}")
        for value, status in (("1", 0), ("many", 1), ("2", 0)):
            project.declare("db", settings("Secret", "db", stringData={"LIMIT": value}))
            done = project.run("spec", "apply", "--wait")
            assert (done.returncode, "ValueError" in done.stderr) == (status, bool(status)), (
                done.stderr
            )

    def test_a_secret_is_pruned_with_its_users_and_not_from_under_another(self, project):
        project.add_function("a", secrets=[{"name": "db"}])
        project.declare("db", settings("Secret", "db"))
        project.apply()
        project.cli(*BY_HAND, "by-hand", "--secret", "db", "--no-wait")
        for stem in ("a", "db"):
            (project.specs / f"{stem}.yaml").unlink()
        done = project.run("spec", "apply", "--delete")
        assert (done.returncode, "by-hand" in done.stderr) == (1, True), done.stderr
        assert project.names("Secret") == ["db"]
        project.cli("fn", "delete", "--name", "by-hand")
        assert "1 secret deleted: db" in project.apply("--delete")

    def test_the_commit_label_follows_git(self, project):
        def git(*words):
            identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
            command = ["git", "-C", project.root, *identity, *words]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

        project.add_function("a")
        for words in ("init", "add .", "commit --no-gpg-sign -m first"):
            git(*words.split())
        project.apply("--commitlabel")
        labels = project.stored()["Function", "a"]["metadata"]["labels"]
        assert labels == {"commit": git("rev-parse", "HEAD").strip()}
        assert project.apply("--commitlabel") == [UNCHANGED]


@same_on_a_cluster
class TestInvalidFolders:
    @pytest.mark.parametrize(
        ("documents", "fragments"),
        [
            ([function("a")], ["Function 'a'", "a.yaml"]),
            ([function("z")], ["Function 'z'", "package"]),
            ([route("z")], ["HTTPTrigger 'z'", "function"]),
            ([package("z")], ["Package 'z'", "archive"]),
            ([archive("z", "a.py")], ["ArchiveUploadSpec 'z'"]),
            ([archive("z", "absent/*"), package("z")], ["absent/*"]),
            ([trigger("TimeTrigger", "a", cron="often")], ["TimeTrigger 'a'", "cron"]),
            ([settings("ConfigMap", "Not A Name")], ["Not A Name", "name"]),
            ([route("a") | {"metadata": MISTYPED_GUARD}], ["fissile/jwt-secret"]),
            ([route("a") | {"metadata": {"name": "z"}}], ["same requests"]),
        ],
        ids=[
            "twice",
            "package",
            "function",
            "archive",
            "unused",
            "files",
            "cron",
            "name",
            "guard",
            "clash",
        ],
    )
    def test_one_fault_stops_all_of_it(self, project, server, documents, fragments):
        project.add_function("a")
        project.write("a.py", server.large_zip(saying("v1")).read_bytes())
        project.declare("z", *documents)
        archives = server.archives()
        for verb in ("validate", "apply"):
            assert_refused(project.run("spec", verb), "z.yaml:", *fragments)
        assert (project.objects(), server.archives()) == ({}, archives)

    def test_nothing_is_updated_or_pruned_either(self, project):
        project.add_function("a")
        project.add_function("b")
        project.apply()
        before = project.generations()
        project.write("a.py", saying("v2"))
        project.write("specs/b.yaml", "kind: [Function")
        assert_refused(project.run("spec", "apply", "--delete"), "b.yaml:")
        assert project.generations() == before

    def test_without_validation_only_the_checks_between_files_go(self, project):
        project.declare("z", route("elsewhere"), trigger("TimeTrigger", "a", cron="often"))
        assert_refused(project.run("spec", "apply", "--validation=false"), "cron")
        assert project.objects() == {}
        project.declare("z", route("elsewhere"))
        assert project.apply("--validation=false") == ["1 HTTPTrigger created: elsewhere"]

    @pytest.mark.parametrize(
        ("documents", "fragment"),
        [
            ([archive("z", "a.py"), package("z")], "Package 'z'"),
            ([archive("z", "a.py"), package("z"), function("z", secrets=[{"name": "db"}])], "db"),
            ([{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "z"}}], "Service"),
        ],
        ids=["unused-package", "missing-secret", "other-kind"],
    )
    def test_what_is_only_doubtful_warns(self, project, documents, fragment):
        project.add_function("a")
        project.declare("z", *documents)
        output = project.cli("spec", "apply")
        assert re.search(rf"^Warning: .*z\.yaml:\d+: .*{fragment}", output, re.M), output
        assert "a" in project.names("Function")

    def test_a_route_that_would_lose_to_one_on_the_server_is_refused(self, project):
        project.cli("route", "create", "--name", "by-hand", "--function", "b", "--url", "/a")
        project.add_function("a")
        for verb in ("validate", "apply"):
            assert_refused(project.run("spec", verb), "a.yaml:", "by-hand", "same requests")
        assert project.names("Function") == []

    def test_a_clash_that_the_folders_route_wins_only_warns(self, project):
        project.add_function("a")
        project.apply()
        rival = route("a") | {"metadata": {"name": "by-hand", "namespace": project.namespace}}
        project.server.create("triggers/http", rival)
        output = project.cli("spec", "apply")
        assert re.search(r"^Warning: .*a\.yaml:\d+: .*by-hand", output, re.M), output

    def test_a_folder_without_a_uid_is_applied_but_prunes_nothing(self, project):
        project.add_function("a")
        (project.specs / "fission-deployment-config.yaml").unlink()
        assert_refused(project.run("spec", "apply", "--delete"), "DeploymentConfig")
        assert re.search(r"^Warning: .*spec init", project.cli("spec", "apply"), re.M)
        assert project.names("Function") == ["a"]

    @pytest.mark.parametrize("verb", ["validate", "apply", "list", "destroy"])
    def test_a_missing_folder_says_how_to_make_one(self, project, verb):
        shutil.rmtree(project.specs)
        assert_refused(project.run("spec", verb), "specs", "spec init")

    def test_validate_without_a_server_checks_the_files_and_says_so(self, project):
        project.add_function("a")
        done = project.offline("spec", "validate")
        assert done.returncode == 0, done.stderr
        for fragment in (f"DeployUID: {UID}", "Warning: ", "Validation Successful"):
            assert fragment in done.stdout
