"""The triggers' Deployment and their durable queue, be it the chart's NATS or the user's."""

import os
import re
import socket
import subprocess

import pytest

from tests.chart.rendering import EVERYTHING, NAMESPACE, ROOT, Release, helm, notes
from tests.harness.ports import free_ports

OWN_NATS = {"url": "tls://a.example.test:4222,tls://b.example.test:4222", "secret": "mine"}


def mounted_at(release, flag):
    """The volume that is where a flag of the triggers points."""
    (path,) = release.flags("triggers", flag)
    (mount,) = (m for m in release.container("triggers")["volumeMounts"] if m["mountPath"] == path)
    (volume,) = (v for v in release.pod("triggers")["volumes"] if v["name"] == mount["name"])
    return volume


def initialize(release, component, folder, token):
    """Runs a pod's init container with `folder` as its volume, and gives the file that it wrote."""
    (container,) = release.pod(component)["initContainers"]
    (mount,) = container["volumeMounts"]
    assert {**mount, "readOnly": True} in release.container(component)["volumeMounts"]
    folder.mkdir()
    words = [word.replace(mount["mountPath"], str(folder)) for word in container["command"]]
    subprocess.run(words, env={"PATH": os.defpath, "FISSILE_TOKEN": token}, check=True)
    (file,) = folder.iterdir()
    return file


def test_the_router_finds_the_triggers_and_they_the_queue():
    release = Release()
    assert release.flags("router", "--triggers-url") == [f"http://triggers.{NAMESPACE}.svc"]
    assert release.flags("storagesvc", "--without-triggers") == []
    (port,) = release.spec("Service", "queue")["ports"]
    url = f"nats://queue.{NAMESPACE}.svc:{port['port']}"
    assert release.flags("triggers", "--queue-url") == [url]


def test_without_triggers_nothing_of_them_is_left_and_the_others_know():
    off = {"triggers.enabled": False}
    release = Release({**EVERYTHING, **off})
    assert not re.search(r"component: (triggers|queue)", release.text)
    assert release.flags("router", "--triggers-url") == []
    assert release.flags("storagesvc", "--without-triggers") == [""]
    assert "async calls get 501" in notes(off)


def test_nats_and_the_triggers_share_a_token_that_follows_the_installs_and_hides_it(tmp_path):
    release = Release()
    token = initialize(release, "triggers", tmp_path / "triggers", "first")
    assert (token.name, len(token.read_text())) == ("token", 64)
    assert "emptyDir" in mounted_at(release, "--queue-secret-dir")
    other = initialize(release, "triggers", tmp_path / "other", "second")
    assert other.read_text() != token.read_text()

    settings = initialize(release, "queue", tmp_path / "queue", "first").read_text()
    assert f'authorization {{ token: "{token.read_text()}" }}' in settings
    assert "first" not in settings
    assert "env" not in release.container("queue")
    assert release.pod("queue")["automountServiceAccountToken"] is False


