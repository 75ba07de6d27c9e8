"""`!command`, and IPython's common magics."""
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

from . import cell as cells
from . import results, wire

SHELL = shutil.which("bash") or "/bin/sh"
FIELD = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}|\$(\w+)")


class UsageError(Exception):
    pass


def expand(text, names):
    """Fills in `{expression}` and `$name`. What is not Python's is left for the shell."""

    def fill(found):
        expression, name = found.groups()
        if name:
            is_quoted = text.count("'", 0, found.start()) % 2
            return found[0] if is_quoted else str(names.get(name, cells.scope.get(name, found[0])))
        if not expression:
            return found[0][0]
        try:
            return str(eval(expression, cells.scope, names))
        except Exception:
            return found[0]

    return FIELD.sub(fill, text)


def shell(command, capture=False):
    wire.flush()
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") if capture else {}
    done = subprocess.run([SHELL, "-c", command], **pipes)
    cells.scope["_exit_code"] = done.returncode
    cells.find_new_modules()
    return done.stdout.splitlines() if capture else None


def _duration(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1])
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def timed(code, names=None):
    wall, cpu = time.perf_counter(), time.process_time()
    value = cells.evaluate(code, names=names)
    print(f"CPU times: total {_duration(time.process_time() - cpu)}\nWall time: {_duration(time.perf_counter() - wall)}")
    return value


def repeated(words, body=None):
    import statistics
    import timeit

    flags, rest = re.fullmatch(r"((?:-[nr]\s*\d+\s*)*)(.*)", words).groups()
    options = {flag: int(number) for flag, number in re.findall(r"-([nr])\s*(\d+)", flags)}
    timer = timeit.Timer(body or rest, rest if body else "", globals=cells.scope)
    loops, runs = options.get("n") or timer.autorange()[0], options.get("r") or 7
    times = [total / loops for total in timer.repeat(runs, loops)]
    mean, spread = _duration(statistics.mean(times)), _duration(statistics.pstdev(times))
    print(f"{mean} ± {spread} per loop (mean ± std. dev. of {runs} runs, {loops} loops each)")


def _path(words):
    return os.path.expanduser(" ".join(shlex.split(words)))


def change_directory(words):
    os.chdir(_path(words or "~"))
    print(os.getcwd())


def environment(words):
    if not words:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", words, maxsplit=1)
    if not value:
        return os.environ[name]
    os.environ[name] = value[0]
    print(f"env: {name}={value[0]}")


def run_file(words):
    import runpy

    before, sys.argv = sys.argv, shlex.split(words)
    try:
        defined = runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        sys.argv = before
    cells.scope.update({name: value for name, value in defined.items() if not name.startswith("__")})


def _defined():
    return sorted(name for name in cells.scope if not name.startswith("_"))


def reset(_):
    for name in _defined():
        del cells.scope[name]


def write_file(words, body):
    flag, path = re.fullmatch(r"(-a\s+|--append\s+)?(.*)", words).groups()
    with open(_path(path), "a" if flag else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else f"{body}\n")
    print(f"{'Appending to' if flag else 'Writing'} {path}")


def script(program, words, body):
    wire.flush()
    status = subprocess.run([program, *shlex.split(words)], input=body.encode()).returncode
    if status:
        raise subprocess.CalledProcessError(status, program)


def captured(words, body):
    import tempfile
    import types

    files, saved = {1: tempfile.TemporaryFile(), 2: tempfile.TemporaryFile()}, {1: os.dup(1), 2: os.dup(2)}
    wire.flush()
    for descriptor, file in files.items():
        os.dup2(file.fileno(), descriptor)
    try:
        cells.evaluate(body)
    finally:
        wire.flush()
        for descriptor, file in files.items():
            os.dup2(saved[descriptor], descriptor)
            os.close(saved[descriptor])
            with file:
                file.seek(0)
                files[descriptor] = file.read().decode(errors="replace")
        for name in words.split()[-1:]:
            cells.scope[name] = types.SimpleNamespace(stdout=files[1], stderr=files[2])


def _shown(kind):
    return lambda _, body: results.display({kind: body}, raw=True)


LINE = {
    "cd": change_directory,
    "pwd": lambda _: os.getcwd(),
    "env": environment,
    "set_env": environment,
    "pip": lambda words: shell(f"{shlex.quote(sys.executable)} -m pip {words}"),
    "run": run_file,
    "reset": reset,
    "who": lambda _: print("\t".join(_defined())),
    "sx": lambda words: shell(words, capture=True),
    # Figures are inline already, and there is no IPython to configure.
    "matplotlib": lambda _: None,
    "config": lambda _: None,
    **{name: lambda words, name=name: shell(f"{name} {words}") for name in "ls cat cp mv rm mkdir rmdir".split()},
}
CELL = {
    "time": lambda _, body: timed(body),
    "timeit": repeated,
    "writefile": write_file,
    "capture": captured,
    "bash": lambda words, body: script("bash", words, body),
    "sh": lambda words, body: script("sh", words, body),
    "html": _shown("text/html"),
    "markdown": _shown("text/markdown"),
    "latex": _shown("text/latex"),
    "svg": _shown("image/svg+xml"),
}


def _split(text):
    return re.fullmatch(r"%*(\S*)\s*(.*?)\s*", text).groups()


def _unknown(prefix, name, known):
    return UsageError(f"there is no magic {prefix}{name}; there are: {' '.join(prefix + each for each in sorted(known))}")


def line(text, names, is_assigned):
    if text.startswith("!"):
        return shell(expand(text.lstrip("!"), names), capture=is_assigned or text.startswith("!!"))
    name, words = _split(text)
    if name == "time":
        return timed(words, names)
    if name == "timeit":
        return repeated(words)
    if name not in LINE:
        raise _unknown("%", name, [*LINE, "time", "timeit"])
    return LINE[name](expand(words, names))


def cell(code):
    first, _, body = code.partition("\n")
    name, words = _split(first)
    if name not in CELL:
        raise _unknown("%%", name, CELL)
    return CELL[name](words if name == "timeit" else expand(words, {}), body)
