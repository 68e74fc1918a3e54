"""Types and IDs. A heterograph's IDs come in a dictionary by type, and any other's in a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.placement import beside, destination, for_indexing
from nbkit.dgl_bridge.graphs.host_copies import moved
from nbkit.errors import bad_argument
from nbkit.ops.sampling import relabel

ORIGINAL_EDGE_ID = "_ORIGINAL_EDGE_ID"
CANONICAL_ETYPE_DELIMITER = ":"
NODE, EDGE = "_N", "_N:_E:_N"  # the types of a graph that has none


def etype_tuple_to_str(c_etype: Sequence[str]) -> str:
    return ":".join(etype_str_to_tuple(c_etype))


def etype_str_to_tuple(c_etype: str | Sequence[str]) -> tuple[str, ...]:
    parts = tuple(c_etype.split(":") if isinstance(c_etype, str) else c_etype)
    if len(parts) != 3:
        raise bad_argument(
            f"{c_etype!r} is not an edge type.", 'Write it as "source:relation:destination".'
        )
    return parts


def seed_type_str_to_ntypes(seed_type: str, seed_size: int) -> list[str]:
    """The node type of each column. "a:b:c" is an edge for two columns, and nodes for three."""
    names = seed_type.split(":")
    return names if len(names) == seed_size else names[::2]


def by_type(value: Any, only_type: str = NODE) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {only_type: value}


def like(model: Any, typed: dict[str, Any]) -> Any:
    """Undo `by_type(model)`."""
    return typed if isinstance(model, Mapping) else next(iter(typed.values()))


def index_select(tensor: Tensor, index: Tensor) -> Tensor:
    if index.dim() != 1:
        raise bad_argument(f"The IDs have shape {list(index.shape)}.", "Give a vector.")
    return moved(tensor.index_select(0, beside(index, tensor)), destination(index, tensor))


def isin(elements: Tensor, test_elements: Tensor) -> Tensor:
    return torch.isin(elements, test_elements)


def expand_indptr(
    indptr: Tensor,
    dtype: torch.dtype | None = None,
    node_ids: Tensor | None = None,
    output_size: int | None = None,
) -> Tensor:
    """For each edge, its column's number, or its column's entry in `node_ids`."""
    columns = torch.repeat_interleave(for_indexing(indptr).diff().long(), output_size=output_size)
    columns = columns.to(indptr.device)
    found = columns if node_ids is None else node_ids.index_select(0, columns)
    return found.to(dtype or found.dtype)


def compact(known: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """`known` and then the new IDs in `parts`, and each part as places in that list."""
    found = torch.cat([for_indexing(part) for part in parts])
    nodes, _, labels = relabel(beside(known, found), found)
    places = labels.to(found.dtype).split([len(part) for part in parts])
    device = parts[0].device
    return moved(nodes.to(found.dtype), device), [moved(each, device) for each in places]


def unique_and_compact(nodes: Any) -> tuple[Any, Any, None]:
    """For a list of tensors, or one for each type: the distinct IDs, and the list relabelled."""
    done = {ntype: compact(parts[0][:0], parts) for ntype, parts in by_type(nodes).items()}
    unique, places = ({ntype: pair[i] for ntype, pair in done.items()} for i in range(2))
    return like(nodes, unique), like(nodes, places), None