def test_without_the_installs_token_nats_does_not_start(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        initialize(Release(), "queue", tmp_path / "queue", "")


def test_nats_syncs_each_write_unless_told_otherwise_which_is_warned_of(tmp_path):
    settings = initialize(Release(), "queue", tmp_path / "queue", "token").read_text()
    assert 'sync_interval: "always"' in settings
    assert "WARNING: queue.nats.syncInterval" in notes({"queue.nats.syncInterval": "10s"})
    assert "WARNING: queue.nats.persistence" in notes({"queue.nats.persistence.enabled": False})


def test_an_older_nats_takes_the_settings_without_the_sync_interval(tmp_path):
    release = Release({"queue.nats": {"syncInterval": "", "persistence": {"size": "4.5G"}}})
    file = initialize(release, "queue", tmp_path / "queue", "token")
    assert "max_file_store: 4500000000\n" in file.read_text()
    assert release.container("queue")["args"] == ["--config", f"/run/queue/{file.name}"]
    subprocess.run([ROOT / ".tools/bin/nats-server", "-t", "--config", file], check=True)


def test_nats_listens_on_both_families(tmp_path):
    release = Release({"queue.nats.syncInterval": ""})
    file = initialize(release, "queue", tmp_path / "queue", "token")
    ports = dict(zip(["4222", "8222"], free_ports(2), strict=True))
    settings = re.sub(r"(?<=port: )\d+", lambda port: str(ports[port[0]]), file.read_text())
    file.write_text(settings.replace("/data", str(tmp_path)))
    command = [ROOT / ".tools/bin/nats-server", "--config", file]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Server is ready" in line for line in server.stderr)
            for port in ports.values():
                for host in ("127.0.0.1", "::1"):
                    socket.create_connection((host, port), timeout=10).close()
        finally:
            server.kill()


def test_one_server_keeps_what_kubernetes_does_not_let_an_upgrade_change():
    release = Release()
    spec = release.spec("StatefulSet", "queue")
    assert (spec["replicas"], spec["serviceName"]) == (1, "queue")
    assert "volumeClaimTemplates" not in spec
    assert release.flags("triggers", "--queue-replicas") == ["1"]


def test_each_of_three_servers_has_a_copy_of_the_streams_on_a_claim_of_its_own():
    claim = {"size": "5Gi", "storageClass": "fast"}
    release = Release({"queue.nats": {"replicas": 3, "persistence": claim}})
    spec = release.spec("StatefulSet", "queue")
    assert (spec["replicas"], release.flags("triggers", "--queue-replicas")) == (3, ["3"])
    (template,) = spec["volumeClaimTemplates"]
    assert template["spec"] == {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "fast",
        "resources": {"requests": {"storage": "5Gi"}},
    }
    volumes = [volume["name"] for volume in release.pod("queue")["volumes"]]
    mounts = [mount["name"] for mount in release.container("queue")["volumeMounts"]]
    assert mounts == [*volumes, template["metadata"]["name"]]
    assert release.names("PersistentVolumeClaim") == {"fissile-archives"}


def test_three_servers_find_each_other_before_they_are_ready_and_want_the_token(tmp_path):
    release = Release({"queue.nats": {"replicas": 3, "syncInterval": ""}})
    name = release.spec("StatefulSet", "queue")["serviceName"]
    service = release.spec("Service", name)
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    token = initialize(release, "triggers", tmp_path / "triggers", "first").read_text()
    file = initialize(release, "queue", tmp_path / "queue", "first")
    assert f'authorization {{ user: route, password: "{token}" }}' in file.read_text()
    assert re.findall(r'"nats://(.*)"', file.read_text()) == [
        f"route:{token}@queue-{index}.{name}.{NAMESPACE}.svc:6222" for index in range(3)
    ]
    env = {variable["name"]: "queue-0" for variable in release.container("queue")["env"]}
    subprocess.run([ROOT / ".tools/bin/nats-server", "-t", "--config", file], env=env, check=True)


def test_the_users_nats_takes_the_place_of_the_charts():
    release = Release({"queue": {"name": "blue", "external": {**OWN_NATS, "replicas": 3}}})
    assert "component: queue" not in release.text
    assert "initContainers" not in release.pod("triggers")
    flags = ["--queue-url", "--queue-name", "--queue-replicas"]
    assert [release.flags("triggers", f) for f in flags] == [[OWN_NATS["url"]], ["blue"], ["3"]]
    assert mounted_at(release, "--queue-secret-dir")["secret"] == {"secretName": "mine"}


def test_a_nats_that_wants_no_credential_is_given_none():
    release = Release({"queue.external.url": OWN_NATS["url"]})
    assert release.flags("triggers", "--queue-secret-dir") == []
    assert "volumes" not in release.pod("triggers")


@pytest.mark.parametrize("queue", [{}, {"external": {"url": OWN_NATS["url"]}}])
def test_the_default_kafka_has_its_brokers_and_its_secret(queue):
    assert "--kafka" not in Release({"queue": queue}).text
    release = Release({"triggers.kafka": EVERYTHING["triggers.kafka"], "queue": queue})
    assert release.flags("triggers", "--kafka-brokers") == ["one.example.test:9092,[fd00::1]:9092"]
    assert mounted_at(release, "--kafka-secret-dir")["secret"] == {"secretName": "kafka"}


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ({}, ["1000000", "1073741824"]),
        ({"maxCalls": 5_000_000_000, "maxSize": "1.5Ki"}, ["5000000000", "1536"]),
        ({"maxCalls": 1, "maxSize": "2M"}, ["1", "2000000"]),
        ({"maxSize": "1Ti", "external": OWN_NATS}, ["1000000", "1099511627776"]),
    ],
)
def test_the_queues_bounds_are_whole_numbers(queue, expected):
    release = Release({"queue": queue})
    flags = ["--queue-max-calls", "--queue-max-bytes"]
    assert [value for flag in flags for value in release.flags("triggers", flag)] == expected


def test_a_replica_leaves_the_service_before_it_stops_and_is_not_killed_while_it_drains():
    release = Release({"triggers": {"drainDelaySeconds": 20, "drainTimeoutSeconds": 300}})
    strategy = release.spec("Deployment", "triggers")["strategy"]
    assert strategy["rollingUpdate"]["maxUnavailable"] == 0
    assert release.container("triggers")["lifecycle"] == {"preStop": {"sleep": {"seconds": 20}}}
    assert release.flags("triggers", "--drain-timeout") == ["300s"]
    assert release.pod("triggers")["terminationGracePeriodSeconds"] > 320


def test_an_upgrade_stops_until_the_crd_of_every_kind_is_applied():
    def upgrade(*kinds):
        known = (f"--api-versions=fission.io/v1/{kind}" for kind in kinds)
        return helm("template", "fissile", "--is-upgrade", *known)

    applied = ["Environment", "Package", "Function", "HTTPTrigger", "CanaryConfig", "TimeTrigger"]
    assert "kubectl apply" in upgrade(*applied).stderr
    applied += ["MessageQueueTrigger", "KubernetesWatchTrigger"]
    for kind in ("FunctionVersion", "FunctionAlias"):
        assert f"lacks the kind {kind}" in upgrade(*applied).stderr
        applied.append(kind)
    assert [upgrade(*applied).returncode, upgrade().returncode] == [0, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, []),
        ({"asyncHeaderOnAllRoutes": True}, ["--async-header"]),
        ({"asyncHeader": False}, ["--no-async-header"]),
        ({"asyncHeader": False, "asyncHeaderOnAllRoutes": True}, ["--no-async-header"]),
    ],
)
def test_the_async_header_is_up_to_each_route_unless_the_install_decides(values, expected):
    release = Release({f"router.{key}": value for key, value in values.items()})
    flags = ["--async-header", "--no-async-header"]
    assert [flag for flag in flags if release.flags("router", flag)] == expected
