"""Accepts connections, gives each a thread, and drains them at the end."""

import contextlib
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from . import event_loop
from .connection import Connection
from .request_head import LOOPBACK, Address
from .runtime import Runtime
from .thread_pool import Spawn
from .wakeup import Wakeup

DRAIN_POLL_SECONDS = 0.002
MAX_OPENING_BYTES = 400


class Server:
    def __init__(self, listener: socket.socket, runtime: Runtime, spawn: Spawn) -> None:
        self._listener = listener
        self._is_unix = listener.family == socket.AF_UNIX
        self._runtime = runtime
        self._spawn = spawn
        self._connections: set[Connection] = set()
        self._stopping = Wakeup()
        self._is_closed = threading.Event()

    def start(self, on_drained: Callable[[], None]) -> None:
        def serve() -> None:
            self._accept()
            self._drain()
            on_drained()

        self._listener.setblocking(False)
        threading.Thread(target=serve, name="acceptor", daemon=True).start()

    def stop(self) -> None:
        """Returns at once and takes no lock, so a signal handler may call it."""
        self._stopping.set()

    def stop_listening(self) -> None:
        """As `stop`, but returns when the socket is closed."""
        self.stop()
        self._is_closed.wait()

    def _drain(self) -> None:
        """Returns when no request or background task is in flight."""
        self._runtime.drain()
        for connection in self._connections.copy():
            connection.drain()
        self._listener.close()
        self._is_closed.set()
        # A thread that has just read a request looks idle for an instant, so look twice.
        quiet_looks = 0
        while quiet_looks < 2:
            time.sleep(DRAIN_POLL_SECONDS)
            working = (
                any(connection.has_work() for connection in self._connections.copy())
                or self._runtime.has_work()
                or event_loop.unfinished
            )
            quiet_looks = 0 if working else quiet_looks + 1

    def _accept(self) -> None:
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(self._stopping.reader, select.POLLIN)
        while all(descriptor != self._stopping.reader for descriptor, _ in events.poll()):
            try:
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._start_connection(*self._listener.accept())
            except (OSError, RuntimeError) as error:
                # Out of descriptors or threads: both come back as connections end.
                print(f"Cannot accept a connection: {error}", file=sys.stderr)
                time.sleep(0.1)

    def _start_connection(self, client: socket.socket, peer: Address) -> None:
        try:
            if self._is_unix:
                own = peer = LOOPBACK
            else:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                own = client.getsockname()
            connection = Connection(client, own, peer, self._runtime.handle)
        except OSError:
            client.close()
            raise
        self._connections.add(connection)
        try:
            # A cold start waits for its link, so that is spared the way through another thread.
            if self._runtime.opens_link(connection.wire.peek(MAX_OPENING_BYTES)):
                self._serve(connection)
            else:
                self._spawn(partial(self._serve, connection))
        except RuntimeError:
            self._connections.discard(connection)
            client.close()
            raise

    def _serve(self, connection: Connection) -> None:
        try:
            connection.serve()
        finally:
            self._connections.discard(connection)
