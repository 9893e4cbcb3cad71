"""The chart's values, Deployments and Services."""

import re

import pytest
import yaml

from tests.chart.rendering import (
    CHART,
    COMPONENTS,
    EVERYTHING,
    NAMESPACE,
    ROOT,
    WORKLOADS,
    Release,
    helm,
)

SHARED = {"accessMode": "ReadWriteMany"}


def core(*resources):
    return {"apiGroups": [""], "resources": resources}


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
        ({"trustedKeys": ["-----BEGIN PRIVATE KEY-----"]}, "trustedKeys"),
        ({"control.storage": "s3://"}, "storage"),
        ({"control.storage": "local"}, "storage"),
        ({"control.replicas": 2}, "ReadWriteMany"),
        ({"control.replicas": 2, "control.persistence": {**SHARED, "enabled": False}}, "share"),
        ({"control.persistence.accessMode": "ReadOnlyMany"}, "accessMode"),
        ({"control.tlsSecret": "elsewhere/name"}, "tlsSecret"),
        ({"executor.builderIdleSeconds": "10m"}, "builderIdleSeconds"),
        ({"control.gcIntervalSeconds": -1}, "gcIntervalSeconds"),
        ({"control.builds.atOnce": 0}, "atOnce"),
        ({"control.builds.timeoutSeconds": 0}, "timeoutSeconds"),
        ({"ingress.className": ""}, "className"),
        ({"ingress.extraClasses": ["Not A Name"]}, "extraClasses"),
        ({"ingress.defaultCertificate": "elsewhere/name"}, "defaultCertificate"),
        ({"ingress.addresses": ["https://example.test"]}, "addresses"),
        (
            {"ingress": {"enabled": True, "createClass": False, "isDefaultClass": True}},
            "isDefaultClass",
        ),
        ({"router.proxyProtocolFrom": ["everyone"]}, "proxyProtocolFrom"),
        ({"router.service.nodePorts.http": 30080}, "router.service.type"),
        ({"router.service": {"type": "NodePort", "nodePorts": {"https": 30443}}}, "tlsSecrets"),
        ({"router.hostPorts.https": 443}, "tlsSecrets"),
        ({"router.hostPorts.http": 65536}, "hostPorts"),
        ({"router.service.ipFamilyPolicy": "DualStack"}, "ipFamilyPolicy"),
        ({"router.service.ipFamilies": ["IPv4", "IPv6"]}, "ipFamilyPolicy"),
        ({"router.service.ipFamilies": ["ipv6"]}, "ipFamilies"),
        ({"router.authCa.key": "../ca.crt"}, "key"),
        ({"ingress.hsts": "max-age=1\r\nX: y"}, "hsts"),
        ({"triggerIngresses.sharedSecrets": ["elsewhere/name"]}, "sharedSecrets"),
        ({"triggerIngresses.sharedAnnotations": ["*/snippet"]}, "sharedAnnotations"),
        ({"control.serviceAccountAnnotations": {"role": 1}}, "serviceAccountAnnotations"),
        ({"canaries.prometheusUrl": "prometheus:9090"}, "prometheusUrl"),
        ({"triggers.asyncConcurrency": 0}, "asyncConcurrency"),
        ({"triggers.kafka.brokers": ["kafka"]}, "brokers"),
        ({"triggers.kafka.secret": "kafka"}, "triggers.kafka.brokers"),
        ({"triggers.extraWatchRules": [{"resources": ["configmaps"]}]}, "apiGroups"),
        ({"triggers.extraWatchRules": [{**core("pods"), "verbs": ["delete"]}]}, "verbs"),
        ({"triggers.extraWatchRules": [core("configmaps", "secrets")]}, "Secrets"),
        ({"triggers.extraWatchRules": [core("*")]}, "Secrets"),
        ({"triggers.extraWatchRules": [{**core("secrets"), "apiGroups": ["*"]}]}, "Secrets"),
        ({"queue.maxCalls": 0}, "maxCalls"),
        ({"queue.maxSize": "0Gi"}, "maxSize"),
        ({"queue.maxSize": "3Gi"}, "queue.nats.persistence.size"),
        ({"queue.name": "a.b"}, "name"),
        ({"queue.external.url": "nats.example.test:4222"}, "url"),
        ({"queue.external.url": "nats://user:password@nats.example.test"}, "url"),
        ({"queue.external.secret": "nats"}, "queue.external.url"),
        ({"queue.external.replicas": 3}, "queue.external.url"),
        ({"queue.nats.replicas": 2}, "replicas"),
        ({"queue.nats": {"replicas": 3, "persistence": {"existingClaim": "a"}}}, "existingClaim"),
        ({"queue.nats.replicas": 3, "queue.external.url": "nats://a"}, "queue.external.replicas"),
        ({"queue.nats.syncInterval": "never"}, "syncInterval"),
        ({"router.tracing.endpoint": "collector:4318"}, "endpoint"),
        ({"router.tracing.ratio": 1.5}, "ratio"),
        ({"router.tracing.ratio": "1.5"}, "ratio"),
        ({"router.tracing.headersSecret": "otlp"}, "router.tracing.endpoint"),
        ({"logger.enabled": True}, "logger.otlp.url or logger.influxdb.url"),
        ({"logger.otlp.url": "loki:3100"}, "url"),
        ({"logger": {**EVERYTHING["logger"], "otlp": {"headersSecret": "a"}}}, "logger.otlp.url"),
        ({"logger.influxdb.url": "http://user:password@influxdb.example.test"}, "url"),
        ({"logger.influxdb.database": 'a"b'}, "database"),
        ({"logger.influxdb.retention": "30m"}, "retention"),
        ({"logger.influxdb.retention": 48}, "retention"),
        ({"logger.enabled": True, "logger.influxdb.retention": "9000h"}, "retention"),
        ({"logger.stateDir": "state"}, "stateDir"),
        ({"monitoring.podMonitor.interval": "often"}, "interval"),
        ({"monitoring.alerts": {"enabled": True, "disabled": ["FissileUp"]}}, "FissileUp"),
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
    assert release.container("queue")["image"] == f"example.test/team/nats:{version}"


