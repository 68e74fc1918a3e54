"""The options of every command that reads interactions."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from nbkit.display.console import Console
from nbkit.keywords import flag
from nbkit.recsys.data.options import CHOICES, Reading

if TYPE_CHECKING:
    from nbkit.recsys.data.dataset import Dataset

# Each option's placeholder, type and help.
_OPTIONS: dict[str, tuple[str | None, type, str]] = {
    "user_column": ("COLUMN", str, "the column that holds user IDs: a name, or a number from 1"),
    "item_column": ("COLUMN", str, "the column that holds item IDs"),
    "rating_column": ("COLUMN", str, "the column that holds the ratings for --min-rating"),
    "time_column": ("COLUMN", str, "the column that holds dates or timestamps"),
    "name_column": ("COLUMN", str, "the column that holds item names, in the data or in --names"),
    "split_column": ("COLUMN", str, "the column that holds train, valid or test"),
    "event_column": ("COLUMN", str, "the column that holds event types, such as view or purchase"),
    "names": ("FILE", str, "a second table, of item IDs and their names"),
    "encoding": ("NAME", str, "the text encoding, such as utf-8, gbk, big5 or cp1252"),
    "separator": ("TEXT", str, "the delimiter between fields, such as ; or tab or space"),
    "item_separator": ("TEXT", str, "the delimiter between items, where a cell holds a list"),
    "header_line": ("N", int, "the line that names the columns; 0 for no header"),
    "skip_lines": ("N", int, "ignore the first N lines"),
    "sheet": ("NAME", str, "the sheet to read from a workbook"),
    "layout": (None, str, "table: one interaction a row; lists: a user and all their items"),
    "dates": (None, str, "the order of day, month and year in a date such as 01/02/03"),
    "decimal": ("MARK", str, "the decimal mark, . or ,"),
    "events": ("TYPES", str, "keep only these event types, as in cart,purchase"),
    "min_rating": ("X", float, "drop the rows that are rated below X"),
    "core": ("K", int, "k-core filter: keep users and items with K or more interactions"),
    "split": (None, str, "the train/test split; auto is the data's own, or else random"),
    "test_share": ("X", float, "the fraction of the interactions held out for the test"),
    "validation_share": ("X", float, "the fraction of the interactions held out for validation"),
    "split_seed": ("N", int, "the random seed of the split"),
}


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading and splitting (what is not given is detected)")
    for name, (metavar, kind, text) in _OPTIONS.items():
        default = getattr(Reading, name)
        shown = "" if default in (None, "auto", 0) else f" (default: {default})"
        group.add_argument(
            flag(name),
            type=kind,
            choices=CHOICES.get(name),
            default=default,
            metavar=metavar,
            help=text + shown,
        )


def dataset_from(source: str, options: argparse.Namespace, console: Console) -> Dataset:
    reading = Reading(**{name: getattr(options, name) for name in _OPTIONS})

    from nbkit.recsys.data.loading import load

    return load(source, console, reading)
