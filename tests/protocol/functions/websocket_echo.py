"""A container function that greets a WebSocket client with its path, then echoes."""

import os

from websockets.sync.server import ServerConnection, serve


def echo(socket: ServerConnection) -> None:
    socket.send(socket.request.path)
    for message in socket:
        if message == "close":
            socket.close(4001, "as asked")
        else:
            socket.send(message)


def choose(_: ServerConnection, offered: list[str]) -> str | None:
    return "echo" if "echo" in offered else None


port = int(os.environ["PORT"])
with serve(echo, "127.0.0.1", port, select_subprotocol=choose, max_size=None) as server:
    server.serve_forever()
