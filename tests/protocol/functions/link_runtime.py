"""A runtime that offers the link, and then passes each connection to the test process.

Its function's code is the path of the test's socket.
"""

import json
import os
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

tests = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        load = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tests.connect(Path(load["filepath"]).read_text())
        self.server.is_loaded = True
        self.send_response(200)
        self.send_header("X-Fissile-Offers", "key, mux")
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
server.is_loaded = False
while not server.is_loaded:
    server.handle_request()
while True:
    with server.socket.accept()[0] as connection:
        socket.send_fds(tests, [os.environ["PORT"].encode()], [connection.fileno()])
