"""Compute with PyG, or with one of its compiled companions, on a device. Runs in a subprocess."""

from __future__ import annotations

import importlib
import os
from typing import Any

from nbkit import bridges


def compute(device: str, plugin: str | None, module: str) -> str:
    """The version of `module`, if it gives the right answer."""
    os.environ["NBKIT_STRICT"] = "0"
    bridges.enable_by_default()
    import torch

    if plugin:
        importlib.import_module(plugin)
    library: Any = importlib.import_module(module)
    x = torch.tensor([[1.0], [2.0], [4.0]], device=device)
    edges = torch.tensor([[0, 1, 2], [1, 2, 1]], device=device)
    expected: list[float] = [0, 5, 2]  # each node's sum over its neighbours
    if module == "torch_geometric":
        answer = library.nn.SimpleConv()(x, edges)
    elif module == "torch_sparse":
        answer = library.SparseTensor(row=edges[1], col=edges[0], sparse_sizes=(3, 3)) @ x
    elif module == "torch_scatter":  # its sum is plain torch
        answer, expected = library.scatter_max(x, edges[1], dim=0)[0], [0, 4, 2]
    elif module == "torch_cluster":
        answer, expected = library.knn(x, x[2:], 1)[1], [2]
    elif module == "torch_spline_conv":
        size, is_open = edges[1, 1:2], torch.ones(1, dtype=torch.uint8, device=device)
        answer, expected = library.spline_basis(x[:1] / 4, size, is_open, 1)[0], [0.75, 0.25]
    else:
        answer = library.ops.segment_matmul(x, torch.tensor([0, 3]), x[1].view(1, 1, 1))
        expected = [2, 4, 8]
    if answer.flatten().tolist() != expected:
        raise ArithmeticError(f"{module} gave {answer.flatten().tolist()}, not {expected}")
    return str(library.__version__)
