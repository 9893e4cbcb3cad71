"""One router thread's link: the frames that it has sent, and those still to be written to it.

Its dispatcher's lock guards all of it.
"""

import select
import socket
from typing import TYPE_CHECKING

from .asgi import connection_scope
from .call import Call
from .frames import CALL, CANCEL, CONSTANTS, HEADER, HEADER_BYTES, MAX_PAYLOAD_BYTES, WINDOW
from .wire import RECEIVE_BYTES, Disconnected
from .wsgi import Environ

if TYPE_CHECKING:
    from .dispatcher import Dispatcher

#: The most that one `sendmsg` takes.
MAX_BUFFERS = 1024
#: A router always reads its links, so one that takes nothing for this long is gone.
STALL_SECONDS = 10
KEEPALIVE_SECONDS = 30
#: A Unix socket's own holds only two large answers, and does not grow as that of TCP does.
SEND_BUFFER_BYTES = 2 * 1024 * 1024


class Link:
    def __init__(self, dispatcher: "Dispatcher", client: socket.socket, environ: Environ) -> None:
        client.setblocking(False)
        if client.family == socket.AF_UNIX:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        else:
            # A call that waits for credit from a router whose machine is gone would never end.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
        self.dispatcher = dispatcher
        self.socket = client
        self.environ = environ
        self.scope = connection_scope(environ)
        #: The calls that have not ended.
        self.calls: dict[int, Call] = {}
        self.output: list[bytes | memoryview] = []
        self.is_open = True
        #: Whether the socket took less than it was last offered.
        self.is_full = False
        self._constants = b""
        self._partial = b""

    def receive(self) -> None:
        try:
            data = self.socket.recv(RECEIVE_BYTES)
        except BlockingIOError:
            return
        if not data:
            raise Disconnected
        self.take(data)

    def take(self, data: bytes) -> None:
        """Acts on each whole frame. Raises `Disconnected` at one that breaks the rules."""
        data = self._partial + data
        calls, admit, unpack = self.calls, self.dispatcher.admit, HEADER.unpack_from
        offset, size = 0, len(data)
        while (start := offset + HEADER_BYTES) <= size:
            length, number, count, kind, flags, _ = unpack(data, offset)
            if length > MAX_PAYLOAD_BYTES:
                raise Disconnected
            if start + length > size:
                break
            offset = start + length
            if kind == CALL and count <= length and number not in calls:
                head = data[start : start + count] + self._constants
                call = calls[number] = Call(self, number, flags, head, data[start + count : offset])
                admit(call)
            elif kind == CONSTANTS:
                self._constants = data[start:offset]
            elif kind not in (WINDOW, CANCEL):
                raise Disconnected
            elif number in calls:
                if kind == WINDOW:
                    calls[number].grant(count)
                else:
                    self.dispatcher.cancel(calls[number])
        self._partial = data[offset:]

    def write(self, *, wait: bool) -> None:
        """Writes all of the output if `wait`, and otherwise what the socket takes now."""
        output = self.output
        while output:
            buffers = output[:MAX_BUFFERS]
            try:
                sent = self.socket.sendmsg(buffers)
            except BlockingIOError:
                sent = 0
            if sent == sum(map(len, buffers)):
                del output[:MAX_BUFFERS]
                continue
            while sent >= len(output[0]):
                sent -= len(output.pop(0))
            output[0] = memoryview(output[0])[sent:]
            if not wait:
                return
            events = select.poll()
            events.register(self.socket, select.POLLOUT)
            if not events.poll(STALL_SECONDS * 1000):
                raise Disconnected
