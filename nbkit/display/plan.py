"""An install's plan: numbered lines in a terminal, and a table in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nbkit.display.markup import code_html, inline_html, localized, prose_html
from nbkit.display.report import heading_html

_CELL = '<td style="text-align:left;vertical-align:top;padding:0.3em 0.8em">{}</td>'.format


@dataclass(frozen=True)
class PlanTable:
    device: str
    steps: Sequence[tuple[str, str]]  # what pip is given, and why
    notes: Sequence[str]

    @property
    def title(self) -> str:
        return (
            f"Plan for {self.device}:" if self.steps else f"Nothing to install for {self.device}."
        )

    def text(self) -> str:
        lines = [self.title]
        for number, (words, reason) in enumerate(self.steps, 1):
            lines += [f"  {number}. {words}", f"     {localized(reason)}"]
        return "\n".join([*lines, *(f"  {localized(note)}" for note in self.notes)])

    def html(self) -> str:
        rows = "".join(
            f"<tr>{_CELL(number)}{_CELL(code_html(words))}{_CELL(inline_html(reason))}</tr>"
            for number, (words, reason) in enumerate(self.steps, 1)
        )
        table = f'<table style="margin:0 0 0.6em 0">{rows}</table>' if rows else ""
        return "".join([heading_html(self.title.rstrip(":")), table, *map(prose_html, self.notes)])
