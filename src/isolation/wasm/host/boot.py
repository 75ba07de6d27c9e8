"""Python's command line, on an interpreter that Pyodide has started already."""

import ast
import atexit
import gc
import importlib
import inspect
import io
import os
import random
import runpy
import sys
import traceback

USAGE = "python [-u] FILE, -c CODE, -m MODULE or - for standard input, then its arguments"


def refuse(code, message):
    print(f"cofferdam: {message}", file=sys.stderr)
    sys.exit(code)


class AwaitRuns(ast.NodeTransformer):
    """At the top level, asyncio.run becomes an await on Pyodide's own loop, where promises settle too."""

    def visit_Call(self, node):
        self.generic_visit(node)
        if len(node.args) == 1 and isinstance(node.func, ast.Attribute) and ast.unparse(node.func) == "asyncio.run":
            return ast.copy_location(ast.Await(node.args[0]), node)
        return node

    def keep(self, node):
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_GeneratorExp = keep


async def execute(source, name):
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST)
    if b"asyncio.run" in source:
        tree = AwaitRuns().visit(tree)
    result = eval(compile(tree, name, "exec", flags), vars(sys.modules["__main__"]))
    if inspect.iscoroutine(result):
        await result


async def execute_file(path):
    try:
        with open(path, "rb") as file:
            source = file.read()
    except FileNotFoundError:
        refuse(127, f"{path}: no such file in the sandbox")
    except OSError as error:
        refuse(126, f"{path}: cannot be read ({error.strerror})")
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    sys.modules["__main__"].__file__ = os.path.abspath(path)
    await execute(source, os.path.abspath(path))


async def dispatch(args):
    while args[:1] in (["-u"], ["-B"]):
        if args.pop(0) == "-u":
            sys.stdout.reconfigure(line_buffering=True, write_through=True)
    match args or ["-"]:
        case ["-V" | "--version", *_]:
            print("Python", sys.version.split()[0])
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            await execute(code.encode(), "<string>")
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            runpy._run_module_as_main(module)
        case ["-", *rest]:
            sys.argv = ["-", *rest]
            await execute(sys.stdin.buffer.read(), "<stdin>")
        case [option, *_] if option.startswith("-"):
            refuse(2, f"python: cannot use the option {option}\n  Usage: {USAGE}")
        case [path, *_]:
            sys.argv = args
            await execute_file(path)


def report(error):
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def flush_files():
    """The interpreter is never finalized, which is when files that were left open are written."""
    for file in gc.get_objects():
        if issubclass(type(file), io.IOBase):
            try:
                file.flush()
            except (OSError, ValueError):
                pass


def freshen(env):
    """The interpreter may be a copy of an earlier one."""
    os.environ.clear()
    os.environ.update(env)
    random.seed()
    importlib.invalidate_caches()
    sys.path[:] = dict.fromkeys(sys.path)


async def main(args, env):
    freshen(env)
    try:
        await dispatch(args)
        return 0
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        report(error)
        return 1
    finally:
        atexit._run_exitfuncs()
        flush_files()
