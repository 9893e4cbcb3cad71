"""A descriptor by which one thread, or a signal, ends another thread's wait in `poll`."""

import os


class Wakeup:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def set(self) -> None:
        try:
            os.write(self.writer, b"\0")
        except BlockingIOError:
            return  # A full pipe is readable already.

    def clear(self) -> None:
        try:
            os.read(self.reader, 256)
        except BlockingIOError:
            return

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