def test_the_components_images_end_as_the_charts_user():
    user = Release().pod("router")["securityContext"]["runAsUser"]
    for name in ("fissile", "nats"):
        text = (ROOT / f"packaging/images/{name}.Dockerfile").read_text()
        assert re.findall(r"^USER (\d+)", text, re.MULTILINE) == [str(user)], name


def test_every_pod_has_probes_and_resources():
    release = Release(EVERYTHING)
    for name in (*WORKLOADS, "logger"):
        container = release.container(name)
        ports = {port["name"] for port in container["ports"]}
        assert container["livenessProbe"]["httpGet"]["port"] in ports
        ready = container.get("readinessProbe") or container["startupProbe"]
        assert ready["httpGet"]["port"] in ports
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]


def test_a_router_is_replaced_before_it_stops_and_is_not_killed_while_it_drains():
    release = Release({"router.drainDelaySeconds": 20, "router.drainTimeoutSeconds": 300})
    assert release.spec("Deployment", "router")["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert release.container("router")["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert release.flags("router", "--drain-delay") == ["20s"]
    assert release.flags("router", "--drain-timeout") == ["300s"]
    assert release.pod("router")["terminationGracePeriodSeconds"] > 320


def test_every_listener_is_on_both_families():
    addresses = re.findall(r"--(?!advertise)[-a-z]*addr=(.*)", Release(EVERYTHING).text)
    assert len(addresses) > len(COMPONENTS)
    assert [address for address in addresses if not re.fullmatch(r":\d+", address)] == []


def test_the_routers_service_has_the_node_ports_and_families_that_are_asked_for():
    assert not re.search("nodePort|hostPort|ipFamil", Release().text)
    service = Release(EVERYTHING).spec("Service", "router")
    assert {p["port"]: p["nodePort"] for p in service["ports"]} == {80: 30080, 443: 30443}
    assert service["ipFamilyPolicy"] == "RequireDualStack"
    assert service["ipFamilies"] == ["IPv6", "IPv4"]


def test_a_router_with_host_ports_gives_them_up_before_the_next_needs_them():
    release = Release(EVERYTHING)
    ports = release.container("router")["ports"]
    assert {p["containerPort"]: p["hostPort"] for p in ports if "hostPort" in p} == {
        8888: 80,
        8443: 443,
    }
    update = release.spec("Deployment", "router")["strategy"]["rollingUpdate"]
    assert update == {"maxUnavailable": 1, "maxSurge": 0}


def test_routers_find_each_other_whether_they_are_ready_or_not():
    release = Release()
    service = release.spec("Service", "router-peers")
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert release.selected(service["selector"]) == ["router"]
    (port,) = release.flags("router", "--metrics-addr")
    assert release.flags("router", "--peers") == [f"router-peers.{NAMESPACE}.svc{port}"]


def test_before_an_uninstall_a_job_with_the_executors_settings_dismantles():
    extra = {"extraArgs": ["--max-starts=3"], "extraEnv": [{"name": "A", "value": "b"}]}
    release = Release({**EVERYTHING, "executor": extra})
    (job,) = release.all("Job")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    hook, executor = release.container("dismantle"), release.container("executor")
    assert hook["args"] == [*executor["args"], "--dismantle"]
    assert (hook["image"], hook["env"]) == (executor["image"], executor["env"])
    assert release.flags("dismantle", "--max-starts") == ["3"]
    assert hook["env"][-1] == {"name": "A", "value": "b"}
    assert release.pod("dismantle")["serviceAccountName"] == "fissile-executor"
    assert not Release({"executor.dismantleOnUninstall": False}).all("Job")


def test_the_routers_replicas_belong_to_the_values_or_to_the_autoscaler():
    fixed = Release({"router.replicas": 3})
    assert fixed.spec("Deployment", "router")["replicas"] == 3
    assert not fixed.all("HorizontalPodAutoscaler")
    scaled = Release({"router.autoscaling": {"enabled": True, "maxReplicas": 7}})
    assert "replicas" not in scaled.spec("Deployment", "router")
    autoscaler = scaled.spec("HorizontalPodAutoscaler", "router")
    assert (autoscaler["scaleTargetRef"]["name"], autoscaler["maxReplicas"]) == ("router", 7)


def test_services_budgets_and_spreading_select_their_own_component():
    labels = {"app.kubernetes.io/component": "mine", "team": "a"}
    release = Release({"podLabels": labels, "queue.nats.replicas": 3})
    for name in WORKLOADS:
        assert release.selected(release.spec("Service", name)["selector"]) == [name]
        selector = release.spec("PodDisruptionBudget", name)["selector"]["matchLabels"]
        assert release.selected(selector) == [name]
        (spread,) = release.pod(name)["topologySpreadConstraints"]
        assert spread["labelSelector"]["matchLabels"] == selector
    assert release.selected({"team": "a"}) == [*WORKLOADS, "dismantle"]


def test_each_url_given_to_a_component_leads_to_a_port_that_is_listened_on():
    release = Release()
    urls = re.findall(rf"-url=http://([a-z-]+)\.{NAMESPACE}\.svc:?(\d*)$", release.text, re.M)
    assert len(urls) == release.text.count("-url=http") > 0
    for name, port in urls:
        service = release.spec("Service", name)
        (target,) = (p["targetPort"] for p in service["ports"] if p["port"] == int(port or 80))
        (component,) = release.selected(service["selector"])
        assert any(a.endswith(f"addr=:{target}") for a in release.container(component)["args"])


@pytest.mark.parametrize(
    ("application", "component", "target"),
    [("fission-router", "router", 8888), ("fission-storage", "storagesvc", 8000)],
)
def test_fissions_cli_finds_one_service_whose_last_port_is_plain_http(
    application, component, target
):
    release = Release({**EVERYTHING, "router.service.nodePorts": {}})
    label = {"application": application}
    (service,) = (
        s for s in release.all("Service") if label.items() <= s["metadata"]["labels"].items()
    )
    assert service["spec"]["ports"][-1] == {"name": "http", "port": 80, "targetPort": target}
    assert release.selected(label) == [component]


def test_fissions_labels_can_be_left_off_and_nothing_else_depends_on_them():
    usual = Release(EVERYTHING)
    beside = Release({**EVERYTHING, "fissionCli": {**EVERYTHING["fissionCli"], "labels": False}})
    assert not re.search(r"\b(application|svc)[:=] ?[a-z]", beside.text)
    for found in usual.objects:
        for labelled in (found, found.get("spec", {}).get("template", found)):
            for label in ("application", "svc"):
                labelled["metadata"].get("labels", {}).pop(label, None)
    assert beside.objects == usual.objects


def test_each_certificate_is_mounted_where_the_router_is_told_to_look():
    release = Release({**EVERYTHING, "router.authCa": {}})
    secrets = {v["name"]: v["secret"]["secretName"] for v in release.pod("router")["volumes"]}
    mounts = release.container("router")["volumeMounts"]
    assert [secrets[mount["name"]] for mount in mounts] == EVERYTHING["router.tlsSecrets"]
    assert release.flags("router", "--tls-cert") == [f"{m['mountPath']}/tls.crt" for m in mounts]
    assert release.flags("router", "--tls-key") == [f"{m['mountPath']}/tls.key" for m in mounts]


def test_archives_and_the_queue_are_on_claims_that_outlive_the_release():
    release = Release()
    claims = [found["metadata"] for found in release.all("PersistentVolumeClaim")]
    assert [claim["annotations"] for claim in claims] == [{"helm.sh/resource-policy": "keep"}] * 2
    volumes = [release.pod(name)["volumes"][-1] for name in ("storagesvc", "queue")]
    assert [v["persistentVolumeClaim"]["claimName"] for v in volumes] == [c["name"] for c in claims]


@pytest.mark.parametrize(
    ("persistence", "source"),
    [
        ({"existingClaim": "mine"}, {"persistentVolumeClaim": {"claimName": "mine"}}),
        ({"enabled": False, "size": "4Gi"}, {"emptyDir": {"sizeLimit": "4Gi"}}),
    ],
)
def test_another_volume_takes_the_claims_place(persistence, source):
    release = Release({"control.persistence": persistence, "queue.nats.persistence": persistence})
    assert not release.all("PersistentVolumeClaim")
    for name in ("storagesvc", "queue"):
        assert release.pod(name)["volumes"][-1] == {"name": "data", **source}


@pytest.mark.parametrize("place", ["s3://bucket/some/prefix", "none"])
def test_archives_that_are_not_on_a_disk_need_no_claim(place):
    key = {"name": "AWS_ACCESS_KEY_ID", "valueFrom": {"secretKeyRef": {"name": "s3", "key": "id"}}}
    release = Release({"control.storage": place, "control.extraEnv": [key]})
    assert release.flags("storagesvc", "--storage") == [place]
    assert key in release.container("storagesvc")["env"]
    assert release.names("PersistentVolumeClaim") == {"fissile-queue"}
    assert release.pod("storagesvc")["volumes"][0].keys() == {"name", "emptyDir"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ["3600", "4", "900"]),
        # Helm would write a large number with an exponent.
        (
            {"gcIntervalSeconds": 0, "builds": {"atOnce": 1, "timeoutSeconds": 2_000_000}},
            ["0", "1", "2000000"],
        ),
    ],
)
def test_the_control_service_is_told_when_to_collect_and_how_to_bound_builds(values, expected):
    release = Release({"control": values})
    flags = ["--gc-interval", "--max-builds", "--build-timeout"]
    assert [value for flag in flags for value in release.flags("storagesvc", flag)] == expected


