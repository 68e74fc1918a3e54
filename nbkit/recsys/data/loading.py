"""What --dataset may name: the demo, a published data set, a file, a folder or an archive.

Tables are read with pyarrow, which is imported only for them: the papers' lists do without.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import scipy.sparse as sp

from nbkit.display.console import Console, console_for
from nbkit.display.message import message, option, with_keywords
from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.keywords import keyword_errors
from nbkit.recsys.data import published
from nbkit.recsys.data.assembly import assemble
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.demo import demo
from nbkit.recsys.data.interactions import Interactions, from_dataset, from_matrix
from nbkit.recsys.data.options import KEYWORDS, Reading
from nbkit.recsys.data.readers import dialect, files, folders, limits, preamble, text
from nbkit.recsys.data.readers.adjacency_lists import read_lists
from nbkit.recsys.options import taking

CHOICES = f"Give demo, {', '.join(published.SHA256)}, or the path of a file, folder or archive."
_FOR_ANY_SOURCE = {
    *("core", "min_rating", "names", "name_column", "backslash_escapes"),
    *("split", "test_share", "validation_share", "split_seed"),
}
_FOR_TEXT = {"layout", "encoding", "skip_lines"}


@taking(Reading.declared())
def load_dataset(source: Any = "demo", *, progress: bool = True, **options: Any) -> Dataset:
    """Load "demo", "gowalla", "yelp2018", "amazon-book", a path, a DataFrame or a scipy matrix.

    progress: whether to print the progress of a download
    """
    with keyword_errors(KEYWORDS):
        data = load(source, console_for(progress), Reading.of(options))
    notes = [with_keywords(note, KEYWORDS) for note in data.notes]
    return data if notes == list(data.notes) else replace(data, notes=notes)


def load(source: Any, console: Console, reading: Reading | None = None) -> Dataset:
    reading = reading or Reading()
    try:
        if isinstance(source, (str, os.PathLike)):
            return _from_name(os.fspath(source), console, reading)
        if isinstance(source, Dataset):
            if not reading.given():
                return source
            return _finish(source.name, from_dataset(source), reading, source.benchmark)
        if sp.issparse(source):
            limits.require_rows("the matrix", source.nnz)
            return _finish("matrix", from_matrix(source, reading), reading)
        limits.library("pyarrow", "tables")
        from nbkit.recsys.data.readers import structured
        from nbkit.recsys.data.tables import tabular

        named = reading.names is not None
        rows = tabular.interactions([structured.in_memory(source)], [None], reading, named)
        return _finish(type(source).__name__, rows, reading)
    except (MemoryError, OSError, ImportError, RuntimeError) as failure:
        name = source if isinstance(source, (str, os.PathLike)) else "the data"
        if limits.lacks_memory(failure):
            raise limits.out_of_memory(name) from None
        if not isinstance(failure, OSError):
            raise
        raise error(
            "unreadable-data",
            f"{failure.filename or name} cannot be read: {failure.strerror or failure}.",
            "Check the path and its permissions.",
        ) from None


def _from_name(source: str, console: Console, reading: Reading) -> Dataset:
    path = Path(os.path.expanduser(source))
    if not (path / "train.txt").exists():  # a folder of your own wins over a name of ours
        if source.lower() == "demo":
            return load(demo(), console, reading)
        if source.lower() in published.SHA256:
            path = published.fetch(source.lower(), Host(), console)
    if not path.exists():
        raise error("no-data", f"There is no data set or path {source!r}.", CHOICES)

    file = None if path.is_dir() else files.on_disk(path)
    members = files.in_folder(path) if file is None else files.in_archive(file)
    catalogue = None
    if members is None:
        assert file
        rows = _read([file], [None], reading, paper=False, named=reading.names is not None)
    else:
        choice = folders.choose(str(path), members)
        if choice.names and reading.names is None:
            catalogue = members[choice.names].read
        named = reading.names is not None or bool(catalogue and reading.name_column is not None)
        chosen = files.read_all([members[name] for name in choice.files], file)
        rows = _read(chosen, list(choice.files.values()), reading, choice.paper, named)
        rows.read_as["files"] = list(map(str, choice.files))
        if file is None:
            rows.files += [path / name for name in (*choice.files, choice.names) if name]
        del chosen
    if file is not None:
        rows.files.append(path)
    del file
    if catalogue and rows.names is None and "columns" in rows.read_as:
        try:
            _add_names(rows, catalogue(), reading)
        except NbkitError as failure:  # nobody asked for this file, so it must not stop the rest
            if reading.name_column is not None:
                raise
            rows.notes.append(
                message("Read no names. {} {}", failure.finding.summary, failure.finding.remedy)
            )
    return _finish(source, rows, reading, benchmark=published.is_benchmark(rows))


def _read(
    chosen: Sequence[files.File],
    parts: Sequence[int | None],
    reading: Reading,
    paper: bool,
    named: bool,
) -> Interactions:
    opened = [_opened(file, reading) for file in chosen]
    texts = [source for source in opened if isinstance(source, text.Text)]
    if len(texts) == len(opened) and dialect.holds_lists(texts[0], reading, paper):
        if paper and not all(dialect.holds_lists(other, reading, paper) for other in texts[1:]):
            summary = f"{texts[0].label} has lists of items, but a file beside it is a table."
            raise error("ambiguous-data", summary, dialect.WHICH_LAYOUT)
        return read_lists(texts, parts, any_ids=reading.layout == "lists")
    limits.library("pyarrow", "tables")
    from nbkit.recsys.data.readers import formats
    from nbkit.recsys.data.tables import tabular

    tables = [formats.table(source, reading) for source in opened]
    return tabular.interactions(tables, parts, reading, named)


def _opened(file: files.File, reading: Reading) -> files.File | text.Text:
    opened = text.opened(file, reading.encoding)
    return preamble.skipped(opened, reading) if isinstance(opened, text.Text) else opened


def _finish(name: str, rows: Interactions, reading: Reading, benchmark: bool = False) -> Dataset:
    if "columns" not in rows.read_as:
        usable = _FOR_ANY_SOURCE | (_FOR_TEXT if "encoding" in rows.read_as else set())
        if idle := [option(each) for each in reading.given() if each not in usable]:
            summary = message("{} is no table, so {} has no effect.", name, idle[0])
            raise error("bad-option", summary, "Omit it.")
    if isinstance(reading.names, (str, os.PathLike)):
        rows.files.append(Path(os.path.expanduser(reading.names)))
        _add_names(rows, files.on_disk(rows.files[-1]), reading)
    elif reading.names is not None:
        _add_names(rows, reading.names, reading)
    rows.place = None  # and with it the file's bytes
    return assemble(name, rows, reading, benchmark)


def _add_names(rows: Interactions, source: Any, reading: Reading) -> None:
    """`source` is a file, a DataFrame, or a dict or Series from ID to name."""
    limits.library("pyarrow", "tables")
    from nbkit.recsys.data.readers import formats, structured
    from nbkit.recsys.data.tables import names

    if isinstance(source, files.File):
        if (members := files.in_archive(source)) is not None:
            source = members[next(iter(folders.choose(source.label, members).files))].read()
        own = Reading(name_column=reading.name_column, backslash_escapes=reading.backslash_escapes)
        try:
            opened = _opened(source, replace(own, encoding=reading.encoding))
        except NbkitError:  # the encoding was meant for the interactions alone
            opened = _opened(source, own)
        table = formats.table(opened, own)
    elif isinstance(source, Mapping) or (hasattr(source, "items") and hasattr(source, "dtype")):
        pairs = list(source.items())
        table = structured.in_memory({"item": [k for k, _ in pairs], "name": [v for _, v in pairs]})
    else:
        table = structured.in_memory(source)
    item_column = rows.read_as.get("columns", {}).get("item", "")
    rows.names = names.from_table(table, rows.items, item_column, reading)
    rows.notes += table.notes
    rows.read_as["names"] = table.label
