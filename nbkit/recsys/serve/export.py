"""Lists and embeddings as files for other programs, each row under its own ID."""

from __future__ import annotations

import codecs
import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Optional

import numpy as np
from numpy.typing import NDArray

from nbkit.errors import Finding, error, fall_back
from nbkit.files import is_same_file, replacing
from nbkit.recsys.serve.results import Recommendations
from nbkit.recsys.serve.trained_model import TrainedModel

SEPARATORS = {".csv": ",", ".tsv": "\t"}
LIST_ENDINGS = (*SEPARATORS, ".jsonl")
VECTOR_ENDINGS = (*LIST_ENDINGS, ".npz")
LIST_COLUMNS = ("user", "rank", "item", "name", "score", "kind")
VECTOR_COLUMNS = ("kind", "id", "name")  # and then the embedding
TEXT_ARRAYS = ("users", "items", "item_names")  # of a .npz
MOST_PADDING, FREE_PADDING = 8, 2**18  # in a .npz: times the text itself, and characters

# Where a formula could start: at the front, or after a character at which a spreadsheet in some
# locale ends a cell. It then heeds no quotes, since they stand elsewhere than it expects. Some
# take the full-width signs as well.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULAS = {
    separator: re.compile(rf'^(?=[\t\r\n]|\s*{_SIGN})|(?<=[{others}\r\n])(?=["\s]*{_SIGN})')
    for separator, others in ((",", ";\t"), ("\t", ";,"))
}
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")  # which is no formula

Export = Literal["lists", "embeddings"]
Lists = Iterable[tuple[Optional[str], Recommendations]]  # None stands for nobody in the data


def rows_of(lists: Lists) -> Iterator[tuple[object, ...]]:
    """With `LIST_COLUMNS`."""
    for user, found in lists:
        for rank, entry in enumerate(found, 1):
            yield user, rank, *entry, found.kind


def write_lists(path: Path, model: TrainedModel, lists: Lists, read: Sequence[Path] = ()) -> None:
    """`read` are the files that the allow and deny lists came from."""
    if check_target(path, "lists", model, read) == ".jsonl":
        _write_json_lines(path, LIST_COLUMNS, rows_of(lists))
    else:
        _write_table(path, model, LIST_COLUMNS, rows_of(lists))


def write_vectors(path: Path, model: TrainedModel) -> None:
    ending, data = check_target(path, "embeddings", model), model.data
    users, items = model.embeddings.users, model.embeddings.items
    if ending == ".npz":
        texts: dict[str, Any] = dict(_text_array(name, getattr(data, name)) for name in TEXT_ARRAYS)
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
        _write_json_lines(path, (*VECTOR_COLUMNS, "vector"), rows)
    else:
        header = (*VECTOR_COLUMNS, *(f"v{n}" for n in range(users.shape[1])))
        _write_table(path, model, header, ((*row[:-1], *row[-1]) for row in rows))


def check_target(path: Path, what: Export, model: TrainedModel, read: Sequence[Path] = ()) -> str:
    """The ending of `path`, which must be new, empty or an earlier export of the same kind."""
    ending, endings = path.suffix.lower(), LIST_ENDINGS if what == "lists" else VECTOR_ENDINGS
    if ending not in endings:
        raise error(
            "bad-option",
            f"The ending of {path} names no format that nbkit writes {what} in.",
            f"End it with one of {', '.join(endings)}.",
        )
    model.check_not_data(path)
    if any(is_same_file(path, file) for file in read):
        remedy = "It was left as it is. Write to another path."
        raise error("file-exists", f"{path} is a list of items to read.", remedy)
    if os.path.isfile(path) and path.stat().st_size and _exported(path, ending) != what:
        remedy = "It was left as it is. Write to another path, or delete it first."
        raise error("file-exists", f"{path} exists, and is no earlier export of {what}.", remedy)
    return ending


def _exported(path: Path, ending: str) -> Export | None:
    """What nbkit exported to this file, going by its columns."""
    names: list[str] = []
    with suppress(OSError, ValueError, TypeError, zipfile.BadZipFile), path.open("rb") as file:
        if ending == ".npz":
            arrays = {re.sub(r"(_json)?\.npy$", "", n) for n in zipfile.ZipFile(file).namelist()}
            return (
                "embeddings" if arrays == {*TEXT_ARRAYS, "user_vectors", "item_vectors"} else None
            )
        line = file.readline(2**24).decode("utf-8-sig").rstrip()
        names = list(json.loads(line)) if ending == ".jsonl" else line.split(SEPARATORS[ending])
    if names == list(LIST_COLUMNS):
        return "lists"
    numbered = [f"v{n}" for n in range(len(names) - len(VECTOR_COLUMNS))]
    vectors = ["vector"] if ending == ".jsonl" else numbered
    return "embeddings" if vectors and names == [*VECTOR_COLUMNS, *vectors] else None


def as_text(cell: str, separator: str) -> str:
    """With an apostrophe before whatever a spreadsheet could run as a formula."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULAS[separator].sub("'", cell)


def _text_array(name: str, texts: Sequence[str]) -> tuple[str, NDArray[np.generic]]:
    """numpy pads every text to the longest, so one long text would multiply the file's size."""
    longest = max(map(len, texts))
    if len(texts) * longest <= MOST_PADDING * sum(map(len, texts)) + FREE_PADDING:
        return name, np.array(texts, str)
    summary = f"One of the {name} has {longest:,} characters, and numpy pads all to the longest."
    remedy = f'Read them with `json.loads(arrays["{name}_json"].item())`.'
    fall_back(Finding("long-text", summary, remedy), f"They are written as {name}_json.")
    return f"{name}_json", np.array(json.dumps(list(texts)).encode())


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
        safe = lru_cache(2**16)(partial(as_text, separator=separator))
        writer.writerows([safe(c) if isinstance(c, str) else c for c in row] for row in rows)
        text.detach()
