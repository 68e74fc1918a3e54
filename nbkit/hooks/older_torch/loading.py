"""`torch.load` of files from before `weights_only` became its default. That default stays on.

torch's restricted unpickler may call whatever is allowed, with any arguments, and may set any
attribute of an allowed class's instance. So a class is allowed here only if it merely stores them.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from nbkit.hooks.patches import Patches

# PyG allows Data and HeteroData itself, but not these parts of them.
_PYG_PARTS = {
    "torch_geometric.data.data": ("DataEdgeAttr", "DataTensorAttr"),
    "torch_geometric.data.storage": ("BaseStorage", "EdgeStorage", "GlobalStorage", "NodeStorage"),
}

_ADVICE = """
nbkit: A pickle can run any code, so nbkit does not turn `weights_only` off.
  The safe way is a file of tensors: a model's state_dict(), or dgl.save_graphs for graphs.
  If you wrote this file or trust its author, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1. The program
  then needs no edit, and each torch.load that does not pass `weights_only` is unrestricted."""

Globals = Mapping[str, Any]  # by the names that pickles give them

# Within `torch.load`, what to call before it returns. In torch's older file format, tensors get
# their contents only once everything has been unpickled.
WHEN_LOADED: ContextVar[list[Callable[[], None]] | None] = ContextVar("WHEN_LOADED", default=None)


def plain_data(theirs: Globals) -> Globals:
    """What to allow besides `theirs`, which the program has allowed. A bridge may patch this."""
    allowed = {"builtins.slice": slice}  # e3nn's table of constants has these
    for module, classes in _PYG_PARTS.items():
        found = vars(sys.modules[module]) if module in sys.modules else {}
        allowed.update({f"{module}.{name}": found[name] for name in classes if name in found})
    return allowed


def for_torch() -> Patches:
    import torch
    from torch import _weights_only_unpickler as unpickler

    table = Patches("Load graphs with `weights_only`, and say how to load what it refuses.")
    if not hasattr(unpickler, "_get_user_allowed_globals"):  # it was not yet the default
        return table

    # With add_safe_globals, our entry for a name would compete with the program's own.
    @table.around(unpickler, "_get_user_allowed_globals")
    def allowed(original: Any) -> Globals:
        theirs = original()
        return {**plain_data(theirs), **theirs}

    @table.around(torch, "load")
    def load(original: Any, *args: Any, **options: Any) -> Any:
        calls: list[Callable[[], None]] = []
        token = WHEN_LOADED.set(calls)
        try:
            loaded = original(*args, **options)
            for call in calls:
                call()
            return loaded
        except pickle.UnpicklingError as failure:
            if "Weights only" in str(failure) and options.get("weights_only") is None:
                failure.args = (f"{failure}{_ADVICE}",)
            raise
        finally:
            WHEN_LOADED.reset(token)

    return table
