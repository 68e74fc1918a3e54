"""Timings as a table and as a bar chart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nbkit.bench.timing import Timing
from nbkit.display.plots import BLUE, INK, Plot
from nbkit.display.report import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cases = Mapping[str, Sequence[Timing]]  # nbkit's timing comes first in each


def table_of(title: str, cases: Cases) -> Table:
    """A case named "" needs no column for its name."""
    rows = [
        (
            case if timing is timings[0] else "",
            timing.name,
            _three_digits(timing.median_ms),
            f"{_three_digits(timing.best_ms)} to {_three_digits(timing.worst_ms)}",
            "" if timing is timings[0] else f"{timing.ratio:.1f}x",
            "" if timing.peak_mb is None else _three_digits(timing.peak_mb),
        )
        for case, timings in cases.items()
        for timing in timings
    ]
    header = "case", "library", "median ms", "range", "nbkit's speed-up", "peak MB"
    shown = slice(int("" in cases), None if any(row[-1] for row in rows) else -1)
    return Table(title, [row[shown] for row in rows], header[shown])


def chart_of(title: str, cases: Cases) -> Plot:
    """Cases differ too much in time to share an axis, so the bars are relative to nbkit's."""
    bars = [(case, timing) for case, timings in cases.items() for timing in timings]

    def draw(figure: Figure) -> None:
        axes, timings = figure.subplots(), [timing for _, timing in bars]
        colours = [BLUE if timing.name == "nbkit" else INK for timing in timings]
        drawn = axes.barh(range(len(bars)), [timing.ratio for timing in timings], color=colours)
        times = [f"{_three_digits(timing.median_ms)} ms" for timing in timings]
        axes.bar_label(drawn, times, padding=3, size=8)
        labels = [f"{case}: {timing.name}" if case else timing.name for case, timing in bars]
        axes.set_yticks(range(len(bars)), labels)
        axes.set(title=title, xlabel="time relative to nbkit (shorter is better)")
        axes.set_ylim(len(bars) - 0.5, -0.5)
        axes.margins(x=0.15)
        axes.grid(False, axis="y")

    return Plot(title, draw, inches=(7.0, 0.9 + 0.25 * len(bars)))


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
