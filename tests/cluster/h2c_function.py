"""A function that speaks only HTTP/2, and answers each request with an empty 200.

It decodes no header, so it needs no library that the runtime's image lacks.
"""

import socketserver
import struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, PING = 0, 1, 4, 6
END_STREAM, ACK, END_HEADERS = 1, 1, 4
# Entry 8 of HPACK's static table.
STATUS_200 = b"\x88"


class Handler(socketserver.StreamRequestHandler):
    def send(self, kind, flags, stream=0, payload=b""):
        self.wfile.write(struct.pack("!xHBBI", len(payload), kind, flags, stream) + payload)

    def handle(self):
        if self.rfile.read(len(PREFACE)) != PREFACE:
            return
        self.send(SETTINGS, 0)
        while len(head := self.rfile.read(9)) == 9:
            length, kind, flags, stream = struct.unpack("!xHBBI", head)
            payload = self.rfile.read(length)
            if kind in (SETTINGS, PING) and not flags & ACK:
                self.send(kind, ACK, payload=payload if kind == PING else b"")
            elif kind in (DATA, HEADERS) and flags & END_STREAM:
                self.send(HEADERS, END_STREAM | END_HEADERS, stream, STATUS_200)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True


if __name__ == "__main__":
    Server(("", 8888), Handler).serve_forever()
