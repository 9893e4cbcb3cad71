"""A cold start that takes a pool's process at an awkward moment."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.install import EXAMPLES
from tests.e2e.traffic import call
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("it holds up the pool's processes")


def test_a_start_takes_another_process_if_its_own_is_killed(server, name):
    server.add_environment(name, "--poolsize", "1")
    (spare,) = server.await_pool(name, 1)
    server.deploy(name, "--no-wait", env=name)
    os.killpg(server.process_of(spare), signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call, server, name, method="POST")
        wait_until(lambda: spare not in server.warm(name), "the start to take it")
        server.kill_instance(spare)
        assert answer.result()["instance"] != spare


def test_a_function_is_not_loaded_while_the_pool_asks_whether_its_runtime_is_up(server, name):
    slow_probe = """
        if self.path == "/healthz":
            __import__("time").sleep(2)
            if self.template:
                Handler.template = Template("probed")
        # Once a function"""
    source = (EXAMPLES / "own-environment/runtime").read_text()
    runtime = server.write("runtime", source.replace("\n        # Once a function", slow_probe))
    assert runtime.read_text() != source
    runtime.chmod(0o755)
    server.add_environment(name, "--poolsize", "1", image=str(runtime))
    server.deploy(name, env=name, code=server.write("page", "as it is"))
    # By the time that its successor has been probed, so has it.
    server.await_pool(name, 1)
    assert server.get(f"/{name}")[2] == b"as it is"
