#!/usr/bin/env python3
"""A container function: any HTTP server that listens on the port in `PORT`.

fissile fn run-container --name app --command examples/container/server.py
"""

import os
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = b"Hello, world!\n"
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.send_header("Connection", "close")  # The request's body is not read.
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The router counts requests, so they are not logged."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


class DualStackServer(Server):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()


if __name__ == "__main__":
    port = int(os.environ["PORT"])
    # On one machine the router calls over loopback. In a pod it calls an address of either family.
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        Server(("127.0.0.1", port), Handler).serve_forever()
    elif socket.has_dualstack_ipv6():
        DualStackServer(("::", port), Handler).serve_forever()
    else:
        Server(("0.0.0.0", port), Handler).serve_forever()
