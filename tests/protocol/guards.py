"""What the tests of a route's guards share: credentials, refusals and an authentication service."""

import base64
import contextlib
import socketserver
import ssl
import threading

from tests.protocol.site import Site
from tests.protocol.table import Case, Got, Seen, run
from tests.protocol.wire import OK, CutShortError, Message, Wire


def _refusal(status: int, reason: str, **more: str) -> Got:
    return Got(status, error={"component": "guard", "reason": reason, **more})


DENIED = _refusal(403, "source_denied")
LIMITED = _refusal(429, "rate_limited", limit="limit-rps")
NO_SECRET = _refusal(503, "auth_secret_unusable")
NO_VERDICT = _refusal(500, "auth_service_failed")


def basic(user: str, password: str) -> str:
    return f"Authorization: Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def passes(site: Site, sent: bytes, protocol: str = "http1", **where: str | bytes) -> None:
    run(site, Case("", sent, Seen(), Got(200, b"ok")), protocol, **where)


def stops(site: Site, sent: bytes, got: Got, protocol: str = "http1", **where: str | bytes) -> None:
    """The client gets this, and the function nothing."""
    run(site, Case("", sent, got=got), protocol, **where)


class AuthService(socketserver.ThreadingTCPServer):
    """It notes each question, and gives `answer` once `willing` is set. No answer is a hang-up."""

    daemon_threads = True

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Conversation)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.answer = OK
        self.asked: list[Message] = []
        self.willing = threading.Event()
        self.willing.set()
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()

    def close(self) -> None:
        self.willing.set()
        self.shutdown()
        self.server_close()


class _Conversation(socketserver.BaseRequestHandler):
    server: AuthService

    def handle(self) -> None:
        wire, service = Wire(self.request), self.server
        with contextlib.suppress(CutShortError, OSError):
            while True:
                service.asked.append(wire.read_body(wire.read_head()))
                service.willing.wait()
                if not service.answer:
                    return
                wire.send(service.answer)
