"""docs/moving.md, on objects as Fission leaves them and a stand-in for its storage service."""

import contextlib
import hashlib
import itertools
import os
import random
import re
import subprocess
import zipfile

import pytest
import yaml

from tests.cluster import fission
from tests.cluster.manifests import await_condition
from tests.cluster.owned import OWNED, everything
from tests.e2e import building
from tests.e2e.archiving import stored
from tests.e2e.install import INLINE_LIMIT, assert_refused
from tests.e2e.traffic import Load, Service
from tests.harness.clients import ROOT, binary, wait_until
from tests.harness.kubernetes import name_of
from tests.harness.release import COMPONENTS, CREDENTIALS, TRIGGERS

pytestmark = pytest.mark.alone

PAGE = (ROOT / "docs/moving.md").read_text().replace("\\\n", "")
COMMANDS = re.findall(r"^ {7}((?:fissile|kubectl|helm) .*)$", PAGE, re.MULTILINE)
KINDS = ("environments", "packages", "functions", *TRIGGERS)
ANSWERS = {"small": "small", "large": "large", "unsummed": "unsummed", "built": "Fission's build"}
# A router lets a request wait 30 s for an executor that is away.
HANG = 35


class Operator:
    """Has only a kubeconfig, and the page's variables."""

    def __init__(self, site, storage):
        self.site, self.folder = site, site.folder / "operator"
        (self.folder / "bin").mkdir(parents=True)
        (self.folder / "bin/fissile").symlink_to(binary().resolve())
        (self.folder / "charts").symlink_to(ROOT / "charts")
        self.env = {key: value for key, value in os.environ.items() if key not in site.client_env}
        self.env |= {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "FISSILE_DATA_DIR": str(self.folder / "data"),
            "FISSILE_NAMESPACE": site.release.namespace,
            "FISSION_NAMESPACE": storage.namespace,
            "NS": site.namespace,
        }

    def attempt(self, line):
        options = {"capture_output": True, "text": True, "timeout": 300}
        return subprocess.run(["sh", "-c", line], cwd=self.folder, env=self.env, **options)

    def run(self, line):
        done = self.attempt(line)
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        return done.stdout

    def follow(self, fragment):
        """Runs the page's one command that has this in it."""
        (line,) = (line for line in COMMANDS if fragment in line)
        printed = self.run(line)
        if line.startswith("helm"):
            self.site.release.settle()
        return printed

    def check(self, line):
        """What a `fissile check` prints. It exits 1 exactly when it has a finding."""
        done = self.attempt(line)
        failed = "\N{MULTIPLICATION SIGN}" in done.stdout
        assert done.returncode == int(failed), (line, done.stdout, done.stderr)
        return done.stdout

    def findings(self):
        """What `check` has against this namespace, each with the lines under it."""
        (line,) = (line for line in COMMANDS if "fissile check" in line)
        found = re.findall(r"^\N{MULTIPLICATION SIGN}.*(?:\n .*)*", self.check(line), re.MULTILINE)
        return [finding for finding in found if self.site.namespace in finding]


@pytest.fixture(scope="module")
def storage(release):
    with contextlib.closing(fission.Storage(release)) as storage:
        storage.start()
        yield storage


@pytest.fixture
def shop(start):
    return start(python=False)


@pytest.fixture
def operator(shop, storage):
    return Operator(shop, storage)


@pytest.fixture
def beside_fission(release):
    """The values that the page installs with."""
    try:
        only_its_own = f'watchNamespaces=["{release.namespace}"]'
        release.upgrade(only_its_own, "fissionCli.labels=false", "control.gcIntervalSeconds=0")
        yield
    finally:
        usual = ("fissionCli.labels=true", "control.gcIntervalSeconds=3600")
        release.upgrade("watchNamespaces=[]", *usual)


def code(answer):
    return f"def main():\n    print('called', flush=True)\n    return {answer!r}\n"


def large_source(shop, answer):
    path = building.source(shop, "say('building')", answer=answer)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("ballast", random.randbytes(2 * INLINE_LIMIT))
    return path


def leave_as_fission_does(shop, storage):
    def uploaded(name):
        return storage.upload(shop, shop.large_zip(code(ANSWERS[name])))

    fission.environment(shop, "python")
    for name in ("small", "ticker", "borrower"):
        fission.package(shop, name, fission.inline(code(name)))
    fission.package(shop, "large", uploaded("large"))
    fission.package(shop, "unsummed", uploaded("unsummed") | fission.NO_ARCHIVE)
    source = storage.upload(shop, large_source(shop, "built again"))
    fission.package(shop, "built", uploaded("built"), source=source, buildcmd=building.COMMAND)
    for name in ANSWERS:
        fission.function(shop, name, "newdeploy" if name == "built" else "poolmgr")
        fission.route(shop, name, exposed=name == "small")
    fission.function(shop, "ticker")
    fission.timer(shop, "ticker")
    fission.function(shop, "borrower", secrets=[{"name": "key", "namespace": storage.namespace}])
    fission.queue_trigger(shop, "orders", "small", "rabbitmq")
    fission.workloads(shop)
    fission.ingress(storage, shop, "small")


