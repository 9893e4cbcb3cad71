"""Requests that schemathesis makes from docs/openapi.json get no 5xx, and answers that match it.

`FISSILE_OPENAPI_SECONDS=120` runs for that long, and `FISSILE_OPENAPI_SEED` gives other requests.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.harness.clients import ROOT

pytestmark = pytest.mark.one_machine("its server must have no network")

# All that is started in them ends with the run.
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
ENDLESS = "/v2/functions/{name}/logs/follow"


def test_generated_requests_get_documented_answers(tmp_path):
    tried = subprocess.run([*NAMESPACES, "true"], capture_output=True, text=True)
    if tried.returncode != 0:
        pytest.skip(f"left out, for want of a network namespace: {tried.stderr}")
    seconds, report = os.environ.get("FISSILE_OPENAPI_SECONDS"), tmp_path / "report.json"
    options = {
        "--seed": os.environ.get("FISSILE_OPENAPI_SEED", "1"),
        "--phases": "fuzzing",
        "--max-examples": "20" if seconds else "2",
        "--exclude-path": ENDLESS,
        "--request-timeout": "60",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--warnings": "off",
        "--report-json-path": report,
    } | ({"--max-time": seconds} if seconds else {})
    words = [*NAMESPACES, sys.executable, "-m", "tests.e2e.generated", tmp_path, "--no-shrink"]
    words += [word for pair in options.items() for word in pair]
    assert subprocess.run(words, cwd=ROOT).returncode == 0
    operations = json.loads(report.read_text())["operations"]
    assert operations["tested"] == operations["total"] - 1
