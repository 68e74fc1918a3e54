"""The LightGCN papers' format: on each line a user's number, then the numbers of their items."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.recsys.dataset import Dataset, pairs_matrix

FORMAT = "Each line must be a user's number and then their items' numbers, with blanks between."


class File(NamedTuple):
    label: str  # as the user would find it
    content: bytes


def read_lists(name: str, train_file: File, test_file: File) -> Dataset:
    """Only ids that occur in train get a row, so tables are sized by count, not by largest id."""
    train_lists, test_lists = _parse(train_file), _parse(test_file)
    if not train_lists:
        raise error("no-data", f"{train_file.label} holds no (user, item) pair.", FORMAT)
    users = _numbered(train_lists)
    items = _numbered(item for listed in train_lists.values() for item in listed)

    def matrix(lists: dict[str, list[str]]) -> tuple[Any, int]:
        known = {
            users[user]: [items[item] for item in listed if item in items]
            for user, listed in lists.items()
            if user in users
        }
        rows = np.repeat(np.array(list(known), np.int64), [len(row) for row in known.values()])
        columns = np.array([item for row in known.values() for item in row], np.int64)
        return pairs_matrix((rows, columns), (len(users), len(items))), len(rows)

    (train, train_rows), (test, test_rows) = matrix(train_lists), matrix(test_lists)
    notes = []
    if repeated := train_rows + test_rows - train.nnz - test.nnz:
        notes.append(f"Merged {plural(repeated, 'repeated pair')}.")
    new_users = test_lists.keys() - users.keys()
    new_items = {item for listed in test_lists.values() for item in listed} - items.keys()
    if new_users or new_items:
        notes.append(
            f"{plural(len(new_items), 'test item')} and {plural(len(new_users), 'test user')} do "
            "not occur in train. Their pairs are dropped, not counted as misses."
        )
    shared = test.multiply(train)
    if shared.nnz:
        notes.append(
            f"Dropped {plural(shared.nnz, 'test pair')} also in train: seen items are never ranked."
        )
    test = test - shared
    if test.nnz == 0:
        raise error(
            "no-data",
            f"{test_file.label} holds no pair that can be scored.",
            "It needs pairs that are not in train.txt, of users and items that are.",
        )
    return Dataset(name, train, test, list(users), list(items), list(items), notes)


def _numbered(ids: Iterable[str]) -> dict[str, int]:
    ordered = sorted(set(ids), key=lambda text: (len(text), text))  # numeric order, for any size
    return {text: number for number, text in enumerate(ordered)}


def _parse(file: File) -> dict[str, list[str]]:
    """Each user's items. A user may have several lines; one with no items is left out."""
    lists: dict[str, list[str]] = {}
    widths, repeat = set(), None
    for number, (user, *items) in _lines(file):
        if not items:
            continue
        widths.add(1 + len(items))
        if user in lists:
            repeat = repeat or (number, user)
        lists.setdefault(user, []).extend(items)
    if repeat and len(widths) == 1 and min(widths) > 2:
        raise _malformed(
            file,
            repeat[0],
            f"user {repeat[1]} comes again and every line has {min(widths)} fields, so this looks "
            "like a table of user, item and weight or time, not like lists of items",
            "Keep only the user and item columns, or put each user's items on one line.",
        )
    return lists


def _lines(file: File) -> Iterator[tuple[int, list[str]]]:
    text = _decode(file.content)
    refuse_stand_in(file.label, text)
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        fields = line.split()
        joined = "".join(fields)
        if joined.isascii() and joined.isdigit():
            yield number, fields
        elif fields:
            bad = next(field for field in fields if not (field.isascii() and field.isdigit()))
            raise _malformed(file, number, f"{bad[:40]!r} is not a whole number", _cure(bad))


def _decode(content: bytes) -> str:
    """Digits and blanks are the same in every 8-bit encoding, so only a BOM can matter."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _cure(field: str) -> str:
    if "\0" in field or "\ufffd" in field:
        return f"Save the file as plain UTF-8 text. {FORMAT}"
    if separator := re.search(r"::|[,;|]", field):
        return f"Replace each {separator[0]!r} by a space, and remove any header. {FORMAT}"
    return f"Correct or remove that line. {FORMAT}"


def _malformed(file: File, line: int, cause: str, remedy: str) -> NbkitError:
    return error("malformed-data", f"{file.label}, line {line}: {cause}.", remedy)


def refuse_stand_in(label: str, text: str) -> None:
    """Raise if `text` begins like what a failed download leaves in place of a file."""
    start = text[:400].lstrip()
    if start.startswith("version https://git-lfs"):
        raise error(
            "malformed-data",
            f"{label} is a Git LFS pointer, not the data.",
            "Run `git lfs pull` in its repository.",
        )
    if re.match(r"<(\?xml|!doctype|html|error)", start, re.IGNORECASE):
        raise error(
            "malformed-data",
            f"{label} is an XML or HTML error page, not the data.",
            "Download it again, from an address that serves the file itself.",
            says=" ".join(re.sub(r"<[^>]*>?", " ", start).split())[:120],
        )
