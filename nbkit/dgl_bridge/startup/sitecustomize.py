"""Python imports this as it starts. Turn the bridge on, then run the one that this hides."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    if importlib.util.find_spec("nbkit"):  # a script may start some other Python
        from nbkit.dgl_bridge import enable_dgl_by_default

        enable_dgl_by_default()
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    _start()
