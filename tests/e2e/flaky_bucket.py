"""An HTTP proxy on loopback in front of S3, whose downloads stall or break half way."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.clients import fetch

STALL, BREAK = "stall", "break"


class Handler(BaseHTTPRequestHandler):
    def forward(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        proxy, asked = self.server, dict(self.headers)
        status, headers, body = fetch(proxy.target, self.path, self.command, sent, asked)
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        fault = None
        if self.command == "GET" and self.path.endswith(f"/{proxy.archive}"):
            proxy.ranges.append(self.headers["Range"])
            fault = proxy.faults.pop(0) if proxy.faults else None
        self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == STALL:
            with contextlib.suppress(OSError):
                self.rfile.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextlib.contextmanager
def flaky_bucket(url, archive, *faults):
    """Each GET of that archive meets the next fault, and has its `Range` noted in `ranges`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.target, proxy.archive, proxy.faults, proxy.ranges = url, archive, list(faults), []
        proxy.url = f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
