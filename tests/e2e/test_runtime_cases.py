"""One table of cases, run against every runtime.

The functions are in runtime_cases/. Each does what `?case=` names, in its language's usual way.
"""

import http.client
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.e2e.confining import confined_by
from tests.e2e.fixtures import running
from tests.harness.clients import wait_until
from tests.protocol.certificates import Certificate

pytestmark = pytest.mark.one_machine("the runtimes are the same programs in a pod")

SOURCES = Path(__file__).with_name("runtime_cases")
HOST = "shop.test"
WORD = "thé€茶🍵"
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Runtime:
    image: str
    source: str
    entry_point: str = ""
    lacks: str = ""
    """The cases that its language or library has no means for."""


RUNTIMES = {
    "python": Runtime("python", "python/*", "with_flask.main"),
    "wsgi": Runtime("python", "python/*", "with_flask:app"),
    "fastapi": Runtime("fastapi", "python/*", "with_fastapi.main"),
    "asgi": Runtime("fastapi", "python/*", "with_fastapi:app"),
    "nodejs": Runtime("nodejs", "nodejs/*.cjs", "function", "file"),
    "express": Runtime("nodejs", "nodejs/*", "app", "file"),
    # A panic in a goroutine ends any Go program.
    "go": Runtime("go", "go/*", "Cases", "library background"),
    # And net/http closes the connection of a handler that panics.
    "go-server": Runtime("go", "go/*", "", "library background fail"),
    "php": Runtime("php", "php/*", "cases.php::cases", "background"),
    "php-site": Runtime("php", "php/*", "", "background"),
    "csharp": Runtime("dotnet", "csharp/*", "", "form file library"),
    "binary": Runtime("binary", "binary/*", "", "form file library background"),
    "rust": Runtime("rust", "rust/*", "", "path form file library"),
}
# Their builds download libraries.
SLOW = {"express", "rust"}


@dataclass(frozen=True)
class Case:
    name: str
    expected: str
    """A regular expression."""
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()
    secure: bool = False


def body_case(kind, body):
    return Case("body", body.hex(), body, (("Content-Type", kind),))


def command_case(command, expected):
    return Case("run", expected, command.encode(), (("Content-Type", "application/x-sh"),))


FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=cut"
PARTS = (
    f'--cut\r\nContent-Disposition: form-data; name="word"\r\n\r\n{WORD}\r\n'
    f'--cut\r\nContent-Disposition: form-data; name="file"; filename="{WORD}.txt"\r\n\r\n'
    "content\r\n--cut--\r\n"
).encode()
SIGNAL_SET = "exec sed -n 's/^Sig{}:.//p' /proc/self/status"
# The C library has two signals of its own, which posix_spawn leaves ignored.
NO_SIGNALS = "0000000[01][08]0000000\n0"

CASES = {
    "JSON as it was spaced": body_case("application/json", f'{{ "a" :"{WORD}\\u00e9"}}\n'.encode()),
    "a form as it was escaped": body_case(FORM, b"b=%c3%a9+1&a=%2F&a"),
    "a multipart body": body_case(MULTIPART, PARTS),
    "text that is not UTF-8": body_case("text/plain", b"th\xe9\r\n"),
    "every byte": body_case("application/octet-stream", bytes(range(256))),
    "a body too large for the link": body_case("application/octet-stream", bytes(range(256)) * 300),
    "the path": Case("path", f"/a b/{WORD}"),
    "the query": Case("query", WORD),
    "a header": Case("header", WORD, headers=(("X-Word", WORD),)),
    "a repeated header": Case("header", "a, ?b", headers=(("X-Word", "a"), ("x-word", "b"))),
    "a cookie": Case("cookie", WORD, headers=(("Cookie", f"a=b; word={WORD}"),)),
    "a form": Case("form", WORD, f"word={quote(WORD)}".encode(), (("Content-Type", FORM),)),
    "a file's name": Case("file", f"{WORD}.txt", PARTS, (("Content-Type", MULTIPART),)),
    "the scheme": Case("scheme", "http", headers=(("X-Forwarded-Proto", "https"),)),
    "the scheme over TLS": Case("scheme", "https", secure=True),
    "the host": Case("host", HOST),
    "the prefix": Case("prefix", "/shop/[a-z-]+", headers=(("X-Forwarded-Prefix", "/forged"),)),
    "a child's exit status": command_case("echo out; exit 7", "out\n7"),
    "a child ignores no signal": command_case(SIGNAL_SET.format("Ign"), NO_SIGNALS),
    "a child blocks no signal": command_case(SIGNAL_SET.format("Blk"), NO_SIGNALS),
    "a child inherits no descriptor": command_case("ls /proc/$$/fd; true", "0\n1\n2\n0"),
    "a child is told no key": command_case("env | grep -E '^(HTTP_X.)?FISSILE.*(KEY|_FD)='", "1"),
    "a child ends on SIGTERM": Case("stop", "15"),
    "the interpreter finds the function's code": Case("library", "found"),
}


