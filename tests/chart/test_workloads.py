"""The chart's values, Deployments and Services."""

import re

import pytest
import yaml

from tests.chart.rendering import CHART, COMPONENTS, EVERYTHING, NAMESPACE, ROOT, Release, helm


@pytest.mark.parametrize("values", [{}, EVERYTHING, {"watchNamespaces": []}])
def test_helm_lint_has_no_warning(values):
    result = helm("lint", "--strict", values=values)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image.registry": ""}, "image.registry"),
        ({"router.replica": 3}, "replica"),
        ({"watchNamespace": ["a"]}, "watchNamespace"),
        ({"watchNamespaces": [""]}, "watchNamespaces"),
        ({"watchNamespaces": ["a", "a"]}, "watchNamespaces"),
        ({"executor.replicas": "two"}, "replicas"),
        ({"router.drainDelaySeconds": 0}, "drainDelaySeconds"),
        ({"router.autoscaling": {"enabled": True, "minReplicas": 11}}, "minReplicas"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    result = helm("template", "fissile", values=values)
    assert result.returncode != 0
    assert named in result.stderr


def test_the_chart_runs_the_images_of_this_version():
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    release = Release()
    images = {release.container(name)["image"] for name in COMPONENTS}
    assert images == {f"example.test/team/fissile:{version}"}
    assert release.flags("executor", "--fetcher-image") == [f"example.test/team/fetcher:{version}"]


def test_the_dockerfiles_copy_files_that_exist_and_end_as_the_charts_user():
    user = Release().pod("router")["securityContext"]["runAsUser"]
    files = list((ROOT / "images").glob("*.Dockerfile"))
    assert {file.stem for file in files} >= {"fissile", "fetcher", "python-env", "node-env"}
    for file in files:
        text = file.read_text()
        for source in re.findall(r"^COPY (?!--from)(\S+)", text, re.MULTILINE):
            assert (ROOT / source).exists(), file
        assert re.findall(r"^USER (\d+)", text, re.MULTILINE) == [str(user)], file


def test_every_pod_has_probes_and_resources():
    release = Release()
    for name in COMPONENTS:
        container = release.container(name)
        ports = {port["name"] for port in container["ports"]}
        assert container["livenessProbe"]["httpGet"]["port"] in ports
        assert container["readinessProbe"]["httpGet"]["port"] in ports
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]


def test_a_router_is_replaced_before_it_stops_and_is_not_killed_while_it_drains():
    release = Release({"router.drainDelaySeconds": 20, "router.drainTimeoutSeconds": 300})
    assert release.spec("Deployment", "router")["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert release.container("router")["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert release.flags("router", "--drain-delay") == ["20s"]
    assert release.flags("router", "--drain-timeout") == ["300s"]
    assert release.pod("router")["terminationGracePeriodSeconds"] > 320


def test_the_routers_replicas_belong_to_the_values_or_to_the_autoscaler():
    fixed = Release({"router.replicas": 3})
    assert fixed.spec("Deployment", "router")["replicas"] == 3
    assert not fixed.all("HorizontalPodAutoscaler")
    scaled = Release({"router.autoscaling": {"enabled": True, "maxReplicas": 7}})
    assert "replicas" not in scaled.spec("Deployment", "router")
    autoscaler = scaled.spec("HorizontalPodAutoscaler", "router")
    assert (autoscaler["scaleTargetRef"]["name"], autoscaler["maxReplicas"]) == ("router", 7)


def test_services_and_budgets_select_their_own_component():
    release = Release({"podLabels": {"app.kubernetes.io/component": "mine", "team": "a"}})
    for name in COMPONENTS:
        assert release.selected(release.spec("Service", name)["selector"]) == [name]
    for name in ["router", "executor"]:
        selector = release.spec("PodDisruptionBudget", name)["selector"]["matchLabels"]
        assert release.selected(selector) == [name]
    assert release.selected({"team": "a"}) == COMPONENTS


def test_each_url_given_to_a_component_leads_to_a_port_that_is_listened_on():
    release = Release()
    urls = re.findall(rf"-url=http://([a-z-]+)\.{NAMESPACE}\.svc:?(\d*)$", release.text, re.M)
    assert len(urls) == release.text.count("-url=") > 0
    for name, port in urls:
        service = release.spec("Service", name)
        (target,) = (p["targetPort"] for p in service["ports"] if p["port"] == int(port or 80))
        (component,) = release.selected(service["selector"])
        assert any(
            a.endswith(f"addr=0.0.0.0:{target}") for a in release.container(component)["args"]
        )


@pytest.mark.parametrize(
    ("application", "component", "target"),
    [("fission-router", "router", 8888), ("fission-storage", "storagesvc", 8000)],
)
def test_fissions_cli_finds_one_service_whose_last_port_is_plain_http(
    application, component, target
):
    release = Release(EVERYTHING)
    label = {"application": application}
    (service,) = (
        s for s in release.all("Service") if label.items() <= s["metadata"]["labels"].items()
    )
    assert service["spec"]["ports"][-1] == {"name": "http", "port": 80, "targetPort": target}
    assert release.selected(label) == [component]


def test_each_certificate_is_mounted_where_the_router_is_told_to_look():
    release = Release(EVERYTHING)
    secrets = {v["name"]: v["secret"]["secretName"] for v in release.pod("router")["volumes"]}
    mounts = release.container("router")["volumeMounts"]
    assert [secrets[mount["name"]] for mount in mounts] == EVERYTHING["router.tlsSecrets"]
    assert release.flags("router", "--tls-cert") == [f"{m['mountPath']}/tls.crt" for m in mounts]
    assert release.flags("router", "--tls-key") == [f"{m['mountPath']}/tls.key" for m in mounts]


def test_archives_are_on_a_claim_that_outlives_the_release():
    release = Release()
    (claim,) = (found["metadata"] for found in release.all("PersistentVolumeClaim"))
    assert claim["annotations"] == {"helm.sh/resource-policy": "keep"}
    (volume,) = release.pod("storagesvc")["volumes"]
    assert volume["persistentVolumeClaim"] == {"claimName": claim["name"]}


@pytest.mark.parametrize(
    ("persistence", "source"),
    [
        ({"existingClaim": "mine"}, {"persistentVolumeClaim": {"claimName": "mine"}}),
        ({"enabled": False, "size": "1Gi"}, {"emptyDir": {"sizeLimit": "1Gi"}}),
    ],
)
def test_another_volume_takes_the_claims_place(persistence, source):
    release = Release({"control.persistence": persistence})
    assert not release.all("PersistentVolumeClaim")
    assert release.pod("storagesvc")["volumes"] == [{"name": "data", **source}]
