"""`ingress check` on files: what would differ if Fissile served these Ingresses."""

import json
import os
import subprocess

import pytest
import yaml

from tests.e2e.install import assert_refused
from tests.e2e.overlaps import INGRESS, SHARE_WITH, SPARING, TAKING, among, as_files
from tests.harness.clients import binary

pytestmark = pytest.mark.one_machine("it reads files, and needs no install")

NGINX = "nginx.ingress.kubernetes.io/"
SERVICE = {"service": {"name": "web", "port": {"number": 80}}}


def ingress(name, annotations=None, path="/", backend=SERVICE, **spec):
    """Each has a host of its own, so that none clashes with another."""
    settings = {NGINX + key: value for key, value in (annotations or {}).items()}
    paths = [{"path": path, "pathType": "Prefix", "backend": backend}]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "namespace": "shop", "annotations": settings},
        "spec": {"rules": [{"host": f"{name}.test", "http": {"paths": paths}}]} | spec,
    }


SAME = ingress("plain", {"proxy-body-size": "8m", "ssl-redirect": "false"})
DIFFERS = ingress("tuned", {"proxy-buffering": "on"})
NOT_SERVED = ingress("scripted", {"server-snippet": "deny all; # Grüße"})
ALL = [SAME, DIFFERS, NOT_SERVED]
VERDICTS = {"plain": "same", "tuned": "differs", "scripted": "not served"}
TEXT = yaml.safe_dump_all(ALL, allow_unicode=True)
OTHER_KIND = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}}


