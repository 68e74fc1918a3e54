"""Start nbkit's bridges at the first import of a library that has one. Import nothing before."""

import sys


class NbkitAutoload:
    def __init__(self, modules: "list[str]") -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self.modules:
            return None
        from importlib.util import find_spec

        start()
        return find_spec(name)


def wait_for(modules: "list[str]") -> None:
    sys.meta_path.insert(0, NbkitAutoload(modules))  # type: ignore[arg-type]


def start() -> None:
    from importlib.util import find_spec

    sys.meta_path = [finder for finder in sys.meta_path if type(finder).__name__ != "NbkitAutoload"]
    # nbkit may be gone, or this may be some other Python, with none or an older one.
    if find_spec("nbkit") and find_spec("nbkit.bridges"):
        from nbkit.bridges import enable_by_default

        enable_by_default()
