"""A watch on config maps, a test's changes to them, and the events that must follow."""

import json

from tests.cluster.manifests import await_condition
from tests.harness.clients import wait_until


def watch(function, kind, *flags):
    """Has a recorder watch the objects that are labelled with its name. Gives the watch's name."""
    name = f"{function.name}-{kind.lower()}"
    target = ["--function", function.name, "--selector", f"test={function.name}"]
    function.install.cli("watch", "create", "--name", name, "--type", kind, *target, *flags)
    return name


def labelled(function, name, **members):
    return {"metadata": {"name": name, "labels": {"test": function.name}}, **members}


def event(call):
    """Its type, the object's name, and the annotation `step` if there is one."""
    metadata = json.loads(call.body)["metadata"]
    step = metadata.get("annotations", {}).get("step")
    return call.headers["x-kubernetes-event-type"], metadata["name"], step


def annotate(objects, kind, name, step):
    objects.patch(kind, name, {"metadata": {"annotations": {"step": step}}})


class Changes:
    def __init__(self, function, *flags):
        self.function, self.objects, self.expected = function, function.install.objects, []
        self.watch = watch(function, "configmap", *flags)
        await_condition(function.install, "kuberneteswatchtriggers", self.watch, "Ready", "True")

    def add(self):
        name = f"{self.function.name}-{len(self.expected):03}"
        self.objects.create("configmaps", labelled(self.function, name))
        self.expected.append(("ADDED", name, None))
        return name

    def come_and_go(self):
        """Changes that only a watch can see, since they leave nothing for a list."""
        name = self.add()
        for step in "12":
            annotate(self.objects, "configmaps", name, step)
            self.expected.append(("MODIFIED", name, step))
        self.objects.delete("configmaps", name)
        self.expected.append(("DELETED", name, step))

    def assert_delivered(self):
        """Each in its turn. A repetition has the same id, and comes before the next event."""

        def arrived():
            calls = self.function.calls()
            return self.expected[-1] in map(event, calls) and calls

        calls = wait_until(arrived, f"the event {self.expected[-1]}", 90)
        previous = [None, *(call.id for call in calls)]
        firsts = [call for call, id in zip(calls, previous, strict=False) if call.id != id]
        assert list(map(event, firsts)) == self.expected
