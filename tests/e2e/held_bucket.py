"""Enough of S3 for small archives, on loopback. Its deletions wait until the test lets them go."""

import contextlib
import http.server
import threading
from urllib.parse import urlsplit

ENTRY = (
    "<Contents><Key>{}</Key><Size>{}</Size>"
    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
)


class Handler(http.server.BaseHTTPRequestHandler):
    @property
    def key(self):
        return urlsplit(self.path).path[1:].partition("/")[2]

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", "Wed, 01 Jan 2020 00:00:00 GMT")
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        objects = dict(self.server.objects)
        if self.key:
            self.reply(200 if self.key in objects else 404, objects.get(self.key, b""))
        else:
            entries = "".join(ENTRY.format(key, len(body)) for key, body in objects.items())
            self.reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.objects[self.key] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200)

    def do_DELETE(self):
        self.server.deleting.set()
        self.server.willing.wait()
        self.server.objects.pop(self.key, None)
        self.reply(204)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def held_bucket():
    """Its `env` has all that a client needs, so that it asks no metadata service."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as bucket:
        bucket.objects, bucket.deleting, bucket.willing = {}, threading.Event(), threading.Event()
        endpoints = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
        bucket.env = dict.fromkeys(endpoints, f"http://127.0.0.1:{bucket.server_port}")
        bucket.env |= {"AWS_ACCESS_KEY_ID": "any", "AWS_SECRET_ACCESS_KEY": "any"}
        threading.Thread(target=bucket.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.willing.set()
            bucket.shutdown()
