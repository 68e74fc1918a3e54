"""Python imports this as it starts. Run the one that this hides, then start nbkit's bridges."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    import nbkit_autoload  # type: ignore[import-not-found]

    nbkit_autoload.wait_for(os.environ.get("NBKIT_AUTOLOAD", "").split())
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])
    # `nbkit run` does not wait: the script may ask for a GPU before it imports a graph library.
    if os.environ.get("NBKIT_RUN") == "1":
        nbkit_autoload.start()


if __name__ == "sitecustomize":
    _start()
