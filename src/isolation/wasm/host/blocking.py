"""What Pyodide lacks because JavaScript cannot block: connections, sleep and asyncio.run. `host` is python.ts's."""

import asyncio
import errno
import io
import itertools
import socket
import ssl
import time

from pyodide.ffi import to_js


class Connection:
    """As much of a socket as http.client, and so urllib, needs. The host ends its TLS."""

    ids = itertools.count(1)

    def __init__(self, address, timeout=socket._GLOBAL_DEFAULT_TIMEOUT, source_address=None, **_):
        self.id = next(self.ids)
        self.users = 1
        self.closed = False
        self.timeout = socket.getdefaulttimeout() if timeout is socket._GLOBAL_DEFAULT_TIMEOUT else timeout
        self.ask("connect", address[0], int(address[1]))

    def ask(self, operation, *args):
        code, value = host.socket(operation, self.id, self.timeout, *args)
        if code is None:
            return value
        if code in ("ENOTFOUND", "EAI_AGAIN"):
            raise socket.gaierror(socket.EAI_NONAME, value)
        if operation == "secure" and not hasattr(errno, code):
            raise ssl.SSLError(value)
        raise OSError(getattr(errno, code, errno.EIO), value)

    def send(self, data):
        data = bytes(data)
        self.ask("send", to_js(data))
        return len(data)

    def sendall(self, data):
        self.send(data)

    def recv(self, size):
        return self.ask("receive", size).to_bytes()

    def makefile(self, mode="rb", *_):
        if mode != "rb":
            raise io.UnsupportedOperation('on the wasm tier, a connection has only makefile("rb")')
        self.users += 1
        return io.BufferedReader(Reader(self), 1 << 16)

    def settimeout(self, timeout):
        self.timeout = timeout

    def setsockopt(self, *_):
        pass

    def release(self):
        self.users -= 1
        if self.users == 0:
            self.ask("close")

    def close(self):
        if not self.closed:
            self.closed = True
            self.release()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Reader(io.RawIOBase):
    def __init__(self, connection):
        self.connection = connection

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self.connection.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self):
        if not self.closed:
            self.connection.release()
        super().close()


def wrap_socket(context, sock, server_hostname=None, **_):
    sock.ask("secure", server_hostname, context.verify_mode != ssl.CERT_NONE)
    return sock


def no_socket(*_):
    raise OSError(errno.ENOTSUP, "the wasm tier has no raw sockets: use urllib or socket.create_connection")


def sleep(seconds):
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    host.sleep(seconds * 1000)


class BlockingLoop(asyncio.BaseEventLoop):
    """Runs tasks and timers to their end without returning to JavaScript, so no promise can settle in it."""

    def __init__(self):
        super().__init__()
        self._selector = self

    def select(self, timeout):
        if timeout is None:
            raise RuntimeError("this would wait forever: await JavaScript, such as pyfetch, from the top level")
        sleep(timeout)

    def _process_events(self, _):
        pass

    def _write_to_self(self):
        pass


def run_blocking(awaitable, **_):
    outer, loop = asyncio._get_running_loop(), BlockingLoop()
    task = asyncio.current_task()
    asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return loop.run_until_complete(awaitable)
    finally:
        loop.close()
        asyncio._set_running_loop(outer)
        asyncio._enter_task(outer, task)


socket.create_connection = Connection
socket.socket.connect = socket.socket.bind = no_socket
ssl.SSLContext.wrap_socket = wrap_socket
time.sleep = sleep
asyncio.run = run_blocking
