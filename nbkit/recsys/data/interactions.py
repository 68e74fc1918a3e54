"""Rows of (user, item) from any source, and their way to a `Dataset`: filter, merge, split."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from nbkit.display.report import plural
from nbkit.errors import error
from nbkit.recsys.data import splits
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION, Pairs


class Interactions:
    """Row r is users[user[r]] with items[item[r]], and counts while kept[r]."""

    def __init__(self, user: Any, item: Any, users: list[str], items: list[str]) -> None:
        self.user, self.item, self.users, self.items = user, item, users, items
        self.kept = np.ones(len(user), bool)
        self.rows = len(user)  # that are not blank
        self.time: Any = None
        self.part: Any = None  # where the data has a split of its own
        self.names: list[str] | None = None  # "" where an item has none
        self.notes: list[str] = []
        self.read_as: dict[str, Any] = {}
        self.place: Callable[[int], str] | None = None
        self.measured = False

    def drop(self, which: Any, why: str, remedy: str = "") -> None:
        which = which & self.kept
        if count := int(np.count_nonzero(which)):
            place = self.place and self.place(int(which.argmax()))
            first = f" ({'first ' * (count > 1)}at {place})" if place else ""
            self.notes.append(f"Dropped {plural(count, 'row')} {why}{first}.{remedy}")
            self.kept &= ~which

    def measure(self, name: str, role: str, numbers: Any, least: float | None) -> None:
        """Apply the threshold `least` to ratings, labels or quantities, or say what they hide."""
        first, self.measured = not self.measured, True
        if least is not None:
            self.drop(np.isnan(numbers), f"with no number in {name}")
            self.drop(numbers < least, f"below {least:g} in {name}")
            return
        low = numbers[self.kept & (numbers <= 0)]
        highest = np.fmax.reduce(numbers, initial=0)
        binary = highest == 1 and np.isin(low, (0, -1)).all()
        binary = binary and not ((numbers > 0) & (numbers < 1)).any()
        option = "" if first else f"--rating-column {name.removeprefix('column ')} "
        if len(low) and ((role == "label" and highest <= 1) or (role == "rating" and binary)):
            remedy = f" They are not positives; {option}--min-rating {low.min():g} keeps them."
            self.drop(
                numbers <= 0, f"with {'0 or less' if low.any() else 'zeros'} in {name}", remedy
            )
        elif count := int(np.count_nonzero(low)):
            self.notes.append(
                f"Kept {plural(count, 'row')} with a negative {role} in {name}; "
                f"{option}--min-rating 0 drops such rows."
            )
        elif role == "rating" and not binary:
            self.notes.append(
                f"The ratings in {name} are not used: every row counts alike, and scores only "
                "rank. --min-rating drops the low ones."
            )


def from_matrix(matrix: Any, reading: Reading) -> Interactions:
    """Ids are the numbers of the rows and columns. A stored zero is no interaction."""
    if matrix.ndim != 2 or np.iscomplexobj(matrix):
        raise error("bad-option", "That matrix is not users by items.", "Give real numbers in 2-D.")
    entries = sp.coo_matrix(matrix)
    (users, user), (items, item) = (
        np.unique(index, return_inverse=True) for index in (entries.row, entries.col)
    )
    rows = Interactions(user, item, *(list(map(str, ids.tolist())) for ids in (users, items)))
    rows.read_as = {"format": "matrix"}
    if (len(users), len(items)) != matrix.shape:
        rows.notes.append("Left out the empty rows and columns; ids are the matrix's own numbers.")
    numbers = entries.data.astype(float)
    rows.drop((numbers == 0) | np.isnan(numbers), "whose stored value is 0 or NaN")
    rows.measure("the matrix", "rating", numbers, reading.min_rating)
    return rows


def from_dataset(data: Dataset) -> Interactions:
    parts = {TRAIN: data.train, TEST: data.test, VALIDATION: data.validation}
    pairs = {part: matrix.nonzero() for part, matrix in parts.items() if matrix is not None}
    user, item = map(np.concatenate, zip(*pairs.values()))
    rows = Interactions(user, item, list(data.users), list(data.items))
    rows.part = np.repeat(np.array(list(pairs), np.int8), [len(u) for u, _ in pairs.values()])
    rows.names = list(data.item_names)
    return rows


def assemble(name: str, rows: Interactions, reading: Reading, benchmark: bool = False) -> Dataset:
    split = _which_split(name, rows, reading)
    notes = rows.notes
    if not rows.kept.any():
        remedy = "Check the columns that were chosen, and --min-rating."
        raise error("no-data", " ".join([f"No interaction is left of {name}.", *notes]), remedy)
    pairs = _in_core(_merged(rows, split), reading.core, notes)
    users, items = (int(splits.occurs(codes, True, codes.max() + 1).sum()) for codes in pairs[:2])
    counts = {"rows": rows.rows, "users": users, "items": items, "interactions": len(pairs.user)}
    part = splits.divide(pairs, split, reading, notes)

    # Only ids that occur in train get a row, so tables are sized by count, not by largest id.
    trained = part == TRAIN
    if not trained.any():
        raise error("no-data", f"{name} has no training pair.", "Give --split random.")
    user, users_kept, new_users = _renumbered(pairs.user, trained, len(rows.users))
    item, items_kept, new_items = _renumbered(pairs.item, trained, len(rows.items))
    if new_users or new_items:
        held = "held-out" if (part == VALIDATION).any() else "test"
        notes.append(
            f"{plural(new_items, f'{held} item')} and {plural(new_users, f'{held} user')} do not "
            "occur in train. Their pairs are dropped, not counted as misses."
        )
        part = np.where((user < 0) | (item < 0), -1, part)
    shape = len(users_kept), len(items_kept)
    train, test, validation = (
        splits.matrix(Pairs(user, item), part == k, shape) for k in (TRAIN, TEST, VALIDATION)
    )
    if test.nnz == 0 and split != "none" and (reading.test_share > 0 or split in ("given", "last")):
        cause = splits.why_nothing_is_held(pairs, split)
        if reading.split != "auto" or split == "given":
            raise error(
                "no-data", f"{name}: {cause}", "Choose another --split; none scores nothing."
            )
        notes.append(cause[0].upper() + cause[1:])
    user_ids, item_ids = _picked(rows.users, users_kept), _picked(rows.items, items_kept)
    names = item_ids if rows.names is None else _picked(rows.names, items_kept)
    if nameless := names.count(""):
        notes.append(f"No name for {plural(nameless, 'item')}; the id stands in.")
    if not benchmark and len(full := np.flatnonzero(np.diff(train.indptr) == shape[1])):
        more = f" So do {len(full) - 1:,} more." if len(full) > 1 else ""
        notes.append(f"User {user_ids[full[0]]!r} has every item, so has no negatives.{more}")
    return Dataset(
        name,
        train,
        test,
        user_ids,
        item_ids,
        [text or item_id for text, item_id in zip(names, item_ids)],
        notes,
        validation if validation.nnz else None,
        split,
        benchmark and split == "given",
        {**counts, "read_as": rows.read_as},
    )


def _which_split(name: str, rows: Interactions, reading: Reading) -> str:
    def lacks(what: str, option: str, remedy: str) -> Exception:
        return error("bad-option", f"{option} needs {what}, and none was found in {name}.", remedy)

    if reading.min_rating is not None and not rows.measured:
        raise lacks("ratings", "--min-rating", "Name their column with --rating-column.")
    if reading.split in ("last", "time") and rows.time is None:
        remedy = "Name their column with --time-column, or give --split random."
        raise lacks("times", f"--split {reading.split}", remedy)
    if reading.split == "given" and rows.part is None:
        remedy = "Name its column with --split-column, or give a folder of train and test files."
        raise lacks("a split", "--split given", remedy)
    split = reading.split
    if split == "auto":
        split = "random" if rows.part is None else "given"
    if split in ("given", "last", "none") and {"test_share", "validation_share"} & {
        *reading.given()
    }:
        summary = f"The split is {split!r}, so the test and validation shares have no effect."
        raise error("bad-option", summary, "Leave them out, or give --split random or time.")
    return split


def _merged(rows: Interactions, split: str) -> Pairs:
    """Each pair once, in order, with its earliest time or the first of train, test, validation."""
    kept = slice(None) if rows.kept.all() else rows.kept
    keys = rows.user[kept].astype(np.int64)
    keys <<= 31
    keys |= rows.item[kept]
    count, time, part = len(keys), None, None
    if split in ("last", "time"):
        order = np.argsort(keys)
        keys = keys[order]
        first = _firsts(keys)
        time = np.minimum.reduceat(rows.time[kept][order], np.flatnonzero(first))
    elif split == "given":
        keys = np.sort(keys << 2 | rows.part[kept].astype(np.int64))
        keys = keys[_firsts(keys)]
        keys, part = keys >> 2, (keys & 3).astype(np.int8)
        first = _firsts(keys)
    else:
        keys.sort()
        first = _firsts(keys)
    if repeated := count - (int(first.sum()) if part is None else len(keys)):
        rows.notes.append(f"Merged {plural(repeated, 'repeated pair')}.")
    if part is not None:
        for which, words in ((TEST, "test pair"), (VALIDATION, "validation pair")):
            if shared := int(np.count_nonzero(part[~first] == which)):
                cause = "train: seen items are never ranked" if which == TEST else "train or test"
                rows.notes.append(f"Dropped {plural(shared, words)} also in {cause}.")
        part = part[first]
    keys = keys[first]
    return Pairs((keys >> 31).astype(np.int32), (keys & 2**31 - 1).astype(np.int32), time, part)


def _firsts(keys: Any) -> Any:
    return np.concatenate([[True], keys[1:] != keys[:-1]])


def _in_core(pairs: Pairs, k: int, notes: list[str]) -> Pairs:
    """The largest set of pairs in which every user and every item has `k` or more."""
    before = len(pairs.user)
    while k > 1:
        enough = (np.bincount(pairs.user) >= k)[pairs.user]
        enough &= (np.bincount(pairs.item) >= k)[pairs.item]
        if not enough.any():
            summary = f"No users and items are left when each must have {k} pairs."
            raise error("no-data", summary, "Lower --core.")
        if enough.all():
            break
        pairs = Pairs(*(None if column is None else column[enough] for column in pairs))
    if dropped := before - len(pairs.user):
        notes.append(f"Dropped {plural(dropped, 'pair')} outside the {k}-core.")
    return pairs


def _renumbered(codes: Any, trained: Any, count: int) -> tuple[Any, Any, int]:
    """New codes, or -1; the old codes that stay; and how many occur only outside train."""
    known = splits.occurs(codes, trained, count)
    if known.all():
        return codes, np.arange(count), 0
    new = np.where(known, np.cumsum(known) - 1, -1).astype(np.int32)[codes]
    return new, np.flatnonzero(known), len(np.unique(codes[new < 0]))


def _picked(texts: Sequence[str], numbers: Any) -> list[str]:
    return list(texts) if len(numbers) == len(texts) else [texts[n] for n in numbers.tolist()]
