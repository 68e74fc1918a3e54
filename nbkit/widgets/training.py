"""A run as it goes: where it runs, the time left, and its curves.

Nothing here is pressed, since a busy kernel hears no button. So it is two outputs that are redrawn,
which need no ipywidgets and stay in the saved notebook.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any

from nbkit.display.console import Console, is_watched
from nbkit.display.markup import folded_html, log_html, without_math
from nbkit.display.plots import BLUE, INK, ORANGE, Plot
from nbkit.display.report import Report, plural
from nbkit.widgets.frontend import html_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Epoch = dict[str, Any]  # an entry of `Recommender.epochs`

_STATUS_SECONDS, _CURVE_SECONDS = 0.5, 0.25  # between two drawings, at least
_DRAWING_SECONDS, _DRAWING_SHARE = 0.5, 0.1  # the curves may take this, and this share of the run
_LOG_LINES = 1000
_HEADINGS = {
    "finished": "Trained",
    "interrupted": "Interrupted",
    "diverged": "Diverged",
    "failed": "Failed",
}


class Watcher:
    """What the epoch loop tells. It sets `outcome` to one of _HEADINGS before it ends."""

    def __init__(self, console: Console, add: Callable[[int, Epoch], object]) -> None:
        self.console, self.add, self.outcome = console, add, "failed"


@contextmanager
def watching(
    console: Console,
    device: object,
    backend: str,
    earlier: Sequence[Epoch] = (),
    resumed: bool = False,
) -> Iterator[Watcher]:
    """With nobody at the page, lines are printed as in a terminal and curves drawn at the end."""
    if not console.is_a_cell:
        yield Watcher(console, lambda number, epoch: None)
        return
    where = f"{device} ({backend})"
    if resumed:
        where += f", resumed after {plural(len(earlier), 'epoch')}"
    status = _Status(where) if is_watched() else None
    curves = _Curves(earlier, live=status is not None)
    watcher = Watcher(status or console, curves.add)
    try:
        yield watcher
    finally:
        if status:
            status.heading = _HEADINGS[watcher.outcome]
            status.draw()
        curves.draw()


def curves_of(epochs: Sequence[Epoch], resumed_after: int = 0) -> Plot:
    """The loss, and recall where there is a validation set. The test set is never watched."""
    numbered = list(enumerate(epochs, 1))
    curves = [("Training loss", "loss", BLUE, {n: epoch["loss"] for n, epoch in numbered})]
    if recalls := {n: e["validation"]["recall@20"] for n, e in numbered if "validation" in e}:
        curves.append(("Validation recall", "recall@20", ORANGE, recalls))

    def draw(figure: Figure) -> None:
        from matplotlib.ticker import MaxNLocator

        for place, (title, label, color, values) in enumerate(curves, 1):
            axes = figure.add_subplot(1, len(curves), place, xlabel="epoch", ylabel=label)
            marker = "o" if len(values) <= 40 else ""
            axes.plot(list(values), list(values.values()), color=color, marker=marker)
            axes.set(title=title, xlim=(0, max(5, 1.04 * len(epochs))))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            if resumed_after:
                axes.axvline(resumed_after, color=INK, linestyle=":", label="resumed")
                axes.legend(frameon=False)

    what = "The loss and the recall" if recalls else "The loss"
    return Plot(f"{what} after each epoch", draw, inches=(7.0 if recalls else 4.2, 2.3))


class _Output:
    """A place in the cell. It appears when it is first drawn."""

    def __init__(self) -> None:
        self._handle: Any = None

    def draw(self, text: str, html: str) -> None:
        from IPython.display import display

        bundle = {"text/plain": text, "text/html": html}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)


class _Curves:
    def __init__(self, earlier: Sequence[Epoch], live: bool) -> None:
        self._epochs, self._resumed_after, self._drawn = list(earlier), len(earlier), 0
        self._output, self._due = _Output(), 0.0 if live else float("inf")
        self._paid_until = 0.0  # when the run will have earned the time spent on drawing

    def add(self, number: int, epoch: Epoch) -> None:
        self._epochs.append(epoch)
        if (start := time.monotonic()) < self._due:
            return
        is_first = not self._drawn  # it imports matplotlib, which says nothing of the next one
        self.draw()
        end = time.monotonic()
        if not is_first:
            self._paid_until = max(self._paid_until, start) + (end - start) / _DRAWING_SHARE
        self._due = max(end + _CURVE_SECONDS, self._paid_until - _DRAWING_SECONDS / _DRAWING_SHARE)

    def draw(self) -> None:
        if len(self._epochs) > self._drawn:
            plot = curves_of(self._epochs, self._resumed_after)
            self._output.draw(f"<{plot.title}>", plot.html())
            self._drawn = len(self._epochs)


class _Status(Console):
    """Shows a bar and the latest line. When the run is over, all the lines are a click away."""

    def __init__(self, where: str) -> None:
        super().__init__(None)
        self._where, self._output = where, _Output()
        self.heading = "Trained"
        self._lines: list[str] = []
        self._done, self._total, self._running = 0, 0, False
        self._start = self._due = time.monotonic()

    def say(self, line: str) -> None:
        self._lines.append(line)
        self._draw_if_due()

    @contextmanager
    def progress(self, total: int, unit: str) -> Iterator[Callable[[], object]]:
        def advance() -> None:
            self._done += 1
            self._draw_if_due()

        self._total, self._running, self._start = total, True, time.monotonic()
        self.draw()
        try:
            yield advance
        finally:
            self._running = False

    def _draw_if_due(self) -> None:
        if self._running and time.monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        from tqdm import tqdm

        now = time.monotonic()
        self._due, spent = now + _STATUS_SECONDS, now - self._start
        latest = self._lines[-1:]
        if self._running:
            left = spent * (self._total - self._done) / max(self._done, 1)
            title, lines = f"Training on {self._where}", latest
            clock = f"{tqdm.format_interval(left)} left" if self._done else "starting"
            bar = f'<progress value="{self._done}" max="{self._total}"></progress> &nbsp;'
            more = '<p style="opacity:0.75">Interrupt the cell to stop with the model so far.</p>'
        else:
            title, lines = f"{self.heading} on {self._where}", self._lines[-_LOG_LINES:]
            clock, bar = f"ran for {tqdm.format_interval(spent)}", ""
            more = without_math(folded_html("Log", log_html("\n".join(lines)))) if lines else ""
        self._output.draw(
            "\n".join([f"{title}, {clock}", *lines]),
            f'<p style="margin:0.8em 0 0.4em"><b>{escape(title)}</b> &nbsp;{bar}{clock}</p>'
            f"{html_of(Report(*latest))}{more}",
        )
