"""Accepts connections, gives each a thread, and drains them at the end."""

import contextlib
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from . import event_loop
from .connection import Connection
from .wsgi import Application

DRAIN_POLL_SECONDS = 0.002
#: Threads that wait for a connection: a cold start needs one to load and one to serve.
SPARE_THREADS = 2


class Server:
    def __init__(self, listener: socket.socket, application: Application) -> None:
        self._listener = listener
        self._application = application
        self._connections: set[Connection] = set()
        self._spare_threads: list[SimpleQueue[Connection]] = []
        self._wake_reader, self._wake_writer = os.pipe()
        self._acceptor = threading.Thread(target=self._accept, name="acceptor", daemon=True)

    def start(self) -> None:
        self._listener.setblocking(False)
        for _ in range(SPARE_THREADS):
            self._spare_threads.append(self._start_thread())
        self._acceptor.start()

    def drain(self, pause: Callable[[float], None]) -> None:
        """Stops accepting, and returns when no request or background task is in flight."""
        os.write(self._wake_writer, b"\0")
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections.copy():
            connection.drain()
        # A thread that has just read a request looks idle for an instant, so look twice.
        quiet_looks = 0
        while quiet_looks < 2:
            pause(DRAIN_POLL_SECONDS)
            working = any(connection.has_work() for connection in self._connections.copy())
            quiet_looks = 0 if working or event_loop.unfinished else quiet_looks + 1

    def _accept(self) -> None:
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(self._wake_reader, select.POLLIN)
        while all(descriptor != self._wake_reader for descriptor, _ in events.poll()):
            try:
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._start_connection(*self._listener.accept())
            except (OSError, RuntimeError) as error:
                # Out of descriptors or threads: both come back as connections end.
                print(f"Cannot accept a connection: {error}", file=sys.stderr)
                time.sleep(0.1)

    def _start_connection(self, client: socket.socket, address: tuple[str, int]) -> None:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = Connection(client, client.getsockname(), address, self._application)
            inbox = self._spare_threads.pop() if self._spare_threads else self._start_thread()
        except (OSError, RuntimeError):
            client.close()
            raise
        self._connections.add(connection)
        inbox.put(connection)

    def _start_thread(self) -> SimpleQueue[Connection]:
        inbox: SimpleQueue[Connection] = SimpleQueue()
        threading.Thread(target=self._serve_from, args=(inbox,), daemon=True).start()
        return inbox

    def _serve_from(self, inbox: SimpleQueue[Connection]) -> None:
        while True:
            connection = inbox.get()
            try:
                connection.serve()
            finally:
                self._connections.discard(connection)
            if len(self._spare_threads) >= SPARE_THREADS:
                return
            self._spare_threads.append(inbox)
