"""A user who keeps running commands of each kind, and tries one that fails a second time."""

import contextlib
import os
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.building import source_flags
from tests.harness.clients import binary


class User:
    """Has only a kubeconfig. `function` is a warm one to ask about."""

    def __init__(self, site, function):
        self.site, self.function, self.repeated = site, function, []
        self.env = {key: value for key, value in os.environ.items() if key not in site.client_env}
        self.env["FISSILE_DATA_DIR"] = str(site.folder)
        self.env["FISSION_DEFAULT_NAMESPACE"] = site.namespace

    def _try(self, words):
        command = [binary(), *words]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=300)

    def run(self, *words):
        first = self._try(words)
        if first.returncode == 0:
            return first.stdout
        self.repeated.append((words[:2], first.stderr))
        second = self._try(words)
        # The first may have been carried out, and only its answer lost.
        assert second.returncode == 0 or "already exists" in second.stderr, (first, second)
        return second.stdout

    def _create_and_call(self, name, *source):
        self.run("fn", "create", "--name", name, "--env", "python", "--idletimeout", "1", *source)
        assert self.run("fn", "test", "--name", name) == name

    def deploy_an_archive(self):
        name = f"archive-{uuid.uuid4().hex[:8]}"
        self._create_and_call(name, "--deploy", self.site.large_zip(f"def main(): return {name!r}"))

    def build(self):
        name = f"built-{uuid.uuid4().hex[:8]}"
        self._create_and_call(name, *source_flags(self.site, answer=name))

    def read_resources(self):
        assert self.function in self.run("fn", "list")

    def read_instances(self):
        assert "Running" in self.run("fn", "pods", "--name", self.function)

    def read_dead_letters(self):
        self.run("fn", "dlq", "list")

    @contextlib.contextmanager
    def at_work(self):
        """Each task begins at once, and is repeated until the context ends."""
        tasks = [self.deploy_an_archive, self.build]
        tasks += [self.read_resources, self.read_instances, self.read_dead_letters]
        done = threading.Event()

        def repeat(task):
            task()
            while not done.wait(2):
                task()

        with ThreadPoolExecutor(len(tasks)) as pool:
            results = pool.map(repeat, tasks)
            try:
                yield
            finally:
                done.set()
            list(results)
