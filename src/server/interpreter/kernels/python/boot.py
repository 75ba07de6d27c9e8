"""Makes a package of the sources that the server sent, so that the kernel needs no file in the sandbox."""
import sys
from importlib.machinery import ModuleSpec

PACKAGE = "_cofferdam"


class Sources:
    def __init__(self, sources):
        self.sources = {f"{PACKAGE}.{name}": text for name, text in sources.items()}
        self.sources[PACKAGE] = ""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=name == PACKAGE) if name in self.sources else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(self.sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def boot(requests, settings):
    sys.meta_path.insert(0, Sources(settings["sources"]))
    from _cofferdam.main import serve

    serve(requests, settings)