@pytest.mark.parametrize(
    ("control", "replicas", "strategy"),
    [
        ({}, 1, "Recreate"),
        ({"persistence": {**SHARED, "enabled": False}}, 1, "Recreate"),
        ({"persistence": SHARED}, 2, "RollingUpdate"),
        ({"persistence": {**SHARED, "existingClaim": "mine"}}, 2, "RollingUpdate"),
        ({"storage": "none"}, 2, "RollingUpdate"),
        ({"storage": "s3://bucket", "replicas": 3}, 3, "RollingUpdate"),
        ({"storage": "s3://bucket", "replicas": 1}, 1, "RollingUpdate"),
        ({"storage": "s3://bucket", "replicas": 0}, 0, "RollingUpdate"),
    ],
)
def test_the_control_service_has_replicas_where_they_can_share_the_archives(
    control, replicas, strategy
):
    spec = Release({"control": control}).spec("Deployment", "storagesvc")
    assert (spec["replicas"], spec["strategy"]["type"]) == (replicas, strategy)
    assert strategy == "Recreate" or spec["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_replicas_of_the_control_service_share_a_claim_and_each_has_its_pods_address():
    release = Release({"control.persistence": SHARED})
    claim = release.spec("PersistentVolumeClaim", "fissile-archives")
    assert claim["accessModes"] == ["ReadWriteMany"]
    (port,) = release.flags("storagesvc", "--addr")
    assert release.flags("storagesvc", "--advertise-addr") == [f"$(POD_IP){port}"]
    address = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    assert address in release.container("storagesvc")["env"]


@pytest.mark.parametrize(("values", "expected"), [({}, "600s"), ({"builderIdleSeconds": 0}, "0s")])
def test_the_executor_is_told_when_to_stop_an_idle_builder(values, expected):
    assert Release({"executor": values}).flags("executor", "--builder-idle") == [expected]
