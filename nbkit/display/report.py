"""Results as text for terminals and as HTML for notebooks. Text stays text in both."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Protocol

from nbkit.display import markup

_CELL = 'style="text-align:left;padding:0.2em 0.8em"'  # no colors, so any theme suits


class Block(Protocol):
    """A part of a report, such as a `Table`, a `Plot` or a `Finding`."""

    def text(self) -> str: ...

    def html(self) -> str: ...


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()

    def text(self) -> str:
        rows = [[_inert(cell) for cell in row] for row in [self.header, *self.rows] if row]
        widths = [max(map(_width, column)) for column in zip(*rows)]
        lines = ["  " + "  ".join(map(_padded, row, widths)).rstrip() for row in rows]
        return "\n".join([_inert(self.title), *lines])

    def html(self) -> str:
        def cells(row: Sequence[object], tag: str) -> str:
            return "".join(f"<{tag} {_CELL}>{escape(str(cell))}</{tag}>" for cell in row)

        head = f"<thead><tr>{cells(self.header, 'th')}</tr></thead>" if self.header else ""
        body = "".join(f"<tr>{cells(row, 'td')}</tr>" for row in self.rows)
        return (
            f"{heading_html(self.title)}"
            f'<table style="margin:0 0 0.6em 0">{head}<tbody>{body}</tbody></table>'
        )


@dataclass(frozen=True)
class Code:
    """A script, or anything else that must be shown to the letter."""

    source: str

    def text(self) -> str:
        return self.source

    def html(self) -> str:
        return markup.pre_html(self.source, wraps=True)


@dataclass(frozen=True)
class Callout:
    """A paragraph that a notebook sets in a tinted box."""

    message: str
    tone: markup.Tone = "notice"

    def text(self) -> str:
        return markup.localized(self.message)

    def html(self) -> str:
        return markup.callout_html(markup.prose_html(self.message), self.tone)


@dataclass(frozen=True)
class Folded:
    """Details that a notebook keeps one click away, and a terminal leaves out."""

    summary: str
    details: Report

    def text(self) -> str:
        return ""

    def html(self) -> str:
        return markup.folded_html(self.summary, self.details._repr_html_())


class Report:
    """Blocks and paragraphs, in order. In a paragraph, backticks mark code."""

    def __init__(self, *blocks: Block | str) -> None:
        self.blocks = blocks

    def __str__(self) -> str:
        texts = (markup.localized(b) if isinstance(b, str) else b.text() for b in self.blocks)
        return "\n\n".join(map(_inert, filter(None, texts)))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        parts = (markup.prose_html(b) if isinstance(b, str) else b.html() for b in self.blocks)
        return markup.without_math("".join(parts))


class Shown:
    """Lets a notebook show an object as its report."""

    def report(self) -> Report:
        raise NotImplementedError

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self.report()))

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def heading_html(title: str) -> str:
    return f'<p style="margin:0.6em 0 0.4em"><b>{escape(title)}</b></p>'


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _inert(cell: object) -> str:
    """Control characters are spelled out, or a name could recolor or rewrite the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda c: repr(c[0])[1:-1], str(cell))


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))
