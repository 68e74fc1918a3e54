"""What a stage of the validation is given, and what it gives back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from nbkit.display.message import packed, unpacked
from nbkit.display.report import Table

PASSED, FAILED, SKIPPED, TIMED_OUT = "passed", "FAILED", "skipped", "TIMED OUT"


class Job(NamedTuple):
    device: str  # as --device has it
    dataset: str | None  # for the timings; None generates graphs
    small: bool


@dataclass
class Verdict:
    status: str
    detail: str
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # fallbacks, and what the stage left out
    seconds: float = 0

    def pack(self) -> dict[str, Any]:
        """JSON for the process that writes the report."""
        notes = list(map(packed, self.notes))
        return {**asdict(self), "detail": packed(self.detail), "notes": notes}

    @classmethod
    def unpack(cls, record: dict[str, Any]) -> Verdict:
        tables = [Table(**table) for table in record["tables"]]
        notes: list[str] = [unpacked(note) for note in record["notes"]]
        return cls(record["status"], unpacked(record["detail"]), tables, notes)


def within(tolerance: float, what: str, errors: dict[str, float]) -> Verdict:
    """Passed if every case's error is at most `tolerance`."""
    wrong = [name for name, error in errors.items() if not error <= tolerance]
    rows = [(name, f"{error:.0e}" if error else "none") for name, error in errors.items()]
    detail = f"wrong: {', '.join(wrong)}" if wrong else ", ".join(errors)
    return Verdict(FAILED if wrong else PASSED, detail, [Table(what, rows, ("case", "error"))])
