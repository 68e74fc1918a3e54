"""Formats that name their columns: Parquet, JSON Lines, and tables in memory."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from packaging.version import Version

from nbkit.errors import error
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.files import File
from nbkit.recsys.data.readers.limits import SAMPLE_ROWS
from nbkit.recsys.data.readers.table import Table, cell_text, empty
from nbkit.recsys.data.readers.text import Text

_LISTS = (list, tuple, set)
_AS_TYPED = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)


def parquet(file: File) -> Table:
    library = limits.library("pyarrow.parquet", "Parquet")
    if Version(pa.__version__) < Version("14.0.1"):  # CVE-2023-47248
        summary = f"pyarrow {pa.__version__} would unpickle what a Parquet file tells it to."
        raise error("not-installed", summary, "Run `pip install 'pyarrow>=14.0.1'`, or give a CSV.")
    try:
        opened = library.ParquetFile(pa.BufferReader(file.content))
        names, rows = opened.schema_arrow.names, opened.metadata.num_rows
    except (pa.ArrowException, OSError, ValueError) as failure:
        raise limits.damaged(file.label, failure) from None

    def read(wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        limits.require_rows(file.label, rows)
        try:
            table = opened.read(
                [names[n] for n in set(wanted)], use_threads=limits.room_for_threads()
            )
            table.validate(full=True)
            return [table[names[n]] for n in wanted]
        except (pa.ArrowException, OSError, ValueError, KeyError) as failure:
            raise limits.damaged(file.label, failure) from None

    return Table(file.label, names, read, _row, {"format": "parquet"})


def json_records(text: Text) -> Table:
    """Python's parser, since Arrow's turns long ids into floats and refuses 7 beside "7a"."""
    if text.content[:400].lstrip().startswith(b"{"):
        limits.check_lines(text.label, text.content)
    else:
        remedy = "Save it as JSON Lines, with one record on each line."
        limits.require_memory(12 * len(text.content), f"Parsing {text.label}", remedy)
    names = list(dict.fromkeys(chain.from_iterable(record for _, record in _records(text))))
    if not names:
        raise empty(text.label)

    def read(wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        limits.require_rows(text.label, text.content.count(b"\n"), len(text.content))
        keys = [names[n] for n in wanted]
        chunks: list[list[pa.Array]] = [[] for _ in keys]
        records = _records(text)
        while batch := list(islice(records, 2**14)):
            for key, column in zip(keys, chunks):
                column.append(_texts(text.label, key, [record.get(key) for _, record in batch]))
        for column in chunks:
            if len({chunk.type for chunk in column}) > 1:  # only some of the batches had lists
                column[:] = map(_as_lists, column)
        return list(map(pa.chunked_array, chunks))

    def place(row: int) -> str:
        return next(islice(_records(text), row, None))[0]

    read_as = {"format": "json", "encoding": text.encoding}
    return Table(text.label, names, read, place, read_as, notes=list(text.notes))


def _records(text: Text) -> Iterator[tuple[str, dict[str, Any]]]:
    remedy = 'Each line must be one record, as in {"user": "ann", "item": "tea"}.'

    def parsed(content: bytes, line: int) -> Any:
        try:
            return _AS_TYPED.decode(content.decode().rstrip())
        except (json.JSONDecodeError, RecursionError) as failure:
            where = f"{text.label}, line {line + getattr(failure, 'lineno', 1) - 1}"
            cause = f"this is not JSON ({getattr(failure, 'msg', 'nested too deeply')})"
            raise limits.malformed(where, cause, remedy) from None

    if text.content[:400].lstrip().startswith(b"["):
        found = ((f"record {n}", record) for n, record in enumerate(parsed(text.content, 1), 1))
    else:
        lines = enumerate(io.BytesIO(text.content), 1)
        found = ((f"line {n}", parsed(line, n)) for n, line in lines if not line.isspace())
    for place, record in found:
        if not isinstance(record, dict):
            raise limits.malformed(f"{text.label}, {place}", "this is not a record", remedy)
        for key in [key for key, value in record.items() if isinstance(value, dict)]:
            record.update({f"{key}.{inner}": value for inner, value in record.pop(key).items()})
        yield place, record


def in_memory(frame: Any) -> Table:
    """A pandas or polars DataFrame, an Arrow table, or a dict of columns."""
    label = f"the {type(frame).__name__}"
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        names, cells = list(frame.columns), [frame.iloc[:, n] for n in range(frame.shape[1])]
        for level, name in enumerate(frame.index.names):
            if name is not None and name not in names:
                names.append(name)
                cells.append(frame.index.get_level_values(level))
    elif isinstance(frame, Mapping):
        names, cells = list(frame), list(frame.values())
    elif isinstance(arrow := getattr(frame, "to_arrow", lambda: frame)(), pa.Table):
        names, cells = arrow.column_names, arrow.columns
    else:
        remedy = "Give a name, a path, a DataFrame or a scipy sparse matrix."
        raise error("bad-option", f"A {type(frame).__name__} cannot be read as data.", remedy)
    lengths = {len(column) if hasattr(column, "__len__") else -1 for column in cells}
    if lengths <= {0}:
        raise empty(label)
    if len(lengths) > 1 or min(lengths) < 0:
        raise limits.malformed(label, "its columns are not of one length", "Give a DataFrame.")

    def read(wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        limits.require_rows(label, min(lengths))
        return [_array(label, names[n], cells[n]) for n in wanted]

    numbered = names == list(range(len(names)))
    sample = islice(zip(*cells), SAMPLE_ROWS if numbered else 0)
    unnamed = [[cell_text(cell) for cell in row] for row in sample]
    return Table(label, list(map(str, names)), read, _row, {"format": label[4:]}, unnamed)


def _array(label: str, name: object, cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, (pa.Array, pa.ChunkedArray)):
        return cells
    try:
        return pa.array(cells, from_pandas=True)
    except (
        pa.ArrowNotImplementedError,
        OverflowError,
        TypeError,
        ValueError,
    ):  # mixed, or past 64 bits
        return _texts(label, name, list(cells))


def _texts(label: str, name: object, cells: list[object]) -> pa.Array:
    """As text or, if any cell is a list, as lists of text."""

    def text(cell: object) -> str:
        if isinstance(cell, (dict, *_LISTS)):
            raise ValueError("nested")
        return cell_text(cell)

    try:
        if not any(isinstance(cell, (dict, *_LISTS)) for cell in cells):
            return pa.array([c if isinstance(c, str) else cell_text(c) for c in cells], pa.string())
        lists = (cell if isinstance(cell, _LISTS) else [cell] for cell in cells)
        return pa.array([list(map(text, cell)) for cell in lists], pa.list_(pa.string()))
    except ValueError:  # also half of a surrogate pair
        cause = f"column {limits.quoted(name)} holds nested records or broken text"
        raise limits.malformed(label, cause, "Give each user and item a row of its own.") from None


def _as_lists(cells: pa.Array) -> pa.Array:
    if pa.types.is_list(cells.type):
        return cells
    return pa.ListArray.from_arrays(list(range(len(cells) + 1)), cells)


def _row(index: int) -> str:
    return f"row {index + 1}"
