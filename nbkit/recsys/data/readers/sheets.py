"""A workbook's cells, which calamine reads in a process of its own.

calamine allocates the whole rectangle up to a sheet's last filled row and column, and aborts the
process if it cannot. One stray cell is enough for that.
"""

from __future__ import annotations

import io
import resource
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

from nbkit.errors import error
from nbkit.host import Host, Outcome, call_command
from nbkit.recsys.data.readers import columns, files, limits
from nbkit.recsys.data.readers.table import cell_text

Sheet = list[tuple[int, list[object]]]  # the rows that are not empty, each with its number


def read(file: files.File, only: str | None = None) -> dict[str, Sheet]:
    """Every sheet by its name. If `only` names one, the others are left empty."""
    limits.library("python_calamine", "workbooks")
    if files.is_zip(file):
        files.check_zip(file)
    argv = call_command(_sheets, only=only, memory=Host().free_memory())
    child = subprocess.run(argv, input=file.content, capture_output=True, check=False)
    if child.returncode == 0:
        sheets: dict[str, Sheet] = Outcome(0, child.stdout.decode(errors="replace")).answer
        return sheets
    said = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if child.returncode in (-signal.SIGABRT, -signal.SIGKILL) or "MemoryError" in said:
        raise error(
            "out-of-memory",
            f"A sheet of {file.label} does not fit in memory. It takes room for every cell up to "
            "its last filled row and column, so one stray cell can be the cause.",
            "Delete the rows and columns beyond the table, or save the table as CSV.",
        )
    raise limits.damaged(file.label, RuntimeError(said))


def as_text(sheet: Sheet, count: int | None = None) -> list[tuple[int, list[str]]]:
    """The first `count` rows that are not blank, or all of them."""
    rows = ((number, list(map(cell_text, cells))) for number, cells in sheet)
    return list(islice((row for row in rows if columns.filled(row[1])), count))


def _sheets(only: str | None, memory: int | None) -> dict[str, Sheet]:
    """The child's work: read the workbook on its stdin, within `memory` bytes."""
    from python_calamine import CalamineWorkbook

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if memory is not None and soft == resource.RLIM_INFINITY:
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + memory, hard))
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))

    def rows(name: str) -> Sheet:
        grid = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        return [
            (number, [cell if isinstance(cell, (str, float)) else str(cell) for cell in row])
            for number, row in enumerate(grid, 1)
            if row.count("") < len(row)
        ]

    return {name: rows(name) if only in (None, name) else [] for name in book.sheet_names}
