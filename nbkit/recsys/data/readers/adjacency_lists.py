"""The LightGCN papers' format: on each line a user's number, then the numbers of their items."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.dialect import colon_after_user
from nbkit.recsys.data.readers.text import Text
from nbkit.recsys.data.splits import VALIDATION

FORMAT = "Each line must be a user's number and then their items' numbers, with blanks between."


def read_lists(texts: Sequence[Text], parts: Sequence[int | None], any_ids: bool) -> Interactions:
    """A user may have several lines; one with no items is left out."""
    users: list[str] = []
    items: list[str] = []
    lengths, sizes = [], []
    for text, part in zip(texts, parts):
        limits.check_lines(text.label, text.content)
        fields = sum(map(text.content.count, (b" ", b"\t")))
        limits.require_rows(text.label, fields, 64 * fields)  # a Python string for each
        before = len(items)
        for owner, *listed in _lines(text, any_ids):
            if listed:
                users.append(owner)
                lengths.append(len(listed))
                items += listed
        sizes.append(len(items) - before)
        if not sizes[-1] and part != VALIDATION:
            raise error("no-data", f"{text.label} holds no interaction.", FORMAT)
    (user, user_ids), (item, item_ids) = _numbered(users), _numbered(items)
    rows = Interactions(np.repeat(user, lengths), item, user_ids, item_ids)
    rows.read_as = {"format": "lists", "encoding": texts[0].encoding}
    rows.notes += [note for text in texts for note in text.notes]
    if parts[0] is not None:
        rows.part = np.repeat(np.array(parts, np.int8), sizes)
    return rows


def _numbered(ids: list[str]) -> tuple[NDArray[np.int32], list[str]]:
    ordered = sorted(set(ids), key=lambda text: (len(text), text))  # numeric order, for any size
    numbers = {text: number for number, text in enumerate(ordered)}
    return np.fromiter(map(numbers.__getitem__, ids), np.int32, len(ids)), ordered


def _lines(text: Text, any_ids: bool) -> Iterator[list[str]]:
    colon = colon_after_user(text)
    for number, line in enumerate(text.content.decode().split("\n"), 1):
        fields = (line.replace(":", " ", 1) if colon else line).split()
        joined = "".join(fields)
        if joined and (any_ids or (joined.isascii() and joined.isdigit())):
            yield fields
        elif fields:
            bad = next(field for field in fields if not (field.isascii() and field.isdigit()))
            cause = f"{bad[:40]!r} is not an integer"
            raise limits.malformed(f"{text.label}, line {number}", cause, _remedy(bad))


def _remedy(field: str) -> str:
    if separator := re.search(r"::|[,;|]", field):
        table = option("layout", "table")
        return message("Replace each {!r} by a space, or give {}. {}", separator[0], table, FORMAT)
    return message(
        "Correct that line, or give {} if IDs are not numbers, or {} if it is above the data. {}",
        option("layout", "lists"),
        option("skip_lines"),
        FORMAT,
    )