class Site:
    """An install, with each runtime's function at /shop/<runtime> once it has been asked for."""

    def __init__(self, install):
        self.install = install
        self.environments, self.packages, self.functions = set(), {}, set()

    def publish(self, name):
        runtime, install = RUNTIMES[name], self.install
        if runtime.image not in self.environments:
            install.add_environment(runtime.image, "--poolsize", "0", image=runtime.image)
            self.environments.add(runtime.image)
        if (source := (runtime.image, runtime.source)) not in self.packages:
            flags = ["--env", runtime.image, "--src", SOURCES / runtime.source]
            install.cli("pkg", "create", "--name", name, *flags)
            self.packages[source] = name
        if name not in self.functions:
            entry_point = ["--entrypoint", runtime.entry_point] if runtime.entry_point else []
            install.cli(
                "fn", "create", "--name", name, "--pkg", self.packages[source], *entry_point
            )
            route = ["--function", name, "--prefix", f"/shop/{name}/", "--method", "POST"]
            install.cli("route", "create", "--name", name, *route)
            self.functions.add(name)

    def ask(self, name, case):
        self.publish(name)
        if case.secure:
            unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
            client = http.client.HTTPSConnection(
                "127.0.0.1", self.install.port("tls"), timeout=PATIENCE_SECONDS, context=unchecked
            )
        else:
            client = http.client.HTTPConnection("127.0.0.1", self.install.port(), PATIENCE_SECONDS)
        target = f"/shop/{name}/a%20b/{quote(WORD)}?case={case.name}&word={quote(WORD)}"
        client.putrequest("POST", target, skip_host=True)
        for header, value in [("Host", HOST), ("Content-Length", len(case.body)), *case.headers]:
            client.putheader(header, str(value).encode())
        client.endheaders(case.body)
        with client.getresponse() as response:
            answer = response.status, response.read().decode(errors="replace")
        client.close()
        return answer

    def run(self, name, command):
        status, text = self.ask(name, command_case(command, ""))
        assert status == 200, text
        return text


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    tls = ["--tls-addr", "127.0.0.1:0", *Certificate(folder, HOST).flags]
    with running(None, folder, *tls, python=False) as install:
        yield Site(install)


def runtimes_with(case):
    return [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name, runtime in RUNTIMES.items()
        if case not in runtime.lacks.split()
    ]


@pytest.mark.parametrize(
    ("runtime", "case"),
    [
        pytest.param(*each.values, case, marks=each.marks, id=f"{each.values[0]}: {title}")
        for title, case in CASES.items()
        for each in runtimes_with(case.name)
    ],
)
def test_case(shop, runtime, case):
    status, text = shop.ask(runtime, case)
    assert status == 200 and re.fullmatch(case.expected, text), (status, text[:500])


def assert_orphans_are_collected(site, runtime):
    orphans = [site.run(runtime, "sleep 0.1 >/dev/null 2>&1 & echo $!").split()[0] for _ in "abc"]
    # A zombie can still be signalled.
    remaining = f"for id in {' '.join(orphans)}; do kill -0 $id 2>/dev/null && echo $id; done; true"
    wait_until(lambda: site.run(runtime, remaining) == "0", "the orphans' end", timeout=10)


@pytest.mark.parametrize("runtime", runtimes_with("run"))
def test_a_command_in_the_background_leaves_no_zombie(shop, runtime):
    assert_orphans_are_collected(shop, runtime)


@pytest.fixture(scope="module")
def under_landlock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("landlock")
    with running(None, folder, python=False, prefix=confined_by("landlock")) as install:
        yield Site(install)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_nor_does_it_where_the_instance_is_not_process_1(under_landlock, runtime):
    assert_orphans_are_collected(under_landlock, runtime)


@pytest.mark.parametrize(
    ("runtime", "case"),
    [
        pytest.param(*each.values, case, marks=each.marks)
        for case in ("fail", "background")
        for each in runtimes_with(case)
    ],
)
def test_an_error_ends_at_most_its_own_request(shop, runtime, case):
    assert shop.run(runtime, "true") == "0"
    before = shop.install.instances(runtime)
    status, text = shop.ask(runtime, Case(case, ""))
    assert status == 500 or (case, status, text) == ("background", 200, "survived")
    assert shop.run(runtime, "true") == "0"
    assert shop.install.instances(runtime) == before
