"""What every format comes to: columns that can be read when they are known to be wanted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.readers.columns import listed

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Table:
    label: str
    names: list[str]  # of the columns; with no header they are blank, or a DataFrame's numbers
    read: Callable[[Sequence[int]], list[pa.Array | pa.ChunkedArray]]  # those columns
    place: Callable[[int], str]  # where the user finds a row, as in "line 7"
    read_as: dict[str, Any]
    unnamed: Sequence[Sequence[str]] = ()  # the first rows, if there is no header
    notes: list[str] = field(default_factory=list)

    def called(self, column: int) -> str:
        return self.names[column].strip() or str(column + 1)


def cell_text(cell: object) -> str:
    """A spreadsheet's 501.0 was typed as 501. Past 15 digits some are lost, and it shows."""
    if isinstance(cell, float):
        if cell.is_integer():
            return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.15E}"
        return "" if cell != cell else str(cell)
    return "" if cell is None or type(cell).__name__ in ("NAType", "NaTType") else str(cell)


def empty(label: str, header: Sequence[str] | None = None) -> NbkitError:
    if header:
        summary = f"{label} has a header but no rows."
        return error("no-data", summary, "Export it again.", header=listed(header))
    return error("no-data", f"{label} is empty.", "Export or download it again.")


def above(first_line: int, has_header: bool, unit: str) -> str:
    if has_header:
        return f"Found the header on {unit} {first_line}, and skipped what is above it."
    return f"The table begins on {unit} {first_line}; skipped what is above it."
