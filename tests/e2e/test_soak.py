"""A minute of the soak: each fault once, under mixed traffic and deploys."""

import subprocess
import sys

import pytest

from tests.harness.clients import ROOT


@pytest.mark.slow
@pytest.mark.one_machine("a cluster takes minutes to recover from its faults; see docs/soak.md")
def test_a_minute_of_faults_breaks_no_promise(tmp_path):
    command = [sys.executable, "-m", "loadtest.soak", "--seconds=60", "--logs", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    logs = "".join(log.read_text()[-5000:] for log in tmp_path.iterdir())
    assert done.returncode == 0, done.stdout + done.stderr + logs
