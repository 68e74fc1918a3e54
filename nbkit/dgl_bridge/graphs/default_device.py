"""DGL under `torch.set_default_device`: what it makes for its library must stay on the host."""

from __future__ import annotations

from typing import Any

import torch
from dgl import backend
from dgl.dataloading import dataloader

from nbkit.hooks.patches import Patches

PATCHES = Patches("Keep DGL's own arrays on the host under torch.set_default_device.")

_modes = torch._C._len_torch_function_stack  # a default device is such a mode


def _on_the_host(original: Any, *args: Any, **kwargs: Any) -> Any:
    if not _modes():
        return original(*args, **kwargs)
    with torch.device("cpu"):
        return original(*args, **kwargs)


for _name in ("tensor", "arange", "rand_shuffle", "zerocopy_from_numpy"):
    PATCHES.around(backend, _name)(_on_the_host)
PATCHES.around(dataloader.DataLoader, "__init__")(_on_the_host)
PATCHES.around(dataloader.DataLoader, "__iter__")(_on_the_host)
PATCHES.around(dataloader._PrefetchingIter, "__next__")(_on_the_host)
