"""An OTLP collector of logs on loopback, which a test can have refuse them."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATH = "/otlp/v1/logs"


def attributes(holder):
    return {each["key"]: each["value"]["stringValue"] for each in holder.get("attributes", [])}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status if self.path == PATH else 404
        if status == 200:
            self.server.headers = self.headers
            self.server.records += [
                record | {"attributes": attributes(logs["resource"]) | attributes(record)}
                for logs in json.loads(body)["resourceLogs"]
                for scope in logs["scopeLogs"]
                for record in scope["logRecords"]
            ]
        else:
            self.server.refusals += 1
        if status:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    # With None, it hangs up without an answer.
    status = 200
    refusals = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.records = []

    def texts(self):
        return [record["body"]["stringValue"] for record in self.records]


@contextlib.contextmanager
def collecting():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()
