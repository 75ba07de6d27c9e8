"""Ends a kernel that is about to take the whole sandbox over its memory limit.

It is a process, since no thread runs while C code allocates.
"""
import os
import select
import signal

from . import wire

PERIOD = 0.02


def _watch(orders, kernel, budget):
    page = os.sysconf("SC_PAGE_SIZE")
    while True:
        if select.select([orders], [], [], PERIOD if wire.mark else None)[0]:
            told = os.read(orders, 4096)
            if not told:
                return
            wire.mark = told.split(b"\n")[-2]
        with open(f"/proc/{kernel}/statm") as statm:
            resident = int(statm.read().split()[1]) * page
        if wire.mark and resident > budget:
            os.kill(kernel, signal.SIGSTOP)
            wire.send({"type": "memory"})
            return os.kill(kernel, signal.SIGKILL)


def start(budget):
    """Gives a function that takes the mark of the cell that is starting, or nothing once that has ended."""
    kernel = os.getpid()
    orders, ours = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            # It is a grandchild, so that no wait() in a cell waits for it.
            if os.fork() == 0:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                os.close(ours)
                _watch(orders, kernel, budget)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(orders)

    def tell(mark=b""):
        try:
            os.write(ours, mark + b"\n")
        except BrokenPipeError:
            pass

    return tell
