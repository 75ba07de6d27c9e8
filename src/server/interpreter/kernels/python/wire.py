"""Messages to the server. They travel between the cell's own output, in the frames that frames.ts describes."""
import json
import os
import select
import sys
import threading

PIECE = 3900
LARGEST_MESSAGE = 16 * 1024 * 1024
MOST_VALUES = 1_000_000

# Copies, so that a cell may redirect or close its own.
OUTPUT, ERRORS = os.dup(1), os.dup(2)
mark = b""
_lock = threading.RLock()


class TooLarge(ValueError):
    pass


def flush():
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass


def _write(descriptor, frame):
    while True:
        try:
            return os.write(descriptor, frame)
        except BlockingIOError:
            # A child, such as Node, may have made the shared pipe non-blocking.
            select.select([], [descriptor], [])


def send(message, descriptor=OUTPUT):
    text = json.dumps(message, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > LARGEST_MESSAGE:
        raise TooLarge("the result is larger than 16 MiB; write it to a file instead")
    if sum(map(text.count, b",[{")) > MOST_VALUES:
        raise TooLarge("the result has over a million values; write it to a file instead")
    flush()
    with _lock:
        for at in range(0, len(text), PIECE):
            first, last = b"+" if at else b"<", b"+" if at + PIECE < len(text) else b">"
            _write(descriptor, b"\0" + mark + first + text[at : at + PIECE] + last + b"\n")


def send_both(message):
    send(message, ERRORS)
    send(message)
