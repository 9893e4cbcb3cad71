"""The logger's DaemonSet, a real InfluxDB, and `fn log` reading from there."""

import contextlib
import json
from pathlib import Path

import pytest

from tests.cluster.edge import dial
from tests.cluster.networking import secret
from tests.e2e.building import in_background
from tests.e2e.dashboard import metrics_of_alerts, undocumented
from tests.e2e.fixtures import running
from tests.e2e.install import BROKEN
from tests.e2e.prometheus import Scrape
from tests.e2e.traffic import call, send
from tests.harness.clients import fetch, wait_until
from tests.harness.influxdb import InfluxDb
from tests.harness.kubernetes import is_ready, name_of
from tests.harness.release import METRICS_PORT

pytestmark = pytest.mark.alone

DATABASE = "function-logs"
LOGGER = {"app.kubernetes.io/component": "logger"}


class Talker:
    """A function, and all that it has printed."""

    def __init__(self, site, name):
        self.site, self.name, self.said = site, name, ["started"]
        code = Path(__file__).with_name("talker.py")
        site.deploy(
            name, "--minscale", "1", "--maxscale", "1", "--no-wait", kind="container", code=code
        )

    def write(self, content):
        assert self.site.get(f"/{self.name}", method="POST", body=content)[0] == 204

    def say(self, *lines):
        self.write("".join(f"{line}\n" for line in lines).encode())
        self.said += lines

    def count(self, lines, width=0):
        self.say(*(str(len(self.said) + index).ljust(width, ".") for index in range(lines)))

    def pod(self):
        (pod,) = self.site.objects.select("pods", functionName=self.name)
        return pod

    def rotate(self):
        """Goes on printing until the kubelet has moved the file, and a little after."""
        path = f"/api/v1/namespaces/{self.site.namespace}/pods/{name_of(self.pod())}/log"

        def head():
            return self.site.release.kubernetes.request("GET", f"{path}?limitBytes=20")

        def has_moved():
            self.count(30, 4000)
            return head() != before

        before = head()
        self.count(300, 4000)
        wait_until(has_moved, "the log to be rotated")
        self.count(3)

    def log(self, *flags):
        return self.site.cli("fn", "log", "--name", self.name, *flags).splitlines()

    def assert_logged(self):
        """Each line is there once, and in its order."""
        self.count(1)
        wait_until(lambda: self.log("--recordcount", "1") == self.said[-1:], "the last line")
        assert [line[:20] for line in self.log("--since", "1h")] == [s[:20] for s in self.said]


