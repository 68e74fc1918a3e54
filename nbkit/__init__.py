"""Set up PyTorch on a notebook's accelerator, and train LightGCN on kernels compiled for it.

Importing this package imports neither torch nor numpy: they may be missing, broken or about to
be replaced. The names that need them load on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from nbkit.errors import FallbackWarning, NbkitError, needing_the_stack

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbkit import ops
    from nbkit.backends.api import choose_device
    from nbkit.dgl_bridge import disable_dgl, enable_dgl
    from nbkit.graph import Graph
    from nbkit.pyg_bridge import disable_pyg, enable_pyg
    from nbkit.recsys.data.dataset import Dataset
    from nbkit.recsys.data.loading import load_dataset
    from nbkit.recsys.evaluate.api import evaluate
    from nbkit.recsys.lightgcn import LightGCN
    from nbkit.recsys.serve.recommender import Recommender, load_model
    from nbkit.recsys.train.api import train

__version__ = "0.2.0"

__all__ = [
    "Dataset",
    "FallbackWarning",
    "Graph",
    "LightGCN",
    "NbkitError",
    "Recommender",
    "choose_device",
    "disable_dgl",
    "disable_pyg",
    "enable_dgl",
    "enable_pyg",
    "evaluate",
    "load_dataset",
    "load_model",
    "ops",
    "train",
]

_HOMES = {
    "Dataset": "nbkit.recsys.data.dataset",
    "LightGCN": "nbkit.recsys.lightgcn",
    "Recommender": "nbkit.recsys.serve.recommender",
    "Graph": "nbkit.graph",
    "choose_device": "nbkit.backends.api",
    "disable_dgl": "nbkit.dgl_bridge",
    "disable_pyg": "nbkit.pyg_bridge",
    "enable_dgl": "nbkit.dgl_bridge",
    "enable_pyg": "nbkit.pyg_bridge",
    "evaluate": "nbkit.recsys.evaluate.api",
    "load_dataset": "nbkit.recsys.data.loading",
    "load_model": "nbkit.recsys.serve.recommender",
    "train": "nbkit.recsys.train.api",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("nbkit.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'nbkit' has no attribute {name!r}")
    with needing_the_stack():
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext nbkit`."""
    from nbkit._ipython import register

    register(shell)
