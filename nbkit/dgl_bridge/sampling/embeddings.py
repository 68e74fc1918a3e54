"""`NodeEmbedding` and DGL's sparse optimizers, on a device."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.nn.pytorch import NodeEmbedding
from dgl.partition import NDArrayPartition
from torch import Tensor

from nbkit.dgl_bridge.sampling import uva
from nbkit.errors import bad_argument
from nbkit.hooks.cuda.mapping import mapped
from nbkit.hooks.patches import Patches

PATCHES = Patches("Keep and update sparse node embeddings on any device.")


@PATCHES.around(NodeEmbedding, "__init__")
def _new_embedding(original: Any, embedding: Any, *args: Any, **options: Any) -> None:
    names = "num_embeddings", "embedding_dim", "name", "init_func", "device", "partition"
    options.update(zip(names, args))
    original(embedding, **{**options, "device": mapped(options.get("device"))})


@PATCHES.around(NodeEmbedding, "__call__")
def _look_up(original: Any, embedding: Any, node_ids: Tensor, *args: Any, **options: Any) -> Any:
    return original(embedding, node_ids.to(embedding.weight.device), *args, **options)


def _update(original: Any, optimizer: Any, idx: Tensor, grad: Tensor, emb: Any) -> None:
    """Where the table is. DGL would copy results to the host without waiting for them."""
    device = emb.weight.device
    with torch.device(device):
        original(optimizer, idx.to(device), grad.to(device), emb)


PATCHES.around(dgl.optim.SparseAdam, "update")(_update)
PATCHES.around(dgl.optim.SparseAdagrad, "update")(_update)


@PATCHES.around(dgl.optim.SparseAdam, "_setup_uva")
def _without_uva(original: Any, optimizer: Any, name: str, *state: Tensor) -> None:
    uva.announce()
    optimizer._is_using_uva[name] = False


# Which process holds which rows. libdgl has these for CUDA only. Row i is in part i % parts, or
# with `_ranges`, in the part whose range holds it.


@PATCHES.around(NDArrayPartition, "__init__")
def _new_partition(
    original: Any,
    partition: Any,
    array_size: int,
    num_parts: int,
    mode: str = "remainder",
    part_ranges: Any = None,
) -> None:
    partition._ranges = None
    if mode != "range" or part_ranges is None:
        return original(partition, array_size, num_parts, mode, part_ranges)  # type: ignore[no-any-return]
    ranges = part_ranges.tolist() if torch.is_tensor(part_ranges) else list(part_ranges.asnumpy())
    if len(ranges) != num_parts + 1 or (ranges[0], ranges[-1]) != (0, array_size):
        raise bad_argument(
            f"part_ranges is {ranges}.", f"Give {num_parts + 1} bounds, from 0 to {array_size:,}."
        )
    partition._ranges = torch.tensor(ranges, device="cpu")
    vars(partition).update(_array_size=array_size, _num_parts=num_parts)


def _parts_of(partition: Any, rows: Tensor) -> Tensor:
    if partition._ranges is None:
        return rows % int(partition.num_parts())
    return torch.bucketize(rows, partition._ranges[1:].to(rows), right=True)


@PATCHES.around(NDArrayPartition, "local_size")
def _local_size(original: Any, partition: Any, part: int) -> int:
    if partition._ranges is None:
        return len(range(part, partition.array_size(), partition.num_parts()))
    return int(partition._ranges[part + 1] - partition._ranges[part])


@PATCHES.around(NDArrayPartition, "map_to_local")
def _to_local(original: Any, partition: Any, idxs: Tensor) -> Tensor:
    if partition._ranges is None:
        return idxs // int(partition.num_parts())
    starts: Tensor = partition._ranges.to(idxs)
    return idxs - starts[_parts_of(partition, idxs)]


@PATCHES.around(NDArrayPartition, "map_to_global")
def _to_global(original: Any, partition: Any, idxs: Tensor, part_id: int) -> Tensor:
    if partition._ranges is None:
        return idxs * int(partition.num_parts()) + part_id
    return idxs + int(partition._ranges[part_id])


@PATCHES.around(NDArrayPartition, "generate_permutation")
def _group_by_part(original: Any, partition: Any, idxs: Tensor) -> tuple[Tensor, Tensor]:
    parts = _parts_of(partition, idxs).long()
    counts = torch.bincount(parts, minlength=partition.num_parts())
    return parts.argsort(stable=True).to(idxs.dtype), counts