@pytest.fixture(scope="module")
def site(release, tmp_path_factory):
    release.need_network()
    with running(release, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def talkers(site):
    """They are older than the logger, and until it comes their logs are read from the pods."""
    talkers = {name: Talker(site, name) for name in ("steady", "awkward", "brief")}
    for talker in talkers.values():
        talker.assert_logged()
    return talkers


@pytest.fixture(scope="module")
def influxdb(release, site, talkers, tmp_path_factory):
    with dial(site) as connection:
        address = connection.getsockname()[0]
    with contextlib.ExitStack() as stack:
        influxdb = InfluxDb(tmp_path_factory.mktemp("influxdb"), address)
        stack.callback(influxdb.close)
        release.objects.create("secrets", secret("influxdb", influxdb.account))
        stack.callback(release.objects.delete, "secrets", "influxdb")
        unset = 'logger.influxdb={"url":"","secret":""}'
        stack.callback(release.upgrade, "logger.enabled=false", unset)
        place = {
            "url": influxdb.url,
            "database": DATABASE,
            "secret": "influxdb",
            "retention": "48h",
        }
        release.upgrade("logger.enabled=true", f"logger.influxdb={json.dumps(place)}")
        await_loggers(release)
        yield influxdb


def await_loggers(release):
    def ready():
        pods = release.objects.select("pods", **LOGGER)
        return all(map(is_ready, pods)) and pods

    return wait_until(ready, "the loggers")


@contextlib.contextmanager
def without_loggers(release):
    def select(value):
        change = {"spec": {"template": {"spec": {"nodeSelector": {"nowhere": value}}}}}
        release.objects.patch("daemonsets", "logger", change)

    select("true")
    try:
        wait_until(lambda: not release.objects.select("pods", **LOGGER), "the loggers to end")
        yield
    finally:
        select(None)


def test_it_makes_its_database_and_copies_what_was_printed_before_it_came(site, talkers, influxdb):
    talkers["steady"].assert_logged()
    (policy,) = influxdb.query("SHOW RETENTION POLICIES", DATABASE)
    assert policy["duration"] == "48h0m0s"
    where = f"WHERE \"namespace\" = '{site.namespace}' AND \"function\" = 'steady'"
    rows = influxdb.query(f"SELECT * FROM log {where}", DATABASE)
    pod = name_of(talkers["steady"].pod())
    assert [(r["instance"], r["text"]) for r in rows] == [(pod, s) for s in talkers["steady"].said]


def test_a_pools_pod_is_followed_from_before_the_load_even_if_that_fails(site, influxdb):
    for name, on_load in (("sound", ""), ("broken", BROKEN)):
        code = site.probe(on_load=f"print('loading {name}', flush=True); {on_load}")
        site.deploy(name, "--no-wait", code=code)
    call(site, "sound", say="called")
    assert send(site, "broken").status == 503

    def log(name):
        return site.cli("fn", "log", "--name", name, "--since", "1h")

    wait_until(lambda: "called\n" in log("sound"), "the call's line")
    wait_until(lambda: "RuntimeError: no database" in log("broken"), "the traceback")
    assert [name for name in ("sound", "broken") if f"loading {name}\n" in log("sound")] == [
        "sound"
    ]
    assert "loading broken\n" in log("broken")


def test_the_instances_of_one_pod_and_a_functions_versions_are_told_apart(site, influxdb):
    site.add_environment("shared", "--poolsize", "1", "--instances-per-pod", "4")
    for name in ("left", "right"):
        site.deploy(name, "--concurrency", "1", env="shared")
    site.cli("fn", "publish", "--name", "left")
    site.cli("fn", "test", "--name", "left:left-v1", "--query", "say=published")
    assert len({call(site, name, say=name)["instance"] for name in ("left", "right")}) == 1
    # More than the container runtime keeps in one line of its file.
    long = "r" * 20_000
    call(site, "right", say=f"{long}\nend")

    def log(name, *flags):
        return site.cli("fn", "log", "--name", name, "--since", "1h", *flags).split()

    wait_until(lambda: "end" in log("right") and "left" in log("left"), "the last lines")
    assert "".join(log("right")) == f"right{long}end"
    assert (log("left"), log("left", "--version", "v1")) == (["published", "left"], ["published"])


def test_awkward_text_survives_and_can_be_searched_for(site, talkers, influxdb):
    talker = talkers["awkward"]
    texts = ['a "quoted", b=c d', "back\\slash\\", '\\"', "\\n", "it's /a.*b/ $x", "<b>é☃</b>"]
    talker.say(*texts, "", "  indented\t", "same", "same")
    talker.assert_logged()
    for text in texts:
        assert talker.log("--filter", text) == [line for line in talker.said if text in line]

    long = "".join(f"{number}é" for number in range(20_000))
    talker.write(b"bad \xff\xfe bytes\n" + long.encode() + b"\nend\n")
    wait_until(lambda: talker.log("--recordcount", "1") == ["end"], "the last line")
    lines = site.read(f"functions/{talker.name}/logs?count=1000")[len(talker.said) :]
    bad, *pieces, _ = (line["text"] for line in lines)
    assert (bad, "".join(pieces)) == ("bad \ufffd\ufffd bytes", long)


def test_no_line_is_lost_or_doubled_by_a_rotation(talkers, influxdb):
    talkers["steady"].rotate()
    talkers["steady"].assert_logged()


def test_nor_by_an_outage_in_which_the_logger_ends_and_the_file_moves(release, talkers, influxdb):
    talker = talkers["steady"]
    influxdb.close()
    try:
        talker.count(100)
        refused = talker.site.run("fn", "log", "--name", talker.name)
        assert (refused.returncode, "InfluxDB" in refused.stderr) == (1, True)
        wait_until(lambda: talker.said[-1] in talker.log("--dbtype", "kubernetes"), "the pod's log")
        with without_loggers(release):
            talker.rotate()
        await_loggers(release)
        talker.count(100)
    finally:
        influxdb.start()
    talker.assert_logged()


def test_a_log_is_followed_through_a_crash_and_read_after_its_pod_is_gone(site, talkers, influxdb):
    def told(lines):
        """The kubelet may start the container again before its pod is replaced."""
        ended = "[fissile] the instance "
        return [line for line in lines if line != "started" and not line.startswith(ended)]

    talker = talkers["brief"]
    talker.say("red one", "green one")
    first = name_of(talker.pod())
    with in_background(site, "fn", "log", "--name", talker.name, "--follow") as (_, printed):
        talker.write(b"exit")
        talker.said.append("exit")
        of_first = told(talker.said)
        wait_until(lambda: not site.objects.find("pods", first), "the pod to be replaced")
        # Lines of one write share a millisecond, which is as fine as a line's time is told.
        talker.say("red two")
        wait_until(lambda: "red two\n" in printed(), "the new pod's first line")
        talker.say("red three", "last")
        wait_until(lambda: "last\n" in printed(), "the last line")
        assert told(printed().splitlines()) == told(talker.said)
        assert "[fissile] the instance exited with status 1" in printed()

    assert told(talker.log("--pod", first)) == of_first
    assert talker.log("--filter", "red", "--recordcount", "2") == ["red two", "red three"]
    (line,) = site.read(f"functions/{talker.name}/logs?filter=three")
    assert told(talker.log("--since", line["time"])) == ["red three", "last"]


def test_its_metrics_are_those_that_the_alerts_read_and_tell_of_no_loss(release, influxdb):
    for pod in await_loggers(release):
        scrape = Scrape(fetch(*release.reach(pod, METRICS_PORT), "/metrics")[2].decode())
        scrape.assert_valid()
        assert undocumented(scrape) == set()
        for name in (name for name in metrics_of_alerts() if name.startswith("fissile_logger_")):
            assert scrape.series(name) == [({}, 0)]
