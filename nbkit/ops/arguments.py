"""The checks that public operators make of their arguments."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.graph import Graph

TARGETS = {"u": "source node", "v": "destination node", "e": "edge"}
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def expect_one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise bad_argument(f"{name} cannot be {value!r}.", f"Use one of {', '.join(choices)}.")


def expect_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise bad_argument(
            f"The graph is a {type(graph).__name__}.",
            "Make one with nbkit.Graph(src, dst), or its from_scipy, from_torch or from_dgl.",
        )


def operand(graph: Graph, name: str, given: Tensor | None, target: str) -> Tensor:
    data = features(name, given)
    if data.shape[0] != graph.count(target):
        raise bad_argument(
            f"{name} has {data.shape[0]:,} rows.",
            f"It needs one for each {TARGETS[target]}, and the graph has {graph.count(target):,}.",
        )
    if data.device != graph.device:
        raise bad_argument(
            f"{name} is on {data.device} and the graph is on {graph.device}.",
            "Move one of them with .to(device).",
        )
    return data


def features(name: str, data: Tensor | None) -> Tensor:
    dense = isinstance(data, Tensor) and data.layout is torch.strided
    if data is None or not dense or data.dtype not in _DTYPES or data.dim() == 0:
        raise bad_argument(
            f"{name} is {described(data)}.",
            "Give a dense tensor of float32, float16, bfloat16 or float64, with at least one axis.",
        )
    return data


def described(value: object) -> str:
    if not isinstance(value, Tensor):
        return "missing" if value is None else f"a {type(value).__name__}"
    sparse = "" if value.layout is torch.strided else "sparse "
    return f"{sparse}{value.dtype} {list(value.shape)} on {value.device}"


def same_dtype(
    a: Tensor, b: Tensor, names: Sequence[str] = ("lhs", "rhs")
) -> tuple[Tensor, Tensor]:
    """Under autocast, two that differ are cast to its dtype."""
    if a.dtype is b.dtype:
        return a, b
    lower = autocast_dtype(a.device.type)
    if lower is None or torch.float64 in (a.dtype, b.dtype):
        raise bad_argument(
            f"{names[0]} is {a.dtype} and {names[1]} is {b.dtype}.",
            "Cast one of them with .to(dtype).",
        )
    return a.to(lower), b.to(lower)


def autocast_dtype(kind: str) -> torch.dtype | None:
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    if kind == "cpu":  # before torch 2.4, each device had functions of its own
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    if kind == "cuda":
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    plugin = getattr(torch, kind)
    return plugin.get_autocast_dtype() if plugin.is_autocast_enabled() else None


def shaped(data: Tensor, *shape: int) -> Tensor:
    """On a small graph, a needless view and its gradient cost as much as a kernel."""
    return data if data.shape == shape else data.reshape(shape)
