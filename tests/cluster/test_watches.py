"""Watch triggers: which kinds and objects they see, and what their functions get."""

import json

import pytest

from tests.cluster.changes import Changes, annotate, event, labelled, watch
from tests.cluster.manifests import await_condition, kubectl, reference, resource
from tests.e2e.install import assert_refused
from tests.harness.clients import wait_until

WATCHES = "kuberneteswatchtriggers"
# None of these comes to run a container.
POD = {"containers": [{"name": "main", "image": "absent"}], "nodeSelector": {"absent": "true"}}
TEMPLATE = {"metadata": {"labels": {"app": "none"}}, "spec": POD}
JOB = {"suspend": True, "template": {"spec": {**POD, "restartPolicy": "Never"}}}
DEPLOYMENT = {"replicas": 0, "selector": {"matchLabels": {"app": "none"}}, "template": TEMPLATE}
# How a trigger spells the kind; the kind, its apiVersion, and a spec. The last is not Fission's.
KINDS = {
    "pod": ("Pod", "v1", POD),
    "SERVICE": ("Service", "v1", {"clusterIP": "None"}),
    "rc": ("ReplicationController", "v1", {"replicas": 0, "template": TEMPLATE}),
    "Job": ("Job", "batch/v1", JOB),
    "deployments.apps": ("Deployment", "apps/v1", DEPLOYMENT),
}


@pytest.fixture
def function(server, recorder):
    yield recorder()
    server.objects.delete_all(WATCHES)
    server.cli("fn", "dlq", "purge")


def test_each_kind_gives_what_exists_and_then_its_changes(server, name, function):
    def await_event(kind, *expected):
        def found():
            calls = (c for c in function.calls() if c.headers["x-kubernetes-object-type"] == kind)
            return next((call for call in calls if event(call) == expected), None)

        return wait_until(found, f"{expected} of a {kind}")

    for spelling, (kind, _, spec) in KINDS.items():
        server.objects.create(f"{kind.lower()}s", labelled(function, name, spec=spec))
        watch(function, spelling)
    for kind, version, _ in KINDS.values():
        call, plural = await_event(kind, "ADDED", name, None), f"{kind.lower()}s"
        assert (call.method, call.headers["content-type"]) == ("POST", "application/json")
        sent = json.loads(call.body)
        assert (sent["apiVersion"], sent["kind"]) == (version, kind)
        assert sent["metadata"]["uid"] == server.objects.get(plural, name)["metadata"]["uid"]
        annotate(server.objects, plural, name, "1")
        server.objects.delete(plural, name)
    for kind, _, _ in KINDS.values():
        await_event(kind, "MODIFIED", name, "1")
        await_event(kind, "DELETED", name, "1")
    for found in server.objects.select(WATCHES):
        for condition in ("Subscribed", "Ready", "Delivering"):
            await_condition(server, WATCHES, found["metadata"]["name"], condition, "True")


def test_only_objects_with_the_labels_and_in_the_namespace_are_seen(server, name, function):
    changes = Changes(function)
    elsewhere = server.release.kubernetes.objects(server.add_namespace("elsewhere"))
    elsewhere.create("configmaps", labelled(function, name))
    server.objects.create("configmaps", {"metadata": {"name": name, "labels": {"test": "other"}}})
    changes.add()
    for value, seen_as in ((function.name, "ADDED"), (None, "DELETED")):
        server.objects.patch("configmaps", name, {"metadata": {"labels": {"test": value}}})
        changes.expected.append((seen_as, name, None))
    changes.assert_delivered()


def test_events_wait_in_order_for_a_function_that_fails(server, function):
    function.answer(500)
    backoff = ["--retry-backoff", "20ms", "--retry-backoff-cap", "200ms"]
    changes = Changes(function, *backoff, "--maxretries", "1000")
    for _ in range(3):
        changes.come_and_go()
    failing = await_condition(server, WATCHES, changes.watch, "Delivering", "False")
    assert failing["reason"] == "CallFailed"
    assert set(map(event, function.await_calls(3))) == {changes.expected[0]}
    function.answer(200)
    changes.assert_delivered()
    assert function.dead_letters() == []


def test_an_event_without_retries_left_is_a_dead_letter_and_the_next_go_on(server, function):
    function.answer(500)
    changes = Changes(function, "--retry-backoff", "20ms", "--maxretries", "1")
    changes.add()
    (letter,) = function.await_dead_letters(1)
    assert function.dead_letters(queue="watch") == [letter]
    assert (letter["reason"], letter["attempts"]) == ("RetriesExhausted", 2)
    function.answer(200)
    changes.add()
    changes.assert_delivered()
    server.cli("fn", "dlq", "redrive", "--id", letter["id"])
    assert event(function.await_calls(3, letter["id"])[-1]) == changes.expected[0]


def test_a_deleted_watch_sends_no_more(server, recorder, function):
    deleted, kept = Changes(function), Changes(recorder())
    deleted.add()
    deleted.assert_delivered()
    server.cli("watch", "delete", "--name", deleted.watch)
    # Triggers are taken up in order, so the deletion has been once a later one is ready.
    await_condition(server, WATCHES, watch(kept.function, "job"), "Ready", "True")
    deleted.add()
    kept.come_and_go()
    kept.assert_delivered()
    assert len(function.calls()) == 1


def test_a_watch_is_not_ready_without_its_function(server, function):
    name = Changes(function).watch
    server.cli("fn", "delete", "--name", function.name)
    assert await_condition(server, WATCHES, name, "Ready", "False")["reason"] == "FunctionNotFound"
    await_condition(server, WATCHES, name, "Subscribed", "True")


def test_the_cli_refuses_secrets(server, name):
    flags = ["--name", name, "--function", name, "--type", "secrets"]
    assert_refused(server.run("watch", "create", *flags), "spec.type")


@pytest.mark.parametrize(
    ("spec", "fragment"),
    [
        ({"type": "Secret"}, "spec.type"),
        ({"type": "pod", "namespace": "default"}, "spec.namespace"),
        ({"type": "serviceaccounts"}, "serviceaccounts"),
        ({"type": "nodes"}, "namespace"),
        ({"type": "widgets.example.test"}, "widgets.example.test"),
    ],
    ids=["secrets", "another-namespace", "not-granted", "cluster-wide", "unknown"],
)
def test_a_watch_that_cannot_run_says_why(server, name, spec, fragment):
    spec = {"namespace": server.namespace, "functionref": reference(name), **spec}
    kubectl(server, "apply", resource("KubernetesWatchTrigger", name, spec))
    refusal = await_condition(server, WATCHES, name, "Ready", "False")
    assert refusal["reason"] == ("Invalid" if "spec." in fragment else "WatchStartFailed")
    assert fragment in refusal["message"]
    server.objects.delete(WATCHES, name)
