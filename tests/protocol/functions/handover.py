"""A container function that passes each connection it accepts to the test process.

The test then plays the origin on the router's own socket. SIGUSR1 closes the port and leaves the
process alive, so that the router's connections are refused.
"""

import os
import signal
import socket
import sys

listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=1024)
tests = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
tests.connect(sys.argv[1])
signal.signal(signal.SIGUSR1, lambda *_: listener.close())
while listener.fileno() >= 0:
    try:
        connection, _ = listener.accept()
    except OSError:
        continue
    with connection:
        socket.send_fds(tests, [os.environ["PORT"].encode()], [connection.fileno()])
signal.pause()
