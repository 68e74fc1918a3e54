"""Who has which item, split into train, validation and test."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix

from nbkit.display.report import plural


class ColdStart(NamedTuple):
    """The users and items that occur only outside train, and their pairs, which are not scored.

    Their rows and columns come after those of the `Dataset`.
    """

    users: Sequence[str]
    items: Sequence[str]
    item_names: Sequence[str]
    validation: csr_matrix
    test: csr_matrix


class Counts(NamedTuple):
    users: int
    items: int
    interactions: int


@dataclass(frozen=True, eq=False)
class Dataset:
    """Made by `load_dataset`. Row u of the matrices is users[u], and column i is items[i]."""

    name: str
    train: csr_matrix  # users by items, of ones
    test: csr_matrix  # shares no pair with train; empty if nothing could be held out
    users: Sequence[str]
    items: Sequence[str]
    item_names: Sequence[str]
    notes: Sequence[str] = ()  # what was guessed, merged or left out on reading
    validation: csr_matrix | None = None  # shares no pair with train or test
    split: str = "given"  # or random, last, time or none
    benchmark: bool = True  # `demo` or a published split, whose test set is never learnt or hidden
    reading: Mapping[str, Any] = field(default_factory=dict)  # for `nbkit data`
    times: csr_matrix | None = None  # of the pairs of every part, cold ones too; see `times_of`
    cold: ColdStart | None = None
    files: Sequence[Path] = ()  # resolved paths of all that was read
    dropped: csr_matrix | None = None  # what users have though a filter left it out; like `times`
    auto_split: bool = False  # whether nbkit chose the split, not the user

    @property
    def nodes(self) -> int:
        """The rows of the embedding matrix: the users, then the items."""
        return len(self.users) + len(self.items)

    def adjacency(self) -> csr_matrix:
        """The symmetric graph over `nodes`. An edge weighs 1 / sqrt(degree u * degree i)."""
        graph = sp.bmat([[None, self.train], [self.train.T, None]], format="csr")
        degrees = np.diff(graph.indptr)
        scale = np.maximum(degrees, 1) ** -0.5
        graph.data = (np.repeat(scale, degrees) * scale[graph.indices]).astype(np.float32)
        return graph

    def times_of(self, pairs: csr_matrix) -> NDArray[np.float64] | None:
        """When each of `pairs` first occurred, aligned with `pairs.indices`; None with no times.

        Dates are seconds since 1970, numbers keep the file's own unit, and NaN is a blank.
        """
        if self.times is None:
            return None
        if pairs.nnz == 0:
            return np.zeros(0)
        users = np.repeat(np.arange(pairs.shape[0]), np.diff(pairs.indptr))
        return np.asarray(self.times[users, pairs.indices], np.float64).ravel()

    def seen(self) -> csr_matrix:
        """All that each user has, and so is not offered. A benchmark's test set is yet to come."""
        users, items = self.train.shape
        others = [
            self.validation,
            None if self.benchmark else self.test,
            None if self.dropped is None else self.dropped[:users, :items],
        ]
        return sum((matrix for matrix in others if matrix is not None), self.train)

    def with_cold_start(self) -> Dataset:
        """The same split with the cold-start users and items appended, and their pairs restored."""
        if (cold := self.cold) is None:
            return self
        shape = cold.test.shape
        validation = cold.validation
        if self.validation is not None:
            validation = validation + _padded(self.validation, shape)
        return replace(
            self,
            train=_padded(self.train, shape),
            validation=validation if validation.nnz else None,
            test=_padded(self.test, shape) + cold.test,
            users=[*self.users, *cold.users],
            items=[*self.items, *cold.items],
            item_names=[*self.item_names, *cold.item_names],
            cold=None,
        )

    def for_refit(self) -> Dataset:
        """Every pair as train, except a benchmark's test pairs, which stay the test.

        Users and items keep their numbers, and those that train lacked are appended.
        """
        data = self.with_cold_start()
        train = data.train if data.validation is None else data.train + data.validation
        if not self.benchmark:
            nothing = csr_matrix(train.shape, dtype=np.float32)
            return replace(
                data, train=train + data.test, validation=None, test=nothing, split="none"
            )
        if self.cold is None:
            return replace(data, train=train, validation=None)

        users = np.union1d(np.arange(len(self.users)), train.nonzero()[0])
        items = np.union1d(np.arange(len(self.items)), train.indices)
        return replace(
            data,
            train=train[users][:, items],
            validation=None,
            test=data.test[users][:, items],
            times=None if data.times is None else data.times[users][:, items],
            users=[data.users[user] for user in users],
            items=[data.items[item] for item in items],
            item_names=[data.item_names[item] for item in items],
        )

    def gained_by_refit(self) -> Counts:
        """What a model that is fitted on `train` alone lacks."""
        whole = self.for_refit()
        return Counts(
            len(whole.users) - len(self.users),
            len(whole.items) - len(self.items),
            int(whole.train.nnz - self.train.nnz),
        )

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
            f"{self.train.nnz:,} train{validation} and {self.test.nnz:,} test interactions",
        ]
        return "\n  ".join([f"{self.name}: {', '.join(counts)}", *self.notes])


def pairs_matrix(pairs: Sequence[ArrayLike] | NDArray[Any], shape: tuple[int, int]) -> csr_matrix:
    """A one for each distinct pair. `pairs` is an array of users and an array of items."""
    users, items = pairs
    matrix = csr_matrix((np.ones(np.size(users), np.float32), (users, items)), shape=shape)
    matrix.data[:] = 1
    return matrix


def _padded(matrix: csr_matrix, shape: tuple[int, int]) -> csr_matrix:
    offsets = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), mode="edge")
    return csr_matrix((matrix.data, matrix.indices, offsets), shape)
