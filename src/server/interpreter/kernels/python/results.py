"""Turns a value into a result with all of its formats, by the protocols that IPython defines."""
import base64
import json
import math
import sys

from . import wire

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
}
BINARY = ("png", "jpeg", "pdf")
MOST_TEXT = 1_000_000
MOST_VALUES = 500_000


def is_a(value, module, name):
    """It imports nothing: a value's own library has been imported already."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def plain(value):
    """As JSON holds it. What is missing or infinite is null."""
    if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
        value = value.tolist()
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _ask(value, method, **arguments):
    # A class has its instances' methods, and a mock has every method.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        answer = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 else answer


def _named(bundle):
    formats = {}
    for kind, content in bundle.items():
        name = FORMATS.get(kind, str(kind))
        if isinstance(content, (bytes, bytearray)):
            is_text = kind in FORMATS and name not in BINARY
            content = content.decode(errors="replace") if is_text else base64.b64encode(content).decode()
        if content is not None:
            formats[name] = plain(content)
    return formats


def _as_json(value):
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return None
    return json.loads(text) if len(text) <= MOST_TEXT else None


def formats_of(value):
    if is_a(value, "matplotlib.figure", "Figure"):
        from . import figures

        return _named(figures.bundle_of(value))
    bundle = dict(_ask(value, "_repr_mimebundle_", include=None, exclude=None) or {})
    # Each of an image's formats would be the whole image again.
    for kind, name in {"image/png": "png"}.items() if is_a(value, "PIL.Image", "Image") else FORMATS.items():
        if kind not in bundle:
            bundle[kind] = _ask(value, f"_repr_{name}_")
    if bundle.get("text/plain") is None:
        text = value if isinstance(value, str) else repr(value)
        bundle["text/plain"] = text if len(text) <= MOST_TEXT else f"{text[:MOST_TEXT]}…"
    formats = _named(bundle)
    if isinstance(value, (dict, list)) and "json" not in formats:
        formats["json"] = _as_json(value)
    if is_a(value, "pandas", "DataFrame") and value.size <= MOST_VALUES:
        formats["data"] = {str(name): plain(column.tolist()) for name, column in value.items()}
    return {name: content for name, content in formats.items() if content is not None}


def _send(formats, is_main):
    message = {"type": "result", "main": is_main, "formats": formats}
    try:
        wire.send(message)
    except wire.TooLarge:
        # The picture or the table is still worth having without its numbers.
        message["formats"] = {name: content for name, content in formats.items() if name not in ("data", "chart")}
        wire.send(message)


def publish(value, is_main=False):
    # Such a method hands its output to IPython's display(), which hooks.py leads back here.
    if "IPython.core.display_functions" in sys.modules and hasattr(type(value), "_ipython_display_"):
        return value._ipython_display_()
    _send(formats_of(value), is_main)


def display(*values, raw=False, **_):
    """Adds each value to the cell's results. With `raw`, each is a mapping from MIME types to contents."""
    for value in values:
        if raw:
            _send(_named(value), False)
        else:
            publish(value)
