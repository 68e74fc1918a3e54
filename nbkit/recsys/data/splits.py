"""Which pairs are for training, which for validation and which for the test."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import error
from nbkit.recsys.data.options import Reading

TRAIN, TEST, VALIDATION = 0, 1, 2  # a pair that is given in two parts goes to the lower
LEAST_SCORED = 0.02  # the share of a time split's test set that must be scorable for `auto`


class Pairs(NamedTuple):
    """Distinct, and in order of user and then of item."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    time: NDArray[np.float64] | None = None
    part: NDArray[np.int8] | None = None


def hold_out(train: csr_matrix, share: float, seed: int) -> tuple[csr_matrix, csr_matrix]:
    """Split a CSR matrix into (kept, held) as the random split does."""
    train = train.sorted_indices()
    user = np.repeat(np.arange(train.shape[0], dtype=np.int32), np.diff(train.indptr))
    part = _at_random(Pairs(user, train.indices), share, 0, seed)
    kept, held = (matrix(user, train.indices, part == k, train.shape) for k in (TRAIN, TEST))
    return kept, held


def divide(pairs: Pairs, split: str, reading: Reading, notes: list[str]) -> NDArray[np.int8]:
    """Each pair's part."""
    if split == "random":
        return _at_random(pairs, reading.test_share, reading.validation_share, reading.split_seed)
    if split == "last":
        return _last_out(pairs, reading.split_seed, notes)
    if split == "time":
        return _by_time(pairs, reading.test_share, reading.validation_share, notes)
    return np.full(len(pairs.user), TRAIN, np.int8) if pairs.part is None else pairs.part


def why_not_by_time(pairs: Pairs, reading: Reading) -> str | None:
    """What keeps these dates from giving a usable split, if anything does."""
    assert pairs.time is not None
    dated = pairs.time[~np.isnan(pairs.time)]
    if 2 * len(dated) < len(pairs.time):
        return "most interactions have no date"
    if dated.min() == dated.max():
        return "every interaction first occurred at the same time"
    part = _by_time(pairs, reading.test_share, reading.validation_share, [])
    trained = part == TRAIN
    if 2 * trained.mean() < 1 - reading.test_share - reading.validation_share:
        return "so many interactions share a late date that few would be left to train on"
    tested = part == (TEST if reading.test_share else VALIDATION)
    scored = tested.copy()
    for codes in (pairs.user, pairs.item):
        scored &= occurs(codes, trained, int(codes.max()) + 1)[codes]
    if scored.sum() < LEAST_SCORED * tested.sum():
        return "hardly any late interaction is between a user and an item that occur earlier"
    return None


def training_sees_the_future(pairs: Pairs) -> bool:
    """Whether the data's own split trains on what a user did after one of their test items."""
    if pairs.time is None or pairs.part is None:
        return False
    starts = np.flatnonzero(np.diff(pairs.user, prepend=-1))
    last_trained = np.fmax.reduceat(np.where(pairs.part == TRAIN, pairs.time, np.nan), starts)
    first_tested = np.fmin.reduceat(np.where(pairs.part == TEST, pairs.time, np.nan), starts)
    return bool((last_trained > first_tested).any())


def matrix(
    user: NDArray[np.int32],
    item: NDArray[np.int32],
    chosen: NDArray[np.bool_],
    shape: tuple[int, int],
) -> csr_matrix:
    """Of the chosen pairs, which must be in order."""
    at = np.flatnonzero(chosen)
    starts = np.searchsorted(user[at], np.arange(shape[0] + 1, dtype=user.dtype))
    return csr_matrix((np.ones(len(at), np.float32), item[at], starts), shape)


