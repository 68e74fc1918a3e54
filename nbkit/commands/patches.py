"""List what nbkit changes in DGL, torch and the other libraries that it bridges."""

from __future__ import annotations

import argparse
import importlib
import sys
from importlib.util import find_spec

from nbkit import bridges
from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Callout, Report, Table
from nbkit.hooks import registry

_HEADER = "owner", "name", "purpose"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(in_shell=not parser.prog.startswith("%"))


def run(options: argparse.Namespace, console: Console) -> Result:
    """A notebook gets the patches in force. A shell gets those that a program would have."""
    if options.in_shell:
        bridges.enable_by_default()
        for library in filter(registry.is_enabled, bridges.LIBRARIES):
            if find_spec(library.module):
                importlib.import_module(library.module)
    tables = {
        library.name: [(patch.owner_name, patch.name, patch.purpose) for patch in library.patches()]
        for library in bridges.LIBRARIES
        if sys.modules.get(library.module)
    }
    result = {name: [dict(zip(_HEADER, row)) for row in rows] for name, rows in tables.items()}
    blocks = [Table(name, rows, _HEADER) for name, rows in tables.items() if rows]
    nothing = Callout("Nothing is patched. nbkit patches a library when it is imported.")
    return {"patches": result}, Report(*blocks) if blocks else Report(nothing)
