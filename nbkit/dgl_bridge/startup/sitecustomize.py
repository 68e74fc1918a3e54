"""Python imports this as it starts. Run the one that this hides, then turn the bridge on."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    importlib.import_module("nbkit_dgl_autoload")
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])
    # `nbkit run` does not wait for DGL: the script may ask for a GPU before it imports that.
    if os.environ.get("NBKIT_DGL") == "1" and importlib.util.find_spec("nbkit"):
        from nbkit.dgl_bridge import enable_dgl_by_default

        enable_dgl_by_default()


if __name__ == "sitecustomize":
    _start()