@pytest.fixture
def run(tmp_path):
    """The command in an empty folder, where it can find neither a server nor a cluster."""
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "kubeconfig")}

    def run(*words, stdin=b""):
        command = [binary(), "ingress", "check", *words]
        done = subprocess.run(
            command, input=stdin, env=env, cwd=tmp_path, capture_output=True, timeout=60
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return run


@pytest.fixture
def check(run, tmp_path):
    """The command on a file with these bytes or objects."""

    def check(content, *flags):
        data = content if isinstance(content, bytes) else yaml.safe_dump_all(content).encode()
        (tmp_path / "given.yaml").write_bytes(data)
        return run("given.yaml", *flags)

    return check


def verdicts(done):
    assert done.stdout, done.stderr
    found = {one["name"]: one["verdict"] for one in json.loads(done.stdout)}
    assert done.returncode == int("not served" in found.values()), done.stderr
    return found


def test_the_report_has_a_line_for_each_with_its_findings_and_a_summary(check):
    done = check(ALL)
    *lines, summary, remark = filter(None, done.stdout.splitlines())
    assert done.returncode == 1
    heads = {line for line in lines if not line.startswith(" ")}
    assert heads == {f"shop/{name}: {verdict}" for name, verdict in VERDICTS.items()}
    for head, finding in [
        ("shop/tuned: differs", "proxy-buffering: has no effect"),
        ("shop/scripted: not served", "server-snippet: is not supported"),
    ]:
        below = lines[lines.index(head) + 1]
        assert below.startswith(" ")
        assert below.strip().startswith(f"metadata.annotations.{NGINX}{finding}")
    assert summary == "3 checked: 1 same, 1 with differences, 1 not served"
    assert remark.startswith("For all: ")
    assert all(word in remark for word in ("proxy-body-size", "HSTS", "affinity", "ConfigMap"))


@pytest.mark.parametrize(("given", "status"), [(SAME, 0), (DIFFERS, 0), (NOT_SERVED, 1)])
def test_only_an_ingress_that_is_not_served_fails_the_command(check, given, status):
    assert check([given]).returncode == status


def test_json(check):
    finding = {"field": f"metadata.annotations.{NGINX}proxy-buffering", "message": "has no effect"}
    assert json.loads(check([SAME, DIFFERS], "-o", "json").stdout) == [
        {"namespace": "shop", "name": "plain", "verdict": "same", "findings": []},
        {"namespace": "shop", "name": "tuned", "verdict": "differs", "findings": [finding]},
    ]


BUCKET = {"resource": {"kind": "Bucket", "name": "static"}}
FINDINGS = [
    (ingress("x", {"auth-tls-secret": "shop/ca"}), "not served", "auth-tls-secret"),
    (ingress("x", {"ssl-passthrough": "true"}), "not served", "ssl-passthrough"),
    (ingress("x", {"enable-modsecurity": "false"}), "differs", "enable-modsecurity"),
    (ingress("x", {"whitelist-source-range": "office"}), "not served", "whitelist-source-range"),
    (ingress("x", {"auth-type": "digest", "auth-secret": "users"}), "not served", "auth-type"),
    (ingress("x", {"auth-type": "basic"}), "not served", "auth-secret"),
    (ingress("x", {"backend-protocol": "FCGI"}), "not served", "backend-protocol"),
    (ingress("x", {"use-regex": "true"}, "/a(?!b)"), "not served", "paths[0].path"),
    (ingress("x", {"limit-rps": "5"}), "differs", "metadata.annotations"),
    (ingress("x", backend=BUCKET), "differs", "paths[0].backend"),
]


@pytest.mark.parametrize(("given", "verdict", "field"), FINDINGS, ids=[f[2] for f in FINDINGS])
def test_a_finding_names_its_field(check, given, verdict, field):
    (report,) = json.loads(check([given], "-o", "json").stdout)
    assert report["verdict"] == verdict
    assert any(finding["field"].endswith(field) for finding in report["findings"]), report


AUTH_URL = "auth.test/check"
CANARY = {"canary": "true", "canary-weight": "10"}
MAIN = ingress("main", rules=ingress("x")["spec"]["rules"])
# By a word that the finding has: what differs, and the nearest Ingress that does not.
DIFFERENCES = {
    "rewrite-target": (
        ingress("x", {"rewrite-target": "/app"}, "/app"),
        ingress("x", {"rewrite-target": "/"}),
    ),
    "x.test": (
        ingress("x", tls=[{"hosts": ["other.test"], "secretName": "pair"}]),
        ingress("x", tls=[{"hosts": ["x.test"], "secretName": "pair"}]),
    ),
    "--auth-ca": (
        ingress("x", {"auth-url": f"https://{AUTH_URL}"}),
        ingress("x", {"auth-url": f"http://{AUTH_URL}"}),
    ),
    "403": (
        ingress("x", {"enable-cors": "true", "cors-allow-origin": "https://app.test"}),
        ingress("x", {"enable-cors": "false"}),
    ),
    "preserve-trailing-slash": (
        ingress("x", {"preserve-trailing-slash": "false"}),
        ingress("x", {"preserve-trailing-slash": "true"}),
    ),
    "other hosts": (
        ingress("x", rules=[{"host": "x.test"}], defaultBackend=SERVICE),
        ingress("x", rules=[], defaultBackend=SERVICE),
    ),
}


def findings(done, name):
    (report,) = (one for one in json.loads(done.stdout) if one["name"] == name)
    return [f"{finding['field']}: {finding['message']}" for finding in report["findings"]]


@pytest.mark.parametrize("word", DIFFERENCES)
def test_a_difference_is_reported_only_where_it_is_one(check, word):
    differing, same = (check([given], "-o", "json") for given in DIFFERENCES[word])
    assert (verdicts(differing), verdicts(same)) == ({"x": "differs"}, {"x": "same"})
    assert any(word in text for text in findings(differing, "x")), differing.stdout


def test_a_canary_is_reported_with_a_default_back_end_or_without_a_main_ingress(check):
    def found(*given):
        return findings(check(given, "-o", "json"), "x")

    canary = ingress("x", CANARY)
    assert found(MAIN, canary) == []
    assert any("main Ingress" in text for text in found(canary))
    with_rest = ingress("x", CANARY, defaultBackend=SERVICE)
    assert any("defaultBackend" in text and "canary" in text for text in found(MAIN, with_rest))


def test_so_is_one_whose_main_service_has_other_rules_too(check):
    done = check([MAIN, ingress("x", CANARY), ingress("second")], "-o", "json")
    (finding,) = findings(done, "x")
    assert "same Service" in finding


def test_an_expression_with_branches_and_a_newer_default_back_end_are_reported(check):
    branched = ingress("x", {"use-regex": "true"})
    branched["spec"]["rules"][0]["http"]["paths"][0]["path"] = "/a|/b"
    assert any("every branch" in text for text in findings(check([branched], "-o", "json"), "x"))
    newer = ingress("x", defaultBackend=SERVICE)
    for given, is_reported in (([newer], False), ([MAIN, newer], True)):
        found = findings(check(given, "-o", "json"), "x")
        assert any("an older Ingress" in text for text in found) == is_reported


def test_a_target_that_is_the_path_makes_no_expressions_of_the_hosts_other_paths(check):
    sibling = ingress("x", path="/api")
    sibling["metadata"]["name"] = "sibling"
    given = [ingress("x", {"rewrite-target": "/"}), sibling]
    assert set(verdicts(check(given, "-o", "json")).values()) == {"same"}


def about_sharing(done):
    """The older Ingress loses nothing, so it has no such finding."""
    assert SHARE_WITH not in "".join(findings(done, "older"))
    return [text for text in findings(done, "newer") if SHARE_WITH in text]


@pytest.mark.parametrize("case", among(TAKING, INGRESS))
def test_taking_another_namespaces_requests_is_reported_unless_it_is_allowed(check, case):
    def found(*flags, **options):
        return about_sharing(check(as_files(TAKING[case], **options), *flags, "-o", "json"))

    (finding,) = found()
    assert all(part in finding for part in ("stall/older", "--share-routes")), finding
    assert verdicts(check(as_files(TAKING[case]), "-o", "json"))["newer"] == "not served"
    assert found(annotations={SHARE_WITH: "elsewhere"}) == [finding]
    assert found("--share-routes") == []
    assert found(namespaces=("shop", "shop")) == []
    for value in ("*", "elsewhere, shop"):
        assert found(annotations={SHARE_WITH: value}) == []


@pytest.mark.parametrize("case", among(SPARING, INGRESS))
def test_two_namespaces_whose_routes_take_nothing_from_each_other_are_not(check, case):
    assert about_sharing(check(as_files(SPARING[case]), "-o", "json")) == []


@pytest.mark.parametrize("key", ["fissile/jwt-secret", "fissile.io/basic_auth_secret"])
def test_an_ingress_with_a_routes_guard_is_not_served(check, key):
    given = ingress("guarded")
    given["metadata"]["annotations"][key] = "keys"
    assert verdicts(check([given], "-o", "json")) == {"guarded": "not served"}


def test_a_wildcard_host_means_the_same(check):
    given = ingress("wild")
    given["spec"]["rules"][0]["host"] = "*.shop.test"
    assert verdicts(check([given], "-o", "json")) == {"wild": "same"}


def without_kind(item):
    return {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}


FORMS = {
    "documents": TEXT.encode(),
    "empty documents and comments": f"---\n# none\n---\n{TEXT}...\n---\n".encode(),
    "among other kinds": [OTHER_KIND, *ALL, {"replicaCount": 2}],
    "list": [{"apiVersion": "v1", "kind": "List", "items": [OTHER_KIND, *ALL]}],
    "as the API lists them": [
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressList",
            "items": list(map(without_kind, ALL)),
        }
    ],
    "JSON": json.dumps({"kind": "List", "items": ALL}, indent="\t").encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "UTF-16 as PowerShell writes it": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_of_input(check, content):
    assert verdicts(check(content, "-o", "json")) == VERDICTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_standard_input(run, encoding):
    assert verdicts(run("-", "-o", "json", stdin=TEXT.encode(encoding))) == VERDICTS


def test_folders_are_searched_for_manifests_and_a_named_file_may_have_any_name(run, tmp_path):
    files = {"all/a.yaml": SAME, "all/deep/er/b.yml": DIFFERS, "named.txt": NOT_SERVED}
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(yaml.safe_dump(content))
    (tmp_path / "all/README.md").write_text("{{ not: [yaml")
    (tmp_path / "all/deep/loop").symlink_to(tmp_path / "all")
    done = run("all", "named.txt", "-o", "json")
    assert verdicts(done) == VERDICTS
    assert len(json.loads(done.stdout)) == 3


def test_what_a_template_leaves_empty_is_unset(check):
    given = ingress("bare", tls=None) | {"metadata": {"name": "bare", "annotations": None}}
    (report,) = json.loads(check([given], "-o", "json").stdout)
    assert (report["namespace"], report["verdict"]) == ("default", "same")


def test_a_class_is_chosen_by_the_field_or_the_old_annotation(check):
    old = ingress("old")
    old["metadata"]["annotations"]["kubernetes.io/ingress.class"] = "nginx"
    other = ingress("other", {"server-snippet": "deny all;"}, ingressClassName="internal")
    given = [ingress("new", ingressClassName="nginx"), old, other]
    assert set(verdicts(check(given, "-o", "json"))) == {"new", "old", "other"}
    assert set(verdicts(check(given, "--class", "nginx", "-o", "json"))) == {"new", "old"}


def test_two_that_claim_the_same_requests_are_reported(check):
    done = check([SAME, ingress("second", rules=SAME["spec"]["rules"])], "-o", "json")
    assert verdicts(done)["second"] != "same"
    assert "shop/plain" in done.stdout


def test_an_external_name_is_reported_unless_it_is_allowed(check):
    service = {"apiVersion": "v1", "kind": "Service"}
    service["metadata"] = {"name": "web", "namespace": "shop"}
    service["spec"] = {"type": "ExternalName", "externalName": "web.invalid"}
    done = check([SAME, service], "-o", "json")
    assert verdicts(done)["plain"] != "same"
    assert "ExternalName" in done.stdout
    allowed = check([SAME, service], "--allow-external-name", "-o", "json")
    assert verdicts(allowed) == {"plain": "same"}


BROKEN = {
    "not YAML": b"kind: Ingress\nspec: [unclosed\n",
    "a later document": TEXT.encode() + b"---\na: b: c\n",
    "a chart's template": b"kind: Ingress\n{{- if .Values.on }}\nspec: {}\n{{- end }}\n",
    "binary": bytes(range(256)),
    "endless nesting": b"[" * 100_000,
}


@pytest.mark.parametrize("content", BROKEN.values(), ids=BROKEN)
def test_a_file_that_cannot_be_read_is_named(check, content):
    assert_refused(check(content), "given.yaml")


OLD_BACKEND = {"serviceName": "web", "servicePort": 80}
MISSHAPEN = {
    "rules": ingress("x", rules="all"),
    "limit-rps": ingress("x", {"limit-rps": 5}),
    "v1beta1": ingress("x", backend=OLD_BACKEND) | {"apiVersion": "networking.k8s.io/v1beta1"},
}


@pytest.mark.parametrize(("fragment", "given"), MISSHAPEN.items(), ids=MISSHAPEN)
def test_an_ingress_that_kubernetes_would_refuse_never_passes(check, fragment, given):
    done = check([given])
    assert done.returncode == 1
    assert fragment in done.stdout + done.stderr


@pytest.mark.parametrize("content", [b"", [OTHER_KIND]], ids=["empty", "other kinds"])
def test_input_without_an_ingress_does_not_pass(check, content):
    assert_refused(check(content), "no Ingress")


def test_a_missing_file_is_named(run):
    assert_refused(run("absent.yaml"), "absent.yaml")


def test_without_files_it_needs_a_cluster(run):
    assert_refused(run(), "kubeconfig")
