"""The numbers of `fissile-mux/1`, which docs/mux.md specifies."""

import struct

#: Length, call, count, type, flags and status.
HEADER = struct.Struct("<IIIBBH")
HEADER_BYTES = HEADER.size

CONSTANTS, CALL, WINDOW, CANCEL, ANSWER, DATA, TRAILERS, RESET, RETURN, BEGIN = range(1, 11)
END = 1
IN_TURN, UNREPEATABLE, ANNOUNCE = 1, 2, 4

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_HEAD_BYTES = 64 * 1024
MAX_HEAD_LINES = 128
FIRST_WINDOW = 256 * 1024

SWITCHING = (
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\r\n"
)


def signal_frame(kind: int, number: int) -> bytes:
    """A frame that has only a type and a call."""
    return HEADER.pack(0, number, 0, kind, 0, 0)
