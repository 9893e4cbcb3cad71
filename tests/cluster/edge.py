"""A namespace with Ingresses, whose Services lead to servers in the test's own process."""

import contextlib
import datetime
import http.client
import itertools
import socket
import ssl
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from tests.cluster import backend as program
from tests.cluster.backend import Backend
from tests.cluster.networking import (
    basic,
    endpoint_slice,
    ingress,
    path,
    rule,
    secret,
    service,
    tls_secret,
)
from tests.e2e.on_cluster import ClusterInstall
from tests.e2e.traffic import Answer
from tests.harness.clients import binary, wait_until
from tests.harness.kubernetes import name_of
from tests.harness.servers import Process
from tests.protocol.certificates import Certificate

MARKER = "marker"
# No IngressClass has this name, so the release leaves its Ingresses alone.
PRIVATE_CLASS = "private"
TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TRUSTING.check_hostname, TRUSTING.verify_mode = False, ssl.CERT_NONE


def dial(router, listener="router", server_name=None):
    url = urlsplit(router.addresses[listener])
    plain = socket.create_connection((url.hostname, url.port), timeout=30)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return TRUSTING.wrap_socket(plain, server_hostname=server_name) if listener == "tls" else plain


def presented(router, server_name):
    """The certificate that a handshake gives, if it gives one."""
    with contextlib.suppress(ssl.SSLError), dial(router, "tls", server_name) as connection:
        return connection.getpeercert(binary_form=True)


class Visitor(http.client.HTTPConnection):
    """One connection to a router, for one host. It is never opened again."""

    auto_open = False

    def __init__(self, router, host, secure=False):
        super().__init__("unused")
        self.sock, self.name = dial(router, "tls" if secure else "router", host), host

    def begin(self, target="/", method="GET", headers=None, body=None):
        self.request(method, target, body, {"Host": self.name, **(headers or {})})
        return self.getresponse()

    def ask(self, *words, **options):
        response = self.begin(*words, **options)
        return Answer(response.status, response.headers, response.read())


