"""Take from any error the library, symbol or module that it lacks, or the packages in conflict."""

from __future__ import annotations

from itertools import islice

from nbkit.doctor.clues import conflicts, libraries, modules, symbols
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.trace import Trace

_MOST_OF_A_KIND = 10  # each may cost a search, and a log repeats its errors


def clues_in(trace: Trace) -> list[Clue]:
    """The loader's come first, since Python's errors often follow from them."""
    kinds = (symbols, libraries, modules, conflicts)
    return [clue for kind in kinds for clue in islice(kind.find(trace), _MOST_OF_A_KIND)]
