"""Steps in a release's life: its pods are replaced, namespaces refuse it, and it is removed."""

import contextlib
import json

from tests.cluster.owned import OWNED, everything
from tests.e2e.archiving import request, stored
from tests.e2e.install import digest
from tests.harness.clients import ROOT, wait_until
from tests.harness.kubernetes import command, name_of

FINDING = "\N{MULTIPLICATION SIGN}"


@contextlib.contextmanager
def without_rights(tenant):
    """The release's RoleBindings are gone from the tenant's namespace."""
    where = ["--namespace", tenant.namespace]
    bindings = json.loads(command("kubectl", "get", "rolebindings", *where, "-ojson"))
    assert bindings["items"]
    command("kubectl", "delete", "rolebindings", "--all", *where)
    try:
        yield
    finally:
        for binding in bindings["items"]:
            del binding["metadata"]["resourceVersion"], binding["metadata"]["uid"]
        command("kubectl", "create", "--filename", "-", stdin=json.dumps(bindings))


def replace_pods(release):
    """Those of every component that follows namespaces, but for the last router."""
    pods = [pod for name in ("executor", "storagesvc", "triggers") for pod in release.pods[name]]
    for pod in [*pods, *(router.pod for router in release.routers[:-1])]:
        release.objects.delete("pods", name_of(pod))
    release.settle()


def await_executor(site):
    wait_until(lambda: site.api("GET", "/v2/environments/python/pods")[0] == 200, "an executor")


def replace_executor(site):
    for pod in site.release.pods["executor"]:
        site.release.kill(pod)
    site.release.settle()
    await_executor(site)


def refused_namespaces(site):
    return set(json.loads(request(site, "GET", "/")[2]).get("refusedNamespaces", []))


def assert_reported(site, refused):
    release = site.release
    wait_until(lambda: refused_namespaces(site) == refused, f"{refused} to be refused")
    leaders = [release.leader(), release.leader("triggers")]
    for pod in [*leaders, release.routers[0].pod, *release.pods["storagesvc"]]:
        log = command("kubectl", "logs", name_of(pod), "--namespace", release.namespace)
        assert [each for each in refused if f"namespace '{each}' is refused" not in log] == [], log
    checked = site.run("check")
    findings = "".join(line for line in checked.stdout.splitlines() if line.startswith(FINDING))
    exported = site.run("export", "--all-namespaces", "--output", site.write("backup.tar", b""))
    assert (checked.returncode, exported.returncode) == (1, 0), exported.stderr
    for text in (findings, exported.stdout):
        assert [each for each in refused if each not in text] == [], text


def store_archive(tenant, name="stored"):
    """Gives the digest of a new package's archive."""
    code = tenant.large_zip("")
    tenant.cli("pkg", "create", "--name", name, "--env", "python", "--deploy", code)
    return digest(code)


def store_without_owner(tenant):
    """As the first release did. The control service notices when it next starts."""
    id = store_archive(tenant, "earlier")
    tenant.archive_file(f"owners/{id}.{tenant.namespace}").unlink()
    return id


def assert_collected_only_where_seen(site, unseen):
    unused = store_archive(site)
    site.cli("pkg", "delete", "--name", "stored")
    wait_until(
        lambda: site.cli("archive", "gc", "--grace", "0") and unused not in stored(site),
        "the removal of an unused archive",
    )
    assert unseen <= stored(site)


@contextlib.contextmanager
def installed_anew_afterwards(release):
    """With the values that it has now. Gives a function that runs Helm on the release."""
    annotations = release.objects.get("deployments", "executor")["metadata"]["annotations"]
    name = annotations["meta.helm.sh/release-name"]

    def helm(verb, *words, stdin=""):
        return command("helm", *verb.split(), name, *words, "-n", release.namespace, stdin=stdin)

    values = helm("get values", "--output=json")
    try:
        yield helm
    finally:
        helm("uninstall", "--no-hooks", "--ignore-not-found")
        wait_until(lambda: not writers(release), "the release's pods to go")
        helm("install", ROOT / "charts/fissile", "--skip-crds", "--values=-", stdin=values)
        release.settle()


def writers(release):
    """The pods that make objects or have a volume."""
    labels = ({"app.kubernetes.io/component": name} for name in ("executor", "storagesvc"))
    return [pod for each in labels for pod in release.objects.select("pods", **each)]


def assert_uninstalled_whole(helm, site, *others):
    kinds = {kind for kind, _ in everything(site, **OWNED)}
    assert kinds >= {"deployments", "services", "horizontalpodautoscalers", "pods", "secrets"}
    functions = site.objects.select("functions")
    helm("uninstall")
    assert site.objects.select("pods", **OWNED) == []
    # An executor that led again before it stopped would have made it all anew.
    wait_until(lambda: not writers(site.release), "the executor to go")
    for tenant in (site, *others):
        assert everything(tenant, **OWNED) == set()
    assert list(map(name_of, site.objects.select("functions"))) == list(map(name_of, functions))
    assert site.release.objects.select("jobs") == []
