"""Leads libraries' own ways of showing things to the cell's results, as each is imported."""
import functools
import importlib.util
import os
import sys
import types

from . import results


def _matplotlib(module):
    # MPLBACKEND would reach child processes, which have no such backend.
    if not os.environ.get("MPLBACKEND"):
        module.rcParams["backend"] = "module://_cofferdam.figures"
    # Every sandbox is new, so this notice would be in the first chart's stderr whenever the machine is busy.
    fonts = sys.modules["logging"].getLogger("matplotlib.font_manager")
    fonts.addFilter(lambda record: "building the font cache" not in str(record.msg))


def _pillow(module):
    save = module.Image.save

    @functools.wraps(save)
    def save_and_show(image, fp, *arguments, **options):
        save(image, fp, *arguments, **options)
        if isinstance(fp, (str, os.PathLike)) and sys._getframe(1).f_code.co_filename.startswith("<cell"):
            results.publish(image)

    module.Image.save = save_and_show
    module.Image.show = lambda image, *_, **__: results.publish(image)


def _ipython(module):
    module.display = results.display


HOOKS = {"matplotlib": _matplotlib, "PIL.Image": _pillow, "IPython.core.display_functions": _ipython}


def _shown_as(name):
    """One of IPython's display classes, which takes its content, or the name of a file that holds it."""

    def __init__(self, data=None, filename=None, **_):
        if filename is None and isinstance(data, str) and name in ("Image", "SVG") and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        self.data = data

    def bundle(self, **_):
        if name == "Image":
            return {"image/jpeg" if self.data[:2] == b"\xff\xd8" else "image/png": self.data}
        return {kind: self.data for kind, short in results.FORMATS.items() if short == name.lower()}

    return type(name, (), {"__init__": __init__, "_repr_mimebundle_": bundle, "__repr__": lambda _: f"<{name}>"})


class Finder:
    def __init__(self):
        self.finding = set()

    def find_spec(self, name, path=None, target=None):
        if name not in HOOKS or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module):
                execute(module)
                if module.__name__ == name:
                    HOOKS[name](module)

            spec.loader.exec_module = exec_module
        return spec


class StandIn:
    """Notebook code imports IPython.display. This is found last, so only where IPython is not installed."""

    def find_spec(self, name, path=None, target=None):
        # A library that finds IPython would expect all of it.
        frame = sys._getframe(1)
        while frame.f_code.co_filename.startswith("<frozen"):
            frame = frame.f_back
        is_wanted = name == "IPython" and frame.f_code.co_filename.startswith("<cell")
        return importlib.util.spec_from_loader(name, self, is_package=True) if is_wanted else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        shown = sys.modules["IPython.display"] = types.ModuleType("IPython.display")
        for name in ("HTML", "Markdown", "Latex", "SVG", "JSON", "Javascript", "Image"):
            setattr(shown, name, _shown_as(name))
        shown.display, shown.clear_output = results.display, lambda wait=False: None
        vars(module).update(display=shown, get_ipython=lambda: None, version_info=(9, 0, 0, ""), __version__="9.0.0")


def install():
    sys.meta_path.insert(0, Finder())
    sys.meta_path.append(StandIn())
