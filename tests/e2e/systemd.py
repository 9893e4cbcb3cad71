"""The part that systemd plays for a service: it holds its sockets, and hears its notifications.

Run as a program, it makes the socket that it is given the first of `LISTEN_FDS`, and so on:

    systemd.py FD[,FD...] COMMAND...
"""

import fcntl
import os
import socket
import struct
import sys

FIRST_FD = 3
CREDENTIALS = struct.Struct("3i")


class Systemd:
    def __init__(self, folder, listeners):
        self.sockets = [socket.create_server(("127.0.0.1", 0)) for _ in listeners]
        addresses = ["{}:{}".format(*each.getsockname()) for each in self.sockets]
        pairs = zip(listeners, addresses, strict=True)
        self.flags = [word for name, address in pairs for word in (f"--{name}-addr", address)]
        self._notifications = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notifications.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._notifications.settimeout(60)
        self._notifications.bind(str(folder / "notify"))
        # In another order than the flags', since they are matched by port.
        fds = [each.fileno() for each in reversed(self.sockets)]
        self.options = {
            "prefix": [sys.executable, "-IS", __file__, ",".join(map(str, fds))],
            "env": {"NOTIFY_SOCKET": str(folder / "notify")},
            "pass_fds": fds,
        }

    def next_notification(self):
        """The sender's process id, and what it set."""
        text, ((_, _, sender),), _, _ = self._notifications.recvmsg(4096, 64)
        lines = text.decode().splitlines()
        return CREDENTIALS.unpack(sender)[0], dict(line.split("=", 1) for line in lines)

    def close(self):
        for each in (*self.sockets, self._notifications):
            each.close()


if __name__ == "__main__":
    given = [int(fd) for fd in sys.argv[1].split(",")]
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_FD + len(given)) for fd in given]
    for fd in given:
        os.close(fd)
    for number, fd in enumerate(spare, FIRST_FD):
        os.dup2(fd, number)
    os.environ |= {"LISTEN_FDS": str(len(given)), "LISTEN_PID": str(os.getpid())}
    os.execvp(sys.argv[2], sys.argv[2:])
