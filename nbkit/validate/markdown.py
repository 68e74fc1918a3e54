"""The validation's report. Whatever a tool printed stays text in it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from nbkit.display.report import Table
from nbkit.validate.stage import Verdict

HEADING = "# nbkit validation"


def summary_of(verdicts: Mapping[str, Verdict]) -> Table:
    rows = [
        (name, verdict.status, f"{verdict.seconds:.0f}", verdict.detail.split("\n")[0])
        for name, verdict in verdicts.items()
    ]
    return Table("Stages", rows, ("stage", "result", "seconds", "detail"))


def markdown_of(facts: Mapping[str, str], verdicts: Mapping[str, Verdict]) -> str:
    parts = [
        HEADING,
        _table(Table("Machine", list(facts.items()), ("", ""))),
        _table(summary_of(verdicts)),
    ]
    for name, verdict in verdicts.items():
        parts += [f"## {name}: {verdict.status}", _text(verdict.detail)]
        parts += map(_table, verdict.tables)
        parts += (f"Note: {_text(note)}" for note in verdict.notes)
    return "\n\n".join(parts) + "\n"


def _table(table: Table) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(_text, cells))} |"

    rule = "|" + ":--|" * len(table.header)
    return "\n".join(
        [f"**{_text(table.title)}**", "", line(table.header), rule, *map(line, table.rows)]
    )


def _text(cell: object) -> str:
    escaped = re.sub(r"[\\`*\[\]<>|&$#~]|(?<![a-zA-Z0-9])_", r"\\\g<0>", str(cell).strip())
    return re.sub(r"[\r\n]+", "<br>", escaped)
