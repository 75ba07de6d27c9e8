"""The Python kernel: takes one request a line, and runs each as a cell."""
import builtins
import contextlib
import json
import os
import signal
import sys

from . import cell, hooks, results, watcher, wire

interruptible = False


def interrupt(*_):
    if interruptible:
        raise KeyboardInterrupt


def take_streams():
    """The interpreter was started unbuffered for the sake of C code. Python's own output goes out by the line."""
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    text = dict(buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
    sys.stdout = sys.__stdout__ = open(1, "w", **text)
    sys.stderr = sys.__stderr__ = open(2, "w", **text)


@contextlib.contextmanager
def variables(values):
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def run(request, count):
    global interruptible
    signal.signal(signal.SIGINT, interrupt)
    try:
        try:
            interruptible = True
            wire.send_both({"type": "begin", "count": count})
            if "code" in request:
                with variables(request["env"]):
                    cell.run(request["code"], count)
        finally:
            interruptible = False
    except BaseException as error:
        wire.send(cell.describe(error))


def serve(requests, settings):
    kernel = os.getpid()
    watch = watcher.start(settings["memory"])
    take_streams()
    hooks.install()
    builtins.display = results.display
    sys.modules["__main__"] = cell.module
    sys.argv = [""]
    sys.path.insert(0, "")
    count = 0
    for line in requests:
        try:
            request = json.loads(line)
            wire.mark = request["mark"].encode()
        except (ValueError, KeyError):
            # A snapshot may have caught half a request.
            continue
        count += "code" in request
        watch(wire.mark)
        run(request, count)
        if os.getpid() != kernel:
            wire.flush()
            os._exit(0)
        watch()
        wire.send_both({"type": "end"})