def occurs(codes: NDArray[np.int32], chosen: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    """For each of `count` codes, whether a chosen pair has it."""
    found = np.zeros(count + 1, bool)
    found[(codes + 1) * chosen] = True  # much faster than picking by a random mask
    return found[1:]


def why_nothing_is_held(pairs: Pairs, split: str) -> str:
    if split in ("random", "last") and np.bincount(pairs.user).max() < 2:
        return "no user has 2 or more items, so nothing can be held out."
    if split == "random":
        return "there are too few interactions to hold any out: each user and item must keep one."
    return "no test interaction can be scored: none has its user and its item both in train."


def _at_random(pairs: Pairs, test: float, validation: float, seed: int) -> NDArray[np.int8]:
    """Shares of each user's pairs. Every user and every item keeps one to train on."""
    degrees, of_items = np.bincount(pairs.user), np.bincount(pairs.item)
    # Whoever has every item would be scored on a ranking of nothing but right answers.
    spare = np.where(degrees == np.count_nonzero(of_items), 0, np.maximum(degrees - 1, 0))
    tested = np.minimum(np.maximum(degrees * test + 0.5, test > 0).astype(int), spare)
    held = np.minimum(tested + (degrees * validation + 0.5).astype(int), spare)

    # Sorting the lots under their users gives each user's n-th smallest without an argsort.
    lots = _lots(len(pairs.user), seed)
    ordered = pairs.user.astype(np.int64)
    ordered <<= 32
    ordered |= lots
    ordered.sort()
    starts = np.cumsum(degrees) - degrees
    part = np.full(len(lots), TRAIN, np.int8)
    for which, count in ((VALIDATION, held), (TEST, tested)):
        part[lots < np.repeat(ordered[starts + count].astype(np.uint32), degrees)] = which

    lost = np.flatnonzero(~occurs(pairs.item, part == TRAIN, len(of_items))[pairs.item])
    lost = lost[np.argsort(lots[lost], kind="stable")]
    part[lost[np.unique(pairs.item[lost], return_index=True)[1]]] = TRAIN
    return part


def _last_out(pairs: Pairs, seed: int, notes: list[str]) -> NDArray[np.int8]:
    """Each user's last item is for the test and the one before for validation, if one is left."""
    assert pairs.time is not None
    starts = np.flatnonzero(np.diff(pairs.user, prepend=-1))
    degrees = np.diff(starts, append=len(pairs.user))
    # Ties go by lot, since the order of the rows or of the ids would favour some items.
    lots = _lots(len(pairs.user), seed).astype(np.int64) << 31 | pairs.item
    time, part = pairs.time.copy(), np.full(len(lots), TRAIN, np.int8)
    for which, least in ((TEST, 2), (VALIDATION, 3)):
        latest = time == np.repeat(np.maximum.reduceat(time, starts), degrees)
        drawn = np.where(latest, lots, -1)
        chosen = drawn == np.repeat(np.maximum.reduceat(drawn, starts), degrees)
        part[chosen & np.repeat(degrees >= least, degrees)] = which
        time[chosen] = -np.inf
        if which == TEST and (tied := int(np.sum(np.add.reduceat(latest, starts, dtype=int) > 1))):
            notes.append(
                f"The last item of {plural(tied, 'user')} is drawn from several at one time."
            )
    return part


def _by_time(pairs: Pairs, test: float, validation: float, notes: list[str]) -> NDArray[np.int8]:
    """Two moments cut the pairs of all users. Pairs of one moment stay together.

    A pair with no time is trained on.
    """
    assert pairs.time is not None
    ordered = np.sort(pairs.time[~np.isnan(pairs.time)])
    if ordered[0] == ordered[-1]:
        summary = "Every interaction that is left has the same time, so there is nowhere to cut."
        remedy = message("Lower {}, or give {}.", option("core"), option("split", "random"))
        raise error("no-data", summary, remedy)
    second = ordered[np.searchsorted(ordered, ordered[0], "right")]
    part, cuts = np.full(len(pairs.time), TRAIN, np.int8), []
    for which, own, share in ((VALIDATION, validation, test + validation), (TEST, test, test)):
        if own:
            cut = max(second, ordered[-max(1, round(share * len(ordered)))])
            part[pairs.time >= cut] = which
            cuts.append(f"{'test' if which == TEST else 'validation'} set from {_moment(cut)}")
    if cuts:
        notes.append(f"Split by time: {', '.join(cuts)}.")
        if undated := len(part) - len(ordered):
            notes.append(f"Put {plural(undated, 'interaction')} with no date in train.")
    return part


def _lots(count: int, seed: int) -> NDArray[np.uint32]:
    rng = np.random.RandomState(seed % 2**32)  # the one NumPy generator whose stream never changes
    return rng.randint(0, 2**32, count, np.uint32)


def _moment(time: float) -> str:
    if 1e8 < time < 1e10:  # seconds, from 1973 on
        return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    return f"{time:.15g}"
