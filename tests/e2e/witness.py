"""A server of notes, which a test and its functions share wherever those run.

    PUT, POST, DELETE /NAME   replaces, appends to or removes a note
    GET /NAME                 the note, or 404
    GET /NAME?wait            the note, as soon as there is one

Run as a program it listens on port 8080, which is how a cluster runs it.
"""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8080


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, wait = self.path.partition("?")
        with self.server.changed:
            self.server.changed.wait_for(lambda: not wait or name in self.server.notes, 600)
            note = self.server.notes.get(name)
        self.answer(404 if note is None else 200, note or b"")

    def change(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.changed:
            before = self.server.notes.pop(self.path, b"")
            if self.command != "DELETE":
                self.server.notes[self.path] = before + body if self.command == "POST" else body
            self.server.changed.notify_all()
        self.answer(200, b"")

    do_PUT = do_POST = do_DELETE = change

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Witness(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address):
        super().__init__(address, Handler)
        self.notes = {}
        self.changed = threading.Condition()

    def handle_error(self, *_):
        """Tests kill functions that are waiting here."""


if __name__ == "__main__":
    Witness(("", PORT)).serve_forever()
