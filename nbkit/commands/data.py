"""Read interactions, and say how they were read, what was dropped and how they are split."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nbkit.commands.options import Result
from nbkit.commands.reading import add_reading
from nbkit.display.console import Console
from nbkit.display.plots import degree_plot
from nbkit.display.report import Report, Table
from nbkit.recsys.data.options import Reading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from nbkit.recsys.data.dataset import Dataset

_SPLITS = {
    "given": "as the data gives it",
    "random": "at random, within each user",
    "last": "each user's last item is tested",
    "time": "by time",
    "none": "nothing is held out",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a file, folder or archive, or a built-in data set"
    )
    add_reading(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    reading = Reading(**Reading.given_in(vars(options)))

    from nbkit.recsys.data.loading import load

    data = load(options.path, console, reading)
    parts = {"train": data.train, "validation": data.validation, "test": data.test}
    sizes = {name: 0 if matrix is None else int(matrix.nnz) for name, matrix in parts.items()}
    everyone = replace(data, benchmark=False).for_refit()  # cold-start users and items too
    whole = everyone.train
    degrees = {"user": whole.getnnz(axis=1), "item": whole.getnnz(axis=0)}
    summary = {
        "name": data.name,
        "rows": int(whole.nnz),
        "users": len(data.users),
        "items": len(data.items),
        "interactions": int(whole.nnz),
        "read_as": {},
        **data.reading,
        "split": {"kind": data.split, "users": len(data.users), "items": len(data.items), **sizes},
        "notes": list(data.notes),
    }
    report = Report(
        Table(data.name, _counts(summary, degrees)),
        *([Table("Read as", _how(summary["read_as"]))] if summary["read_as"] else []),
        Table(f"Split: {_split_of(data)}", [(n, f"{size:,}") for n, size in sizes.items()]),
        _most_popular(everyone, degrees["item"]),
        "\n".join(data.notes) or "Nothing was dropped.",
        degree_plot(degrees["user"], degrees["item"]),
    )
    return {**summary, "value": data}, report


def _split_of(data: Dataset) -> str:
    undated = data.auto_split and data.split == "random" and data.times is None
    return _SPLITS[data.split] + (", as no dates were found" if undated else "")


def _counts(
    summary: dict[str, Any], degrees: dict[str, NDArray[np.intp]]
) -> list[tuple[str, str, str]]:
    import numpy as np

    def spread(of: NDArray[np.intp], what: str) -> str:
        return f"{of.min():,} to {of.max():,} {what} each, median {np.median(of):,.0f}"

    density = summary["interactions"] / (summary["users"] * summary["items"])
    remarks = {
        "rows": "",
        "interactions": f"distinct; density {100 * density:.3g}%",
        "users": spread(degrees["user"], "items"),
        "items": spread(degrees["item"], "users"),
    }
    return [(name, f"{summary[name]:,}", remark) for name, remark in remarks.items()]


def _how(read_as: dict[str, Any]) -> list[tuple[str, object]]:
    shown = dict(read_as)
    columns = shown.pop("columns", {})
    if "separator" in shown:
        mark = shown["separator"]
        shown["separator"] = {"\t": "tab", " ": "space"}.get(mark, mark)
    if "files" in shown:
        files = shown["files"]
        shown["files"] = ", ".join([*files[:4], "..."] if len(files) > 4 else files)
    rows: list[tuple[str, object]] = [(k.replace("_", " "), v or "none") for k, v in shown.items()]
    return rows + [(f"{role} column", name) for role, name in columns.items()]


def _most_popular(data: Dataset, degrees: NDArray[np.intp]) -> Table:
    top = (-degrees).argsort(kind="stable")[:5]
    rows = [(data.items[i], f"{degrees[i]:,}", data.item_names[i]) for i in top]
    width = 2 if data.item_names == data.items else 3
    return Table("Most popular", [row[:width] for row in rows], ("item", "users", "name")[:width])
