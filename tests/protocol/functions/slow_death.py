"""A container function that dies on `PATCH`, as a killed process does on a busy machine.

The request's connection closes well before the port does.
"""

import os
import socket
import time

listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    connection, _ = listener.accept()
    if (head := connection.recv(65536)).startswith(b"PATCH"):
        time.sleep(0.1)
        connection.close()
        time.sleep(0.3)
        os._exit(1)
    if head:
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok")
    connection.close()
