"""Lists and embeddings as files for other programs, each row under its own id."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nbkit.errors import error
from nbkit.files import replacing
from nbkit.recsys.serve.results import Recommendations
from nbkit.recsys.serve.trained_model import TrainedModel

SEPARATORS = {".csv": ",", ".tsv": "\t"}
LIST_ENDINGS = (*SEPARATORS, ".jsonl")
VECTOR_ENDINGS = (*LIST_ENDINGS, ".npz")

# Some spreadsheets take the full-width signs as well. A plain negative number is no formula.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def write_lists(
    path: Path, model: TrainedModel, lists: Iterable[tuple[str | None, Recommendations]]
) -> None:
    """`lists` pairs a user, or None for nobody in the data, with their list."""
    rows = (
        (user, rank, *entry, found.kind)
        for user, found in lists
        for rank, entry in enumerate(found, 1)
    )
    header = ("user", "rank", "item", "name", "score", "kind")
    if check_ending(path, LIST_ENDINGS) == ".jsonl":
        _write_json_lines(path, header, rows)
    else:
        _write_table(path, model, header, rows)


def write_vectors(path: Path, model: TrainedModel) -> None:
    ending, data = check_ending(path, VECTOR_ENDINGS), model.data
    users, items = model.embeddings.users, model.embeddings.items
    if ending == ".npz":
        texts: dict[str, Any] = {
            name: np.array(getattr(data, name), str) for name in ("users", "items", "item_names")
        }
        with replacing(path) as file:
            np.savez(file, user_vectors=users, item_vectors=items, **texts)
        return
    rows: Iterator[tuple[Any, ...]] = chain(
        (("user", user, "", vector.tolist()) for user, vector in zip(data.users, users)),
        (
            ("item", *ids, vector.tolist())
            for *ids, vector in zip(data.items, data.item_names, items)
        ),
    )
    if ending == ".jsonl":
        _write_json_lines(path, ("kind", "id", "name", "vector"), rows)
    else:
        header = ("kind", "id", "name", *(f"v{n}" for n in range(users.shape[1])))
        _write_table(path, model, header, ((*row[:-1], *row[-1]) for row in rows))


def check_ending(path: Path, endings: Sequence[str]) -> str:
    if path.suffix.lower() not in endings:
        raise error(
            "bad-option",
            f"The ending of {path} names no format that nbkit writes this in.",
            f"End it with one of {', '.join(endings)}.",
        )
    return path.suffix.lower()


def as_text(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write_json_lines(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as file:
        file.writelines(f"{json.dumps(dict(zip(header, row)))}\n".encode() for row in rows)


def _write_table(
    path: Path, model: TrainedModel, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    data = model.data
    with replacing(path) as file:
        if not all(map(str.isascii, chain(data.users, data.items, data.item_names))):
            file.write(codecs.BOM_UTF8)  # or Excel reads it in the computer's legacy encoding
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        separator = SEPARATORS[path.suffix.lower()]
        text.write(separator.join(header) + "\r\n")
        writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
        text.detach()
