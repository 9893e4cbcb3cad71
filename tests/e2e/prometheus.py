"""A real Prometheus on a free loopback port, its `promtool`, and what they read."""

import contextlib
import json
import re
import signal
import subprocess
import time
from urllib.parse import urlencode, urlsplit

from tests.harness.brokers.broker import program
from tests.harness.clients import fetch, wait_until

FORMATS = ("classic", "native")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def promtool(*words, stdin=""):
    """What it says if it has something to object to, and otherwise nothing."""
    done = subprocess.run(
        [program("promtool"), *words], input=stdin, capture_output=True, text=True, timeout=60
    )
    return f"{done.stdout}{done.stderr}status {done.returncode}" if done.returncode else ""


class Scrape:
    """`types` has each family's type by its name, and `samples` names, labels and values."""

    def __init__(self, text):
        self.text = text
        self.types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
        self.samples = [
            (name, {k: json.loads(f'"{v}"', strict=False) for k, v in LABEL.findall(labels)}, value)
            for name, labels, value in re.findall(r"^(\w+)(.*) (\S+)$", text, re.MULTILINE)
        ]

    def series(self, name, **wanted):
        """The labels and the value of each that has these labels."""
        named = ((labels, float(value)) for found, labels, value in self.samples if found == name)
        return [(labels, value) for labels, value in named if wanted.items() <= labels.items()]

    def total(self, name, **wanted):
        return sum(value for _, value in self.series(name, **wanted))

    def mentions(self, text):
        """The names of the samples with this text in a label."""
        return {name for name, labels, _ in self.samples if any(text in v for v in labels.values())}

    def assert_valid(self):
        assert promtool("check", "metrics", stdin=self.text) == ""
        # `promtool` lets a series through that is there twice, and Prometheus then drops samples.
        keys = [(name, *sorted(labels.items())) for name, labels, _ in self.samples]
        assert len(set(keys)) == len(keys)


class Prometheus:
    def __init__(self, folder, native=False):
        """With `native` it asks for protobuf, and so gets native histograms."""
        self.config, self.log = folder / "prometheus.yml", folder / "log"
        self.config.write_text("{}")
        flags = [f"--config.file={self.config}", f"--storage.tsdb.path={folder / 'data'}"]
        flags.append("--web.listen-address=127.0.0.1:0")
        flags += ["--enable-feature=native-histograms"] if native else []
        with self.log.open("w") as log:
            self.process = subprocess.Popen([program("prometheus"), *flags], stdout=log, stderr=log)
        try:
            self.url = f"http://{wait_until(self._address, 'the address of Prometheus')}"
            wait_until(lambda: fetch(self.url, "/-/ready")[0] == 200, "Prometheus to be ready")
        except BaseException:
            self.close()
            raise

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r'"Listening on".* address=(\S+)\s', self.log.read_text())
        return found and found[1]

    def scrape(self, *urls, interval="200ms"):
        """It takes up a new target within about five seconds."""
        targets = [{"targets": [urlsplit(url).netloc for url in urls]}]
        job = {"job_name": "fissile", "scrape_interval": interval, "static_configs": targets}
        self.config.write_text(json.dumps({"scrape_configs": [job]}))
        self._targets = len(urls)
        self.process.send_signal(signal.SIGHUP)

    def query(self, expression):
        """The labels and the value of each series."""
        status, _, body = fetch(self.url, f"/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, (expression, body)
        return [(s["metric"], float(s["value"][1])) for s in json.loads(body)["data"]["result"]]

    def catch_up(self):
        """Waits for a scrape of every target that began after now."""
        fresh = f"min(timestamp(up)) > {time.time()} and sum(up) == {self._targets}"
        wait_until(lambda: self.query(fresh), "a new scrape")

    def close(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def scraping_both_ways(folder, *urls, interval):
    """A Prometheus for each of `FORMATS`, by its name."""
    with contextlib.ExitStack() as stack:
        scrapers = {}
        for form in FORMATS:
            (folder / form).mkdir()
            scrapers[form] = Prometheus(folder / form, native=form == "native")
            stack.callback(scrapers[form].close)
            scrapers[form].scrape(*urls, interval=interval)
        yield scrapers


def catch_up(scrapers):
    for prometheus in scrapers.values():
        prometheus.catch_up()
