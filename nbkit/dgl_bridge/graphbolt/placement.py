"""Where GraphBolt's tensors are, and what stands in for its pinning and its caches."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbkit.dgl_bridge.graphs.host_copies import known_on_host, moved, remember
from nbkit.hooks.cuda.mapping import mapped
from nbkit.hooks.notices import notify

PINNED = "pinned"  # GraphBolt takes this as a device


def announce() -> None:
    notify(
        "graphbolt",
        "GraphBolt's pinning, caches and asynchronous options need DGL's CUDA build. So each "
        "batch is prepared where its data is, and copied to the device. The results are "
        "equivalent.",
    )


def is_pinning(device: Any) -> bool:
    if isinstance(device, str) and device == PINNED:
        announce()
        return True
    return False


def to_device(value: Any, device: Any, non_blocking: bool = False) -> Any:
    """Move whatever has a `to`, also inside dictionaries, lists and tuples."""
    if isinstance(value, dict):
        return {key: to_device(each, device, non_blocking) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        parts = [to_device(each, device, non_blocking) for each in value]
        return getattr(value, "_make", type(value))(parts)
    if not hasattr(value, "to") or is_pinning(device):
        return value
    if isinstance(value, Tensor):
        return moved(value, mapped(device), non_blocking)
    return value.to(device, non_blocking=True) if non_blocking else value.to(device)


def for_indexing(ids: Tensor) -> Tensor:
    """`ids` where they are best sorted and searched: on their GPU, or else on the host."""
    if ids.is_cpu or ids.is_cuda:
        return ids
    on_host = known_on_host(ids).cpu()
    remember(ids, on_host)  # a graph's arrays are asked for at every hop
    return on_host


def beside(ids: Tensor, other: Tensor) -> Tensor:
    """`ids` on the device of `other`."""
    return (known_on_host(ids) if other.is_cpu else ids).to(other.device)


def destination(ids: Tensor, data: Tensor) -> torch.device:
    """What is looked up in `data` goes to the device of `ids`, unless that is the host."""
    return data.device if ids.is_cpu else ids.device


class Movable:
    """GraphBolt moves these in place, with every attribute that a program has added."""

    def to(self, device: Any, non_blocking: bool = False) -> Any:
        vars(self).update(to_device(vars(self), device, non_blocking))
        return self

    def pin_memory(self) -> Any:
        return self.to(PINNED)
