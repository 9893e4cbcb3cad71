"""An instance that is loaded with a key, and called on a link."""

import http.client
from contextlib import ExitStack, closing

from mux_client import CALL, Link, frame, lines
from python_instance import Answer, Instance

KEY = "0123456789abcdef"


def call(number, path="/", method="GET", body=None, headers=None, flags=0):
    body = body.encode() if isinstance(body, str) else body
    length = {} if body is None else {"Content-Length": len(body)}
    fields = {"Host": "localhost", **(headers or {}), **length}
    head = f"{method} {path}\r\n".encode() + lines(fields.items())
    return frame(CALL, number, head + (body or b""), len(head), flags)


class LinkedInstance(Instance):
    def __enter__(self):
        self._links = ExitStack()
        return self

    def __exit__(self, *_):
        self._links.close()
        super().__exit__()

    def link(self, *frames):
        return self._links.enter_context(closing(Link(("127.0.0.1", self.port), KEY, *frames)))

    def load(self, code, entry="", slots=1, **members):
        super().load(code, entry, key=KEY, slots=slots, **members)

    def over_http(self, path="/", method="GET", body=None, headers=None):
        return super().request(path, method, body, {"X-Fissile-Key": KEY, **(headers or {})})

    def request(self, path="/", method="GET", body=None, headers=None):
        if path == "/v2/specialize":
            return super().request(path, method, body, headers)
        with closing(self.link(call(0, path, method, body, headers))) as link:
            answer = link.answer(0)
        message = http.client.HTTPMessage()
        for name, value in answer.headers:
            message[name.title()] = value
        return Answer(answer.status, message, bytes(answer.body))