class Edge(ClusterInstall):
    """It starts with the Services `a`, `b` and `c`. Its hosts are under a domain of its own."""

    def __init__(self, release, folder):
        release.need_network()
        super().__init__(release, folder)
        self.routers = list(release.routers)
        self.cleanup, self.backends, self._syncs = contextlib.ExitStack(), {}, itertools.count()
        with dial(self) as connection:
            self.address = connection.getsockname()[0]
        for name in "abc":
            self.serve(name)

    @classmethod
    def open(cls, release, tmp_path_factory):
        """The body of a fixture."""
        with contextlib.closing(cls(release, tmp_path_factory.mktemp("edge"))) as edge:
            yield edge

    def close(self):
        try:
            self.cleanup.close()
        finally:
            super().close()

    def host(self, label=None):
        return f"{label or new_name()}.{self.namespace}.test"

    def backend(self, name, **options):
        self.backends[name] = Backend(name, (self.address, 0), **options)
        self.cleanup.callback(self.backends[name].close)
        return self.backends[name]

    def serve(self, name, *ports, **options):
        """A Service whose endpoints are these ports, or else a new back end of the same name.

        A slice has one number for each port's name, so each endpoint has its own: `<name>-<n>`.
        """
        self.objects.create("services", service(name))
        for index, port in enumerate(ports or [self.backend(name, **options).port]):
            new = endpoint_slice(f"{name}-{index}", name, self.address, {"http": port})
            self.objects.create("endpointslices", new)

    def add_function(self, name):
        """It reports as the back ends do."""
        flags = [*self.container_flags(Path(program.__file__)), "--env-var", f"VERSION={name}"]
        self.cli("fn", "run-container", "--name", name, "--minscale", "1", *flags)

    def certify(self, secret_name, host):
        (folder := self.folder / new_name()).mkdir()
        certificate = Certificate(folder, host)
        self.objects.create("secrets", tls_secret(secret_name, certificate))
        return certificate

    def renew(self, secret_name, certificate):
        certificate.renew()
        self.objects.patch("secrets", secret_name, tls_secret(secret_name, certificate))

    def publish(self, *ingresses):
        made = [self.objects.create("ingresses", new) for new in ingresses]
        self.sync()
        return made

    def expose(self, nginx=None, *paths, **spec):
        """Publishes an Ingress for a new host, whose first label is the Ingress's name."""
        name = new_name()
        self.publish(ingress(name, rule(self.host(name), *paths), nginx=nginx, **spec))
        return self.host(name)

    def sync(self):
        """Waits until every router has seen all that was written so far.

        Each kind comes by a watch of its own, in order. So one object of each is changed last, and
        a request succeeds only when a router has all four changes.
        """
        word = f"n{(count := next(self._syncs))}"
        auth = {"auth-type": "basic", "auth-secret": MARKER}
        marks = {
            "secrets": secret(MARKER, {"auth": f"{word}:{{PLAIN}}{word}"}),
            "services": service(MARKER, {word: 80}),
            "endpointslices": endpoint_slice(
                MARKER, MARKER, self.address, {word: self.backends["a"].port}
            ),
            "ingresses": ingress(
                MARKER, rule(self.host(MARKER), path(f"/{word}", MARKER, port=word)), nginx=auth
            ),
        }
        for kind, mark in marks.items():
            if count:
                self.objects.patch(kind, MARKER, mark)
            else:
                self.objects.create(kind, mark)
        self.await_reached("a", self.host(MARKER), f"/{word}", headers=basic(word, word))

    def ask(self, host, *words, router=None, secure=False, **options):
        """One request, by default to the first router. The rest is as for `Visitor.begin`."""
        with contextlib.closing(Visitor(router or self.routers[0], host, secure)) as visitor:
            return visitor.ask(*words, **options)

    def reached(self, *words, **options):
        """The name of the back end that answers, or else the status."""
        answer = self.ask(*words, **options)
        return answer.json["name"] if answer.status == 200 else answer.status

    def await_reached(self, wanted, *words, **options):
        wait_until(
            lambda: all(self.reached(*words, router=r, **options) == wanted for r in self.routers),
            f"{wanted} from {words}",
            30,
        )

    def own_router(self, *flags, **env):
        """A router on this machine for this namespace, which also serves `PRIVATE_CLASS`."""
        listeners = ("router", "tls", "metrics")
        words = [
            *(str(binary()), "router", "--kubernetes", "--router-threads=1", "--drain-delay=0s"),
            *(f"--{listener}-addr=127.0.0.1:0" for listener in listeners),
            f"--executor-url={self.release.service_url('executor')}",
            f"--watch-namespace={self.namespace}",
            f"--ingress-class={PRIVATE_CLASS}",
        ]
        env = {"FISSILE_TOKEN": self.token, **env}
        router = Process(self.folder / new_name(), [*words, *flags], env)
        self.cleanup.callback(router.stop)
        return router

    def warnings(self, name):
        """The reason and the message of each warning about an Ingress."""
        return [
            (event["reason"], event["message"])
            for event in self.objects.select("events")
            if (event["involvedObject"]["kind"], event["involvedObject"]["name"], event["type"])
            == ("Ingress", name, "Warning")
        ]

    def await_warning(self, name, reason, *fragments):
        def is_there():
            texts = (text for found, text in self.warnings(name) if found == reason)
            return any(all(fragment in text for fragment in fragments) for text in texts)

        wait_until(is_there, f"the warning {reason} about {name}, with {fragments}", 30)

    def published_at(self, name):
        """The addresses in an Ingress's status."""
        balancer = self.objects.get("ingresses", name)["status"]["loadBalancer"]
        return [entry.get("ip") or entry["hostname"] for entry in balancer.get("ingress", [])]


def new_name():
    return f"t{uuid.uuid4().hex[:8]}"


def ingress_of(host):
    """The name of the Ingress that `Edge.expose` made."""
    return host.partition(".")[0]


def outlive_its_second(made):
    """Ages are in whole seconds. What is created after this is younger than `made`."""
    stamp = made["metadata"]["creationTimestamp"]
    created = datetime.datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()
    wait_until(lambda: time.time() > created + 1, f"the second in which {name_of(made)} was made")
