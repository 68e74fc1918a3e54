"""Take from any error the library, symbol or module that it lacks, or the packages in conflict."""

from __future__ import annotations

from nbkit.doctor.clues import conflicts, libraries, modules, symbols
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.trace import Trace


def clues_in(trace: Trace) -> list[Clue]:
    """The loader's come first, since Python's errors often follow from them."""
    return [clue for kind in (symbols, libraries, modules, conflicts) for clue in kind.find(trace)]
