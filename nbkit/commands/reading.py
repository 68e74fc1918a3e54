"""The options of every command that reads interactions."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from nbkit.display.console import Console
from nbkit.recsys.data.options import DATE_ORDERS, DECIMALS, LAYOUTS, SPLITS, Reading, flag

if TYPE_CHECKING:
    from nbkit.recsys.data.dataset import Dataset

_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "user_column": ("who: a column's name, or its number from 1", {"metavar": "COLUMN"}),
    "item_column": ("what", {"metavar": "COLUMN"}),
    "rating_column": ("what --min-rating looks at", {"metavar": "COLUMN"}),
    "time_column": ("when, for --split last and time", {"metavar": "COLUMN"}),
    "name_column": ("the item's name, here or in --names", {"metavar": "COLUMN"}),
    "split_column": ("says train, valid or test", {"metavar": "COLUMN"}),
    "names": ("a second table, of items and their names", {"metavar": "FILE"}),
    "encoding": ("such as utf-8, gbk or cp1252", {}),
    "separator": ("such as ; or tab or space", {"metavar": "TEXT"}),
    "header_line": ("the line that names the columns; 0 for none", {"type": int, "metavar": "N"}),
    "sheet": ("of a workbook", {"metavar": "NAME"}),
    "layout": ("a pair on each line, or a user and all their items", {"choices": LAYOUTS}),
    "dates": ("how to read 01/02/03", {"choices": DATE_ORDERS}),
    "decimal": ("the decimal mark, . or ,", {"choices": DECIMALS, "metavar": "MARK"}),
    "min_rating": ("drop rows rated lower", {"type": float, "metavar": "X"}),
    "core": ("keep users and items with K or more pairs", {"type": int, "metavar": "K"}),
    "split": ("auto takes the data's own split, or else a random one", {"choices": SPLITS}),
    "test_share": ("of the pairs", {"type": float, "metavar": "X"}),
    "validation_share": ("of the pairs", {"type": float, "metavar": "X"}),
    "split_seed": ("fixes the random split", {"type": int, "metavar": "N"}),
}


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading and splitting (what is not given is detected)")
    for name, (text, settings) in _OPTIONS.items():
        default = getattr(Reading, name)
        shown = "" if default in (None, "auto") else f" (default: {default})"
        group.add_argument(flag(name), default=default, help=text + shown, **settings)


def dataset_from(source: str, options: argparse.Namespace, console: Console) -> Dataset:
    reading = Reading(**{name: getattr(options, name) for name in _OPTIONS})

    from nbkit.recsys.data.loading import load

    return load(source, console, reading)
