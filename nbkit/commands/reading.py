"""The options of every command that reads interactions."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from nbkit.commands.options import add_declared
from nbkit.display.console import Console
from nbkit.recsys.data.options import Reading

if TYPE_CHECKING:
    from nbkit.recsys.data.dataset import Dataset


def add_reading(parser: argparse.ArgumentParser) -> None:
    title = "reading and splitting (what is not given is detected)"
    add_declared(parser, title, Reading.declared())


def dataset_from(source: str, options: argparse.Namespace, console: Console) -> Dataset:
    reading = Reading(**Reading.given_in(vars(options)))

    from nbkit.recsys.data.loading import load

    return load(source, console, reading)