def specs(shop):
    """With the generation, which shows even a write that was undone."""
    return {
        (kind, name_of(found)): (found["metadata"]["generation"], found["spec"])
        for kind in KINDS
        for found in shop.objects.select(kind)
    }


def archives(shop):
    return {
        (name_of(package), part): package["spec"][part]
        for package in shop.objects.select("packages")
        for part in ("source", "deployment")
        if package["spec"].get(part, {}).get("url")
    }


def await_answer(shop, name, answer):
    def answers():
        return shop.get(f"/{shop.namespace}/{name}")[::2] == (200, answer.encode())

    wait_until(answers, f"{name} to answer {answer!r}", 120)


def exposed(shop):
    return shop.release.objects.select("ingresses", triggerNamespace=shop.namespace)


def assert_listed(findings, *fragments):
    matching = [found for found in findings if all(part in found for part in fragments)]
    assert matching, (fragments, findings)
    assert all("\n  Fix: " in found for found in matching)


def prepare(shop, storage, operator):
    labelled = shop.release.kubernetes.objects().select("services", application="fission-storage")
    assert [service["metadata"]["namespace"] for service in labelled] == [storage.namespace]

    findings = operator.findings()
    assert_listed(findings, "borrower", "spec.secrets[0]")
    assert_listed(findings, "orders", "rabbitmq")
    for name in ("large", "unsummed", "built"):
        assert_listed(findings, name, "from-fission")
    assert not [found for found in findings if re.search(r"\b(small|ticker)\b", found)]
    operator.follow(">fission-resources.yaml")
    assert "borrower" in operator.check("fissile check fission-resources.yaml")


def copy_archives(shop, operator):
    before = specs(shop)
    operator.run(
        "fissile archive from-fission -n $NS --fission-namespace $FISSION_NAMESPACE --dry-run"
    )
    assert specs(shop) == before
    assert "4 archives copied" in operator.follow("from-fission")
    after = specs(shop)
    assert [key for key in before if after[key] != before[key]] == [("packages", "unsummed")]
    was, now = (each["packages", "unsummed"][1]["deployment"] for each in (before, after))
    assert (now["url"], now["checksum"]["type"]) == (was["url"], "sha256")
    assert "0 archives copied" in operator.follow("from-fission")
    assert not [found for found in operator.findings() if "from-fission" in found]
    # The namespace is not watched yet, so nothing is seen to use them.
    shop.cli("archive", "gc", "--grace", "0")
    assert {archive["checksum"]["sum"] for archive in archives(shop).values()} <= stored(shop)


def take_over(shop, storage, operator):
    before = specs(shop)
    assert shop.get(f"/{shop.namespace}/small")[0] == 404
    for leftovers in ("'executorType,", "'owner=buildermgr,", "managed-by=fission"):
        operator.follow(leftovers)
    wait_until(lambda: not everything(shop), "Fission's workloads to go")
    operator.follow("watchNamespaces={$FISSILE_NAMESPACE,$NS}")
    operator.follow("$FISSION_NAMESPACE ingresses")
    assert storage.objects.select("ingresses") == []

    for name, answer in ANSWERS.items():
        await_answer(shop, name, answer)
    wait_until(lambda: exposed(shop), "the route's Ingress")
    wait_until(lambda: "called" in shop.run("fn", "log", "--name", "ticker").stdout, "a tick")
    await_condition(shop, "functions", "borrower", "Valid", "False")
    await_condition(shop, "messagequeuetriggers", "orders", "Ready", "False")
    assert re.search(r"/borrower .* False ", operator.follow("kubectl get -n $NS"))

    status = shop.objects.get("packages", "built")["status"]
    assert (status["buildstatus"], status["buildlog"]) == ("succeeded", fission.BUILD_LOG)
    assert specs(shop) == before
    assert shop.objects.get("functions", "small")["metadata"]["finalizers"] == fission.FINALIZERS


def work_under_fissile(shop, operator):
    operator.run("fissile fn delete -n $NS --name ticker")
    operator.run("kubectl delete -n $NS function borrower --timeout 60s")
    wait_until(lambda: not shop.objects.find("functions", "ticker"), "the function to go")

    changed = shop.large_zip(code("changed"))
    operator.run(f"fissile fn update -n $NS --name large --deploy {changed}")
    source = large_source(shop, "Fissile's build")
    operator.run(f"fissile pkg update -n $NS --name built --src {source}")
    await_answer(shop, "large", "changed")
    await_answer(shop, "built", "Fissile's build")


def let_go(shop, operator):
    """For a while old routers still have the routes, and the new executor has no function."""
    shop.release.need_network()
    routers = [Service(shop.release.service_url("router"))]
    with Load(routers, f"{shop.namespace}/large", clients=1, pause=0.05) as load:
        load.await_more(1)
        operator.follow('watchNamespaces={$FISSILE_NAMESPACE}"')
        load.await_more(2)
    assert [load.sent[index].answer.status for index in (0, -1)] == [200, 404]
    waits = [later.began - sent.began for sent, later in itertools.pairwise(load.sent)]
    assert max(waits) < HANG


