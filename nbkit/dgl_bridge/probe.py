"""Pass messages with DGL on a device, and check the answer. Runs in a subprocess."""

from __future__ import annotations

import importlib
import os

from nbkit import dgl_bridge


def compute(device: str, plugin: str | None, bridged: bool) -> str:
    """DGL's version, if it computes."""
    import torch

    if plugin:
        importlib.import_module(plugin)
    os.environ.update(DGLBACKEND="pytorch", NBKIT_STRICT="0")
    (dgl_bridge.enable_dgl if bridged else dgl_bridge.disable_dgl)()
    dgl = importlib.import_module("dgl")
    graph = dgl.graph(([0, 1, 2], [1, 2, 1])).to(device)
    graph.ndata["x"] = torch.tensor([[1.0], [2.0], [4.0]], device=device)
    graph.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "y"))
    if graph.ndata["y"].tolist() != [[0], [5], [2]]:
        raise ArithmeticError(f"DGL's sum over neighbours on {device} came out wrong")
    return str(dgl.__version__)
