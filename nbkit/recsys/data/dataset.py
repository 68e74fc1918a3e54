"""Who has which item, split into train, validation and test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from nbkit.display.report import plural


@dataclass(frozen=True, eq=False)
class Dataset:
    """Made by `load_dataset`. Row u of the matrices is users[u], and column i is items[i]."""

    name: str
    train: Any  # scipy CSR, users by items, of ones
    test: Any  # the same, sharing no pair with train; empty if nothing could be held out
    users: Sequence[str]
    items: Sequence[str]
    item_names: Sequence[str]
    notes: Sequence[str] = ()  # what was guessed, merged or left out on reading
    validation: Any = None  # like test, sharing no pair with train or test; or None
    split: str = "given"  # or random, last, time or none
    benchmark: bool = True  # the test pairs are answers to find, not part of anyone's known past
    reading: Mapping[str, Any] = field(default_factory=dict)  # for `nbkit data`

    @property
    def nodes(self) -> int:
        """The rows of an embedding table: the users, then the items."""
        return len(self.users) + len(self.items)

    def adjacency(self) -> Any:
        """The symmetric graph over `nodes`. An edge weighs 1 / sqrt(degree u * degree i)."""
        graph = sp.bmat([[None, self.train], [self.train.T, None]], format="csr")
        degrees = np.diff(graph.indptr)
        scale = np.maximum(degrees, 1) ** -0.5
        graph.data = (np.repeat(scale, degrees) * scale[graph.indices]).astype(np.float32)
        return graph

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "users": len(self.users),
            "items": len(self.items),
            "train": int(self.train.nnz),
            "validation": 0 if self.validation is None else int(self.validation.nnz),
            "test": int(self.test.nnz),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        validation = "" if self.validation is None else f", {self.validation.nnz:,} validation"
        counts = [
            plural(len(self.users), "user"),
            plural(len(self.items), "item"),
            f"{self.train.nnz:,} train{validation} and {self.test.nnz:,} test pairs",
        ]
        return "\n  ".join([f"{self.name}: {', '.join(counts)}", *self.notes])


def pairs_matrix(pairs: Any, shape: tuple[int, int]) -> Any:
    """A one for each distinct pair. `pairs` is an array of users and an array of items."""
    users, items = pairs
    matrix = sp.csr_matrix((np.ones(len(users), np.float32), (users, items)), shape=shape)
    matrix.data[:] = 1
    return matrix
