"""Rows of (user, item) from any source, with the rows that are dropped and the reasons."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION


class Interactions:
    """Row r is users[user[r]] with items[item[r]], and counts while kept[r]."""

    def __init__(
        self, user: NDArray[np.int32], item: NDArray[np.int32], users: list[str], items: list[str]
    ) -> None:
        self.user, self.item, self.users, self.items = user, item, users, items
        self.kept = np.ones(len(user), bool)
        self.has = np.ones(len(user), bool)  # false where a row says that the user lacks the item
        self.rows = len(user)  # that are not blank
        self.repeats = 0  # rows merged into another of the same pair
        self.time: NDArray[np.float64] | None = None  # NaN where a row has none
        self.part: NDArray[np.int8] | None = None  # where the data has a split of its own
        self.names: list[str] | None = None  # "" where an item has none
        self.notes: list[str] = []
        self.files: list[Path] = []
        self.read_as: dict[str, Any] = {}
        self.place: Callable[[int], str] | None = None
        self.measured = False

    def pair_keys(self, which: NDArray[np.bool_] | slice) -> NDArray[np.int64]:
        """A number for each of those rows, which sorts by user and then by item."""
        keys = self.user[which].astype(np.int64)
        keys <<= 31
        keys |= self.item[which]
        return keys

    def drop(self, which: NDArray[np.bool_], why: str, remedy: str = "") -> None:
        which = which & self.kept
        if count := int(np.count_nonzero(which)):
            place = self.place and self.place(int(which.argmax()))
            at = "first at" if count > 1 else "at"
            first = f" ({at} {place})" if place else ""
            self.notes.append(f"Dropped {plural(count, 'row')} {why}{first}." + remedy)
            self.kept &= ~which

    def measure(
        self, name: str, role: str, numbers: NDArray[np.float64], least: float | None
    ) -> None:
        """Apply the threshold `least` to ratings, labels or quantities, or say what they hide."""
        first, self.measured = not self.measured, True
        if role == "label":
            self.has &= ~(numbers <= 0)
        if least is not None:
            self.drop(np.isnan(numbers), f"with no number in {name}")
            self.drop(numbers < least, f"below {least:g} in {name}")
            return
        low = numbers[self.kept & (numbers <= 0)]
        highest = np.fmax.reduce(numbers, initial=0)
        binary = highest == 1 and np.isin(low, (0, -1)).all()
        binary = binary and not ((numbers > 0) & (numbers < 1)).any()
        column = option("rating_column", name.removeprefix("column "))
        choosing = "" if first else column + " "
        if len(low) and ((role == "label" and highest <= 1) or (role == "rating" and binary)):
            keeping = option("min_rating", int(low.min()) if binary else float(low.min()))
            remedy = message(" They are not positives; {}{} keeps them.", choosing, keeping)
            self.drop(
                numbers <= 0, f"with {'0 or less' if low.any() else 'zeros'} in {name}", remedy
            )
        elif count := int(np.count_nonzero(low)):
            self.notes.append(
                f"Kept {plural(count, 'row')} with a negative {role} in {name}; "
                + message("{}{} drops such rows.", choosing, option("min_rating", 0))
            )
        elif role == "rating" and not binary:
            self.notes.append(
                f"The ratings in {name} are not used: every row counts alike, and scores only "
                + message("rank. {} drops the low ones.", option("min_rating"))
            )


def from_matrix(matrix: sp.spmatrix, reading: Reading) -> Interactions:
    """IDs are the numbers of the rows and columns. A stored zero is no interaction."""
    if matrix.ndim != 2 or np.iscomplexobj(matrix):
        raise error("bad-option", "That matrix is not users by items.", "Give real numbers in 2-D.")
    entries = sp.coo_matrix(matrix)
    (users, user), (items, item) = (
        np.unique(index, return_inverse=True) for index in (entries.row, entries.col)
    )
    ids = (list(map(str, numbers.tolist())) for numbers in (users, items))
    rows = Interactions(user.astype(np.int32), item.astype(np.int32), *ids)
    rows.read_as = {"format": "matrix"}
    if (len(users), len(items)) != matrix.shape:
        rows.notes.append("Left out the empty rows and columns; IDs are the matrix's own numbers.")
    numbers = entries.data.astype(float)
    rows.has = (numbers != 0) & ~np.isnan(numbers)
    rows.drop(~rows.has, "whose stored value is 0 or NaN")
    rows.measure("the matrix", "rating", numbers, reading.min_rating)
    return rows


def from_dataset(data: Dataset) -> Interactions:
    data = data.with_cold_start()
    given = [(TRAIN, data.train), (TEST, data.test), (VALIDATION, data.validation)]
    given = [(part, m) for part, m in [*given, (TRAIN, data.dropped)] if m is not None]
    parts, matrices = zip(*given)
    user, item = map(np.concatenate, zip(*(matrix.nonzero() for matrix in matrices)))
    rows = Interactions(user, item, list(data.users), list(data.items))
    rows.part = np.repeat(np.array(parts, np.int8), [matrix.nnz for matrix in matrices])
    if data.dropped is not None:
        rows.rows -= data.dropped.nnz
        rows.kept[rows.rows :] = False
    times = [time for matrix in matrices if (time := data.times_of(matrix)) is not None]
    rows.time = np.concatenate(times) if times else None
    rows.names, rows.files = list(data.item_names), list(data.files)
    return rows
