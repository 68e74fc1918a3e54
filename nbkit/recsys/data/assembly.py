"""From rows of interactions to a `Dataset`: merge repeats, take the k-core, split, renumber."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.display.message import joined, message, option
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.recsys.data import splits
from nbkit.recsys.data.dataset import ColdStart, Dataset, pairs_matrix
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION, Pairs

_AT_RANDOM = option("split", "random")


class _Numbering(NamedTuple):
    """Users or items numbered anew: those that train has, then the cold-start ones."""

    codes: NDArray[np.int32]  # of each pair
    warm: NDArray[np.intp]  # the old codes
    cold: NDArray[np.intp]

    @classmethod
    def of(cls, codes: NDArray[np.int32], trained: NDArray[np.bool_], count: int) -> _Numbering:
        known = splits.occurs(codes, trained, count)
        warm = np.flatnonzero(known)
        if known.all():
            return cls(codes, warm, warm[:0])
        cold = np.flatnonzero(splits.occurs(codes, ~trained, count) & ~known)
        return cls(cls(codes, warm, cold).renumbering(count)[codes], warm, cold)

    def renumbering(self, count: int) -> NDArray[np.int32]:
        """The new code for each of `count` old ones, or -1. Its last entry keeps -1 as it is."""
        new = np.full(count + 1, -1, np.int32)
        new[np.concatenate([self.warm, self.cold])] = np.arange(len(self.warm) + len(self.cold))
        return new

    def divided(self, texts: Sequence[str]) -> tuple[list[str], list[str]]:
        return [texts[n] for n in self.warm.tolist()], [texts[n] for n in self.cold.tolist()]


def assemble(name: str, rows: Interactions, reading: Reading, benchmark: bool = False) -> Dataset:
    split = _which_split(name, rows, reading)
    notes = rows.notes
    if reading.by_time and rows.time is not None:
        column = rows.read_as.get("columns", {}).get("time")
        rows.drop(
            np.isnan(rows.time), f"with no time in column {column}" if column else "with no time"
        )
    if not rows.kept.any():
        remedy = message("Check the columns that were chosen, and {}.", option("min_rating"))
        raise error("no-data", joined(" ", [f"No interaction is left of {name}.", *notes]), remedy)
    pairs = _k_core(_merged(rows, split), reading.core, notes)
    if reading.split == "auto":
        split = _settled(split, rows, pairs, reading)
    part = splits.divide(pairs, split, reading, notes)
    if not (part == TRAIN).any():
        raise error(
            "no-data", f"{name} has no training interaction.", message("Give {}.", _AT_RANDOM)
        )

    data = _dataset(name, rows, pairs, part, split, benchmark and split == "given")
    data = replace(data, auto_split=reading.split == "auto")
    wanted = reading.test_share > 0 or split in ("given", "last")
    if data.test.nnz == 0 and split != "none" and wanted:
        cause = splits.why_nothing_is_held(pairs, split)
        if rows.repeats and reading.by_time:
            cause += f" {_merged_to_first(rows)}"
        if reading.split != "auto" or split == "given":
            remedy = message("Choose another split; {} scores nothing.", option("split", "none"))
            raise error("no-data", f"{name}: {cause}", remedy)
        notes.append(cause[0].upper() + cause[1:])
    full = np.flatnonzero(np.diff(data.train.indptr) == len(data.items))
    if len(full) and not benchmark:
        more = f" So do {len(full) - 1:,} more." if len(full) > 1 else ""
        notes.append(f"User {data.users[full[0]]!r} has every item, so has no negatives.{more}")
    return data


def _dataset(
    name: str, rows: Interactions, pairs: Pairs, part: NDArray[np.int8], split: str, benchmark: bool
) -> Dataset:
    """Only IDs that occur in train get a row, so embeddings are sized by count, not largest ID."""
    user = _Numbering.of(pairs.user, part == TRAIN, len(rows.users))
    item = _Numbering.of(pairs.item, part == TRAIN, len(rows.items))
    names = [text or item_id for text, item_id in zip(rows.names or rows.items, rows.items)]
    users, cold_users = user.divided(rows.users)
    items, cold_items = item.divided(rows.items)
    item_names, cold_names = item.divided(names)
    shape = len(users), len(items)
    whole = len(users) + len(cold_users), len(items) + len(cold_items)

    cold = None
    if whole != shape:
        scored = (user.codes < shape[0]) & (item.codes < shape[1])
        held = (~scored & (part == which) for which in (VALIDATION, TEST))
        matrices = (pairs_matrix((user.codes[at], item.codes[at]), whole) for at in held)
        cold = ColdStart(cold_users, cold_items, cold_names, *matrices)
        kind = "held-out" if (part == VALIDATION).any() else "test"
        held_out = plural(int(np.count_nonzero(part != TRAIN)), f"{kind} interaction")
        rows.notes.append(
            f"{plural(len(cold_items), f'{kind} item')} and "
            f"{plural(len(cold_users), f'{kind} user')} do not occur in train. That leaves "
            f"{np.count_nonzero(~scored):,} of the {held_out} "
            "out of the evaluation, not counted as misses."
        )
        part = np.where(scored, part, -1)
    if rows.names and (nameless := item.divided(rows.names)[0].count("")):
        rows.notes.append(f"No name for {plural(nameless, 'item')}; the ID stands in.")

    train, test, validation = (
        splits.matrix(user.codes, item.codes, part == which, shape)
        for which in (TRAIN, TEST, VALIDATION)
    )
    counts = {"rows": rows.rows, "users": whole[0], "items": whole[1], "interactions": len(part)}
    reading: dict[str, Any] = {**counts, "read_as": rows.read_as}
    times = None
    if pairs.time is not None:
        times = csr_matrix((pairs.time, (user.codes, item.codes)), whole)
    return Dataset(
        name,
        train,
        test,
        users,
        items,
        item_names,
        rows.notes,
        validation if validation.nnz else None,
        split,
        benchmark,
        reading,
        times,
        cold,
        tuple(dict.fromkeys(path.resolve() for path in rows.files)),
        None if benchmark else _dropped(rows, user, item, whole),
    )


def _dropped(
    rows: Interactions, user: _Numbering, item: _Numbering, shape: tuple[int, int]
) -> csr_matrix | None:
    """The filtered rows between users and items that remain. The k-core leaves no such row."""
    which = np.flatnonzero(rows.has & ~rows.kept)
    if not len(which):
        return None
    users = user.renumbering(len(rows.users))[rows.user[which]]
    items = item.renumbering(len(rows.items))[rows.item[which]]
    remain = (users >= 0) & (items >= 0)
    return pairs_matrix((users[remain], items[remain]), shape) if remain.any() else None


def _which_split(name: str, rows: Interactions, reading: Reading) -> str:
    """`auto` is "given" or "random" here, until `_settled` has seen the dates."""

    def lacks(what: str, wanting: str, remedy: str, *options: str) -> NbkitError:
        summary = message("{} needs {}, and none was found in {}.", wanting, what, name)
        return error("bad-option", summary, message(remedy, *options))

    asked = option("split", reading.split)
    if reading.min_rating is not None and not rows.measured:
        remedy = "Name their column with {}."
        raise lacks("ratings", option("min_rating"), remedy, option("rating_column"))
    if reading.by_time and rows.time is None:
        remedy = "Name their column with {}, or give {}."
        raise lacks("times", asked, remedy, option("time_column"), _AT_RANDOM)
    if reading.split == "given" and rows.part is None:
        remedy = "Name its column with {}, or give a folder of train and test files."
        raise lacks("a split", asked, remedy, option("split_column"))
    split = reading.split
    if split == "auto":
        split = "random" if rows.part is None else "given"
    shares = {"test_share", "validation_share"}.intersection(reading.given())
    if shares and split not in ("random", "time"):
        summary = f"The split is {split!r}, so the test and validation shares have no effect."
        remedy = message("Leave them out, or give {} or {}.", _AT_RANDOM, option("split", "time"))
        raise error("bad-option", summary, remedy)
    return split


def _settled(split: str, rows: Interactions, pairs: Pairs, reading: Reading) -> str:
    """What `auto` comes to: by time if the data has no split of its own and the dates allow."""
    if split == "given":
        if splits.training_sees_the_future(pairs):
            note = "The data's own split trains on dates after those that it tests; {} does not."
            rows.notes.append(message(note, option("split", "time")))
        return split
    if pairs.time is not None:
        obstacle = splits.why_not_by_time(pairs, reading)
    elif column := rows.read_as.get("columns", {}).get("time"):
        obstacle = f"no dates could be read from column {column}"
    else:
        return "random"
    if obstacle:
        rows.notes.append(f"Split at random and not by time, because {obstacle}.")
        return "random"
    if "split_seed" in reading.given():
        note = "{} has no effect on a split by time; it needs {}."
        rows.notes.append(message(note, option("split_seed"), _AT_RANDOM))
    return "time"


def _merged(rows: Interactions, split: str) -> Pairs:
    """Each pair once, in order, with its earliest time and the first of train, test, validation."""
    kept = slice(None) if rows.kept.all() else rows.kept
    keys = rows.pair_keys(kept)
    given = rows.part if split == "given" else None
    if rows.time is None and given is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    time = None if rows.time is None else np.fmin.reduceat(rows.time[kept][order], starts)

    rows.repeats, part, overlaps = len(keys) - len(starts), None, []
    if given is not None:
        parts = np.bitwise_or.reduceat(1 << given[kept][order], starts)  # a bit for each
        part = np.select([parts >> k & 1 == 1 for k in (TRAIN, TEST)], [TRAIN, TEST], VALIDATION)
        part = part.astype(np.int8)
        for which, noun, cause in (
            (TEST, "test interaction", "train: seen items are never ranked"),
            (VALIDATION, "validation interaction", "train or test"),
        ):
            if shared := int(np.count_nonzero((parts >> which & 1 == 1) & (part != which))):
                overlaps.append(f"Dropped {plural(shared, noun)} also in {cause}.")
                rows.repeats -= shared
    if rows.repeats:
        rows.notes.append(f"Merged {plural(rows.repeats, 'repeated interaction')}.")
    rows.notes += overlaps
    if split == "time" and time is not None and time.min() == time.max():
        raise _one_moment(rows)
    keys = keys[starts]
    return Pairs((keys >> 31).astype(np.int32), (keys & 2**31 - 1).astype(np.int32), time, part)


def _one_moment(rows: Interactions) -> NbkitError:
    assert rows.time is not None
    if np.ptp(rows.time[rows.kept]) == 0:
        summary = "Every row has the same time, so there is nowhere to cut."
        remedy = message("Check {}, or give {}.", option("time_column"), _AT_RANDOM)
        return error("no-data", summary, remedy)
    summary = (
        f"{_merged_to_first(rows)} No interaction is new after that, so there is nowhere to cut."
    )
    why = "Only items that are new to a user are recommended and scored."
    return error("no-data", summary, message("{} Give {}.", why, _AT_RANDOM))


def _merged_to_first(rows: Interactions) -> str:
    return f"Repeated interactions ({plural(rows.repeats, 'row')}) were merged to their first date."


def _k_core(pairs: Pairs, k: int, notes: list[str]) -> Pairs:
    """The largest set of pairs in which every user and every item has `k` or more.

    Each round visits only the neighbours of the nodes just removed, so a long chain is linear too.
    """
    if k == 1:
        return pairs
    users = int(pairs.user.max()) + 1
    ends = pairs.user, pairs.item + users
    nodes = int(ends[1].max()) + 1
    graph = pairs_matrix((np.concatenate(ends), np.concatenate(ends[::-1])), (nodes, nodes))
    degree = np.diff(graph.indptr)
    removed = np.flatnonzero(degree < k)
    while len(removed):
        starts = graph.indptr[removed]
        lengths = graph.indptr[removed + 1] - starts
        edges = np.repeat(starts + lengths - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        neighbours, lost = np.unique(graph.indices[edges], return_counts=True)
        before = degree[neighbours]
        degree[neighbours] = before - lost
        removed = neighbours[(before >= k) & (before - lost < k)]

    inside = (degree >= k)[ends[0]] & (degree >= k)[ends[1]]
    if not inside.any():
        summary = f"No users and items are left when each must have {k} interactions."
        raise error("no-data", summary, message("Lower {}.", option("core")))
    if dropped := int(np.count_nonzero(~inside)):
        notes.append(f"Dropped {plural(dropped, 'interaction')} outside the {k}-core.")
    time, part = (None if column is None else column[inside] for column in pairs[2:])
    return Pairs(pairs.user[inside], pairs.item[inside], time, part)
