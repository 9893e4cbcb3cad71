"""Reading what wrk, h2load, /proc, Kubernetes and a server say."""

import pytest

from loadtest import tools
from loadtest.generators import Tally, parse_h2load, parse_wrk
from loadtest.openloop import parse_head
from loadtest.procfs import parent_in
from loadtest.workloads.cluster import writes_in

WRK = """\
Running 1s test @ http://127.0.0.1:8888/
  1 threads and 64 connections
Requests/sec:  40000.00
{"requests": 44000, "duration_us": 1100000, "p50_us": 900, "p99_us": 2500, \
"bad_statuses": 3, "socket_errors": 2}
"""

H2LOAD = """\
Application protocol: h2
finished in 1.00s, 5.00 req/s, 1.20KB/s
requests: 6 total, 9 started, 6 done, 3 succeeded, 3 failed, 1 errored, 0 timeout
status codes: 3 2xx, 0 3xx, 1 4xx, 1 5xx
"""


def test_wrk_summary() -> None:
    assert parse_wrk(WRK) == Tally(44000, 1.1, 900, 2500, bad_statuses=3, socket_errors=2)


def test_wrk_without_a_summary_is_a_failure() -> None:
    with pytest.raises(tools.Failure, match="Connection refused"):
        parse_wrk("unable to connect to 127.0.0.1:8888 Connection refused\n")


def test_h2load_summary_and_log() -> None:
    log = "".join(f"1700000000000000\t200\t{time}\n" for time in (300, 100, 200))
    assert parse_h2load(H2LOAD, log, 1) == Tally(6, 1, 200, 300, bad_statuses=2, socket_errors=1)


def test_h2load_that_fell_back_to_http_1_is_a_failure() -> None:
    with pytest.raises(tools.Failure, match="HTTP/2"):
        parse_h2load(H2LOAD.replace("protocol: h2", "protocol: http/1.1"), "", 1)


def test_a_process_name_may_hold_spaces_and_brackets() -> None:
    assert parent_in("41 (a) S 9 (b) R 17 41 41 0") == 17


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", (200, 5, True)),
        (b"HTTP/1.1 429 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n", (429, 0, False)),
    ],
)
def test_response_head(head: bytes, expected: tuple[int, int, bool]) -> None:
    assert parse_head(head) == expected


def test_a_missing_tool_says_how_to_install_it() -> None:
    with pytest.raises(tools.Failure, match="`make loadtest` installs it"):
        tools.find("no-such-load-generator")


def test_only_writes_that_fissile_could_have_made_are_counted():
    def series(verb, group, resource, subresource="", code=200):
        labels = f'group="{group}",resource="{resource}",subresource="{subresource}",verb="{verb}"'
        return f'apiserver_request_total{{code="{code}",{labels}}} 2'

    lines = [
        series("PATCH", "fission.io", "functions", "status"),
        series("PUT", "apps", "deployments"),
        series("PUT", "apps", "deployments", code=409),
        series("PUT", "apps", "deployments", "status"),
        series("PUT", "coordination.k8s.io", "leases"),
        series("WATCH", "", "pods"),
    ]
    assert writes_in("\n".join(lines)) == {"PATCH functions/status": 2, "PUT deployments": 4}
