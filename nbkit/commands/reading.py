"""The options of every command that reads interactions."""

from __future__ import annotations

import argparse

from nbkit.commands.options import add_declared
from nbkit.recsys.data.options import Reading


def add_reading(parser: argparse.ArgumentParser) -> None:
    title = "reading and splitting (what is not given is detected)"
    add_declared(parser, title, Reading.declared())
