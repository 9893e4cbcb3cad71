"""An application behind an Ingress, which reports each request back. It also runs as a pod."""

import base64
import contextlib
import hashlib
import json
import os
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BLOCK = hashlib.shake_128(b"download").digest(65521)
BLOCKS = 1024
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    """The header `X-Act` asks for something other than a prompt report."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        act = self.headers.get("Upgrade") or self.headers.get("X-Act", "report")
        self.server.busy.append(self)
        try:
            getattr(self, act)()
        except OSError:
            self.close_connection = True
        finally:
            self.server.busy.remove(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve

    def log_message(self, *_):
        pass

    def begin(self, status, headers):
        """Without a `Server` header, unless it is given one."""
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string())
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def body_length(self):
        if "Transfer-Encoding" not in self.headers:
            return len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        total = 0
        while True:
            if not (line := self.rfile.readline()):
                raise ConnectionError("the body was cut short")
            size = int(line, 16)
            self.rfile.read(size + 2)
            if not size:
                return total
            total += size

    def report(self):
        facts = {
            "name": self.server.name,
            "method": self.command,
            "version": self.request_version,
            # `self.path` has its leading slashes merged.
            "target": self.requestline.split()[1],
            "headers": {key.lower(): ", ".join(self.headers.get_all(key)) for key in self.headers},
            "length": self.body_length(),
        }
        self.server.seen.append(facts)
        status, headers = self.server.decide(facts)
        body = json.dumps(facts).encode()
        self.begin(
            status, {**headers, "Content-Type": "application/json", "Content-Length": len(body)}
        )
        self.wfile.write(body)

    def hold(self):
        """Reads and writes nothing until it is let go."""
        self.server.held.append(self)
        self.server.let_go.wait()
        self.report()

    def trickle(self):
        self.begin(200, {"Content-Length": 15})
        for _ in range(15):
            self.wfile.write(b".")
            time.sleep(0.15)

    def download(self):
        self.begin(200, {"Content-Length": BLOCKS * len(BLOCK)})
        for _ in range(BLOCKS):
            self.wfile.write(BLOCK)

    def websocket(self):
        """Echoes frames of up to 125 bytes, the closing one too."""
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        accept = {"Sec-WebSocket-Accept": base64.b64encode(proof.digest()).decode()}
        self.begin(101, {"Connection": "Upgrade", "Upgrade": "websocket", **accept})
        self.close_connection = True
        while head := self.rfile.read(6):
            masked = self.rfile.read(head[1] & 0x7F)
            payload = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(masked))
            self.wfile.write(bytes([head[0], len(payload)]) + payload)
            if head[0] & 0x0F == 8:
                return


class Backend(ThreadingHTTPServer):
    """`decide` gives the status and the headers of a report. `tls` is an `SSLContext`."""

    request_queue_size = 128

    def __init__(self, name, address, tls=None, decide=lambda _: (200, {})):
        super().__init__(address, Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.name, self.decide, self.port = name, decide, self.server_address[1]
        self.seen, self.busy, self.held = [], [], []
        self.let_go = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def server_bind(self):
        """Without the look-up of its own name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.process_request(*self.get_request())

    def close(self):
        """It refuses new connections, and goes on with those that it has."""
        self.let_go.set()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    backend = Backend(os.environ.get("VERSION", "function"), ("", 8888))
    signal.sigwait([signal.SIGTERM])
    backend.close()
    while backend.busy:
        time.sleep(0.05)
