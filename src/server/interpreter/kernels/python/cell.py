"""Runs a cell's code as a notebook would, and describes what it raises."""
import ast
import importlib
import linecache
import os
import re
import site
import sys
import traceback
import types

from . import results

CO_COROUTINE = 0x80
MOST_TEXT = 100_000
ESCAPE = re.compile(r"(\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)([!%].*)")

module = types.ModuleType("__main__")
scope = vars(module)
_loop = None


def parse(code, name):
    """Only a line that Python refuses is taken for a magic, so one inside a string or an expression is left alone."""
    lines = code.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            found = ESCAPE.fullmatch(lines[at]) if 0 <= at < len(lines) else None
            if not found:
                raise
        before, command = found.groups()
        following = at + 1
        while command.endswith("\\") and following < len(lines):
            command, lines[following] = command[:-1] + lines[following], ""
            following += 1
        call = "__import__('_cofferdam.magics').magics.line"
        lines[at] = f"{before}{call}({command!r}, locals(), {'=' in before})"


def _await(coroutine):
    """The loop runs only while a cell awaits, so that another cell may call asyncio.run()."""
    global _loop
    import asyncio

    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)
    task = _loop.create_task(coroutine)
    try:
        return _loop.run_until_complete(task)
    finally:
        if task.cancel():
            _loop.run_until_complete(asyncio.wait([task]))


def evaluate(code, name="<magic>", names=None):
    """Gives the value of the last expression."""
    if code.lstrip().startswith("%%"):
        from . import magics

        return magics.cell(code.lstrip())
    linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.split("\n")], name)
    tree = parse(code, name)
    parts = [(tree, "exec")]
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        parts.append((ast.Expression(tree.body.pop().value), "eval"))
    for compiled in [compile(part, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for part, mode in parts]:
        value = eval(compiled, scope, names)
        if compiled.co_flags & CO_COROUTINE:
            value = _await(value)
    return value


def _tidied(code):
    """Code in a client's string is often indented as a whole."""
    lines = re.split(r"\r\n?|\n", code.lstrip("\ufeff"))
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    indent = first[: len(first) - len(first.lstrip())]
    return "\n".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


def find_new_modules():
    """pip's first installation makes the user's directory, which Python looks for only as it starts."""
    own = site.ENABLE_USER_SITE and site.getusersitepackages()
    if own and own not in sys.path and os.path.isdir(own):
        first = next((at for at, path in enumerate(sys.path) if path.endswith("-packages")), len(sys.path))
        sys.path.insert(first, own)
        site.addsitedir(own)
    importlib.invalidate_caches()


def run(code, count):
    find_new_modules()
    try:
        value = evaluate(_tidied(code), f"<cell {count}>")
        if value is not None and not code.rstrip().endswith(";"):
            scope["_"] = value
            results.publish(value, is_main=True)
    finally:
        figures = sys.modules.get("_cofferdam.figures")
        if figures:
            figures.finish_cell()


def _shortened(text):
    return text if len(text) <= MOST_TEXT else f"{text[: MOST_TEXT // 2]}\n…\n{text[-MOST_TEXT // 2 :]}"


def describe(error):
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith("<_cofferdam")]
    while frames and not frames[0].filename.startswith("<"):
        del frames[0]
    report.stack = traceback.StackSummary.from_list(frames)
    try:
        value = str(error)
    except Exception:
        value = "<unprintable>"
    text = "".join(report.format())
    return {"type": "error", "name": type(error).__name__, "value": _shortened(value), "traceback": _shortened(text)}