def give_back(shop, storage, operator):
    before, held = archives(shop), storage.ids()
    build = shop.objects.get("packages", "built")["status"]
    operator.follow("to-fission")
    after = archives(shop)
    moved = {key for key in before if after[key] != before[key]}
    assert {("large", "deployment"), ("built", "source")} <= moved
    assert ("unsummed", "deployment") not in moved
    operator.follow("to-fission")
    assert (archives(shop), len(storage.ids() - held)) == (after, len(moved))
    await_answer(shop, "large", "changed")
    await_answer(shop, "built", "Fissile's build")

    let_go(shop, operator)
    shop.cli("archive", "gc", "--grace", "0")
    assert {archive["checksum"]["sum"] for archive in after.values()} <= stored(shop)
    operator.follow("-l fissile/owned=true")
    operator.follow("$FISSILE_NAMESPACE ingresses")
    assert shop.get(f"/{shop.namespace}/small")[0] == 404
    assert exposed(shop) == []
    wait_until(lambda: not staying(shop), "Fissile's workloads to go")

    assert archives(shop) == after
    for archive in after.values():
        content = storage.download(shop, archive["url"])
        assert hashlib.sha256(content).hexdigest() == archive["checksum"]["sum"]
    status = shop.objects.get("packages", "built")["status"]
    for field in ("buildstatus", "buildlog", "lastUpdateTimestamp"):
        assert status[field] == build[field]


def staying(shop):
    """A pod that is being deleted may take the environment's whole grace period."""
    pods = shop.objects.select("pods", **OWNED)
    others = [found for found in everything(shop) if found[0] != "pods"]
    return others + [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


@pytest.mark.usefixtures("beside_fission")
def test_a_namespace_is_taken_over_and_given_back(shop, storage, operator):
    """One test, since no other can run while the release watches so little."""
    try:
        leave_as_fission_does(shop, storage)
        prepare(shop, storage, operator)
        copy_archives(shop, operator)
        take_over(shop, storage, operator)
        work_under_fissile(shop, operator)
        give_back(shop, storage, operator)
    finally:
        # So that the release starts nothing here when it watches everything again.
        for kind in reversed(KINDS):
            shop.objects.delete_all(kind)


def test_an_archive_is_copied_only_with_the_right_key_and_checksum_and_may_come_late(
    shop, storage, operator
):
    copy = "fissile archive from-fission -n $NS --fission-namespace $FISSION_NAMESPACE"
    archive = storage.upload(shop, shop.large_zip(code("late")))
    another = storage.upload(shop, shop.large_zip(code("another")))
    fission.package(shop, "late", archive | {"url": another["url"]})
    await_condition(shop, "packages", "late", "Valid", "False")
    assert_refused(operator.attempt(copy), "late", "SHA-256")

    shop.objects.patch("packages", "late", {"spec": {"deployment": archive}})
    storage.objects.patch("secrets", CREDENTIALS, {"stringData": {"secret": "another key"}})
    try:
        assert_refused(operator.attempt(copy), "401")
    finally:
        storage.objects.patch("secrets", CREDENTIALS, {"stringData": {"secret": storage.master}})
    assert shop.condition("packages/late", "Valid")["status"] == "False"

    assert "1 archive copied" in operator.run(copy)
    wait_until(lambda: shop.condition("packages/late", "Valid").get("status") != "False", "Valid")


def test_check_version_and_support_dump_need_only_a_kubeconfig(shop, operator):
    """Fission's storage pod is in the cluster, and is not taken for a second install."""
    for variable in ("FISSILE_NAMESPACE", "FISSION_NAMESPACE"):
        del operator.env[variable]
    private = ["the text of the code", "the value of the secret"]
    fission.package(shop, "dumped", fission.inline(code(private[0])))
    shop.objects.create("secrets", {"metadata": {"name": "key"}, "stringData": {"a": private[1]}})

    assert operator.run("fissile check --pre").startswith("√")
    checked = operator.check("fissile check")
    for component in ("executor", "router", "storagesvc"):
        assert re.search(f"^√.*{component}", checked, re.MULTILINE), checked
    versions = yaml.safe_load(operator.run("fissile version"))
    assert versions["server"]["fission/core"]["Version"]

    operator.run("fissile support dump")
    (path,) = operator.folder.glob("fission-dump/*.zip")
    files = building.files_of(path.read_bytes())
    for component in COMPONENTS:
        pod = name_of(shop.release.pods[component][0])
        assert any(pod in name and content for name, content in files.items()), list(files)
    text = b"".join(files.values()).decode(errors="replace")
    assert "dumped" in text
    for value in (code(private[0]), private[1], shop.token):
        assert value not in text
        assert fission.inline(value)["literal"] not in text
