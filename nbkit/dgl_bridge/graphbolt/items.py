"""The items to train on, and the first stage of a pipeline, which cuts them into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from nbkit.dgl_bridge.graphbolt import keys
from nbkit.dgl_bridge.graphbolt.minibatch import MiniBatch
from nbkit.dgl_bridge.graphbolt.stages import Pipe
from nbkit.errors import bad_argument

_BEFORE_SEEDS = ("seed_nodes", "node_pairs")  # DGL 2.1's names, which 2.4 still takes


class ItemSet:
    """A tensor, a tuple of tensors of one length, or a count n that stands for 0 to n - 1."""

    def __init__(self, items: Any, names: str | tuple[str, ...] | None = None) -> None:
        if isinstance(items, int) or (isinstance(items, Tensor) and items.dim() == 0):
            items = torch.arange(int(items), dtype=getattr(items, "dtype", None), device="cpu")
        self._items = items if isinstance(items, tuple) else (items,)  # DGL's examples read this
        self.names = (names,) if isinstance(names, str) else names
        self.num_items = len(self._items)
        if len({len(column) for column in self._items}) != 1:
            lengths = [len(column) for column in self._items]
            raise bad_argument(f"The items have lengths {lengths}.", "Give tensors of one length.")
        if self.names is not None and len(self.names) != self.num_items:
            raise bad_argument(
                f"There are {self.num_items} tensors and {len(self.names)} names.",
                "Give one name for each.",
            )

    def __len__(self) -> int:
        return len(self._items[0])

    def __getitem__(self, index: Any) -> Any:
        rows = tuple(column[index] for column in self._items)
        return rows if self.num_items > 1 else rows[0]

    def __repr__(self) -> str:
        return f"ItemSet(items={self._items}, names={self.names})"


class HeteroItemSet:
    """An ItemSet for each node type or edge type, numbered in turn."""

    def __init__(self, itemsets: Mapping[str, ItemSet]) -> None:
        self._itemsets = itemsets
        names = {itemset.names for itemset in itemsets.values()}
        if len(names) != 1:
            raise bad_argument(
                f"The item sets have {len(names)} lists of names.", "Give all the same names."
            )
        self.names = names.pop()

    def __len__(self) -> int:
        return sum(len(itemset) for itemset in self._itemsets.values())

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """Only the types that `index` reaches."""
        if isinstance(index, (int, slice)):
            index = range(len(self))[index]
        places = torch.as_tensor(index, dtype=torch.int64, device="cpu")
        if bool(((places < 0) | (places >= len(self))).any()):
            raise IndexError(f"A HeteroItemSet of {len(self):,} items has no such index.")
        found = {}
        for name, itemset in self._itemsets.items():
            own = places[(places >= 0) & (places < len(itemset))]
            if len(own):
                found[name] = itemset[own if places.dim() else int(own)]
            places = places - len(itemset)
        return found

    def __repr__(self) -> str:
        return f"HeteroItemSet(itemsets={self._itemsets}, names={self.names})"


def minibatcher_default(batch: Any, names: tuple[str, ...] | None) -> Any:
    """A MiniBatch with an attribute for each name. With no names, the items as they are."""
    if names is None:
        return batch
    if old := {"negative_srcs", "negative_dsts"}.intersection(names):
        raise bad_argument(
            f"{old.pop()} is a name from before DGL 2.2.",
            'Put the negative edges among the "seeds", and tell them apart by "labels".',
        )
    minibatch = MiniBatch()
    for number, name in enumerate(names):
        if len(names) == 1:
            column = batch
        elif isinstance(batch, Mapping):
            column = {kind: columns[number] for kind, columns in batch.items()}
        else:
            column = batch[number]
        setattr(minibatch, "seeds" if name in _BEFORE_SEEDS else name, column)
    return minibatch


class ItemSampler(Pipe):
    """With `shuffle`, each epoch has another order, which `seed` fixes."""

    def __init__(
        self,
        item_set: Any,
        batch_size: int,
        minibatcher: Callable[..., Any] = minibatcher_default,
        drop_last: bool = False,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        if isinstance(item_set, Tensor) or not hasattr(item_set, "names"):
            raise bad_argument(
                f"The items are a {type(item_set).__name__}.",
                'Give ItemSet(items, names="seeds"), or a HeteroItemSet.',
            )
        if not hasattr(batch_size, "__index__") or batch_size < 1:
            raise bad_argument(f"batch_size is {batch_size!r}.", "Give an integer of 1 or more.")
        self._item_set, self._batch_size, self._minibatcher = item_set, batch_size, minibatcher
        self._drop_last, self._shuffle = drop_last, shuffle
        self._seed = keys.next_key() % 2**31 if seed is None else seed
        self._epoch = 0

    def _batches(self) -> Iterator[Any]:
        count, size = len(self._item_set), self._batch_size
        order = torch.arange(count, device="cpu")
        if self._shuffle:
            generator = keys.generator(self._seed + self._epoch)
            order = torch.randperm(count, generator=generator, device="cpu")
        self._epoch += 1
        starts = range(0, count - size + 1 if self._drop_last else count, size)
        if worker := get_worker_info():  # in one of torch's loaders; ours cuts the batches itself
            starts = starts[worker.id :: worker.num_workers]
        for start in starts:
            items = self._item_set[order[start : start + size]]
            yield self._minibatcher(items, self._item_set.names)
