"""Turn nbkit's bridge on at the first `import dgl`. Until then, import nothing."""

import sys


class NbkitDglAutoload:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "dgl":
            return None
        sys.meta_path = [finder for finder in sys.meta_path if id(finder) != id(self)]
        from importlib.util import find_spec

        if find_spec("nbkit"):  # it may be gone, or this may be some other Python
            from nbkit.dgl_bridge import enable_dgl_by_default

            enable_dgl_by_default()
        return find_spec(name)


if not any(type(finder).__name__ == "NbkitDglAutoload" for finder in sys.meta_path):
    sys.meta_path.insert(0, NbkitDglAutoload())  # type: ignore[arg-type]
