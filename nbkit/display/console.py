"""Where work in progress is told: lines, and a progress bar with the time left."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO

from nbkit.display.markup import for_a_page, ipython, localized
from nbkit.display.report import Block, Callout, Report

_BAR = "{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt} {unit}, {remaining} left"
_FIRST_LOG_SECONDS, _LOG_SECONDS = 2.0, 30.0


class Pane(io.StringIO):
    """A stream that belongs to a widget, and so can also show a report."""

    def show(self, report: Report) -> None:
        raise NotImplementedError


class Console:
    """Lines go to `stream`; with none, the console is silent.

    A closed pipe or a full log disk must not end the work, so then it falls silent too.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._bar: Any = None
        self.has_spoken = self.is_broken = False

    @property
    def is_a_cell(self) -> bool:
        """Whether this is a notebook cell's own output. Under --json it is not."""
        return self._stream is sys.stdout and _in_notebook(self._stream)

    def say(self, line: str) -> None:
        if self._stream is None:
            return
        if self._stream is sys.stderr and _in_notebook(self._stream):  # which would paint it red
            return self.show(Callout(line))
        if self._bar is not None:
            self._bar.clear()
        spelt = for_a_page if isinstance(self._stream, Pane) else localized
        self._write(self._stream, spelt(line))
        self.has_spoken = True
        if self._bar is not None:
            self._bar.refresh()

    def show(self, block: Block) -> None:
        """Like `say`, but a notebook gets the block's HTML."""
        if isinstance(self._stream, Pane):
            self._stream.show(Report(block))
        elif _in_notebook(self._stream):
            from IPython.display import display

            display(Report(block))
        else:
            self.say(str(Report(block)))

    def _write(self, stream: TextIO, line: str) -> None:
        try:
            stream.write(f"{line}\n")
            stream.flush()
        except OSError:
            self._stream, self.is_broken = None, True

    @contextmanager
    def progress(self, total: int, unit: str) -> Iterator[Callable[[], object]]:
        """Yields a function to call after each of `total` pieces of work."""
        if self._stream is None or total == 0:
            yield lambda: None
            return
        from tqdm import tqdm

        in_notebook = _in_notebook(self._stream)
        stream = self._stream if in_notebook else sys.stderr  # a notebook redraws one stream only
        if not (is_watched() if in_notebook else sys.stderr.isatty()):
            yield _log_lines(total, unit, partial(self._write, stream))
            return
        size = {"ncols": 79, "nrows": 24}  # tqdm hides itself in a terminal that reports no size
        self._bar = tqdm(total=total, unit=unit, file=stream, bar_format=_BAR, leave=False, **size)
        try:
            yield self._bar.update
        finally:
            self._bar.close()
            self._bar = None


def notify(message: str) -> None:
    """Tell the user something that they did not ask for: on stderr, or as a notebook's notice."""
    Console(sys.stderr).show(Callout(message))


def is_watched() -> bool:
    """Whether someone is at the page. papermill and nbconvert say that they cannot answer input."""
    request = getattr(ipython(), "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))


def _in_notebook(stream: TextIO | None) -> bool:
    return type(stream).__module__.startswith("ipykernel")


def _log_lines(total: int, unit: str, write: Callable[[str], None]) -> Callable[[], None]:
    """A log, or papermill's copy, keeps every redrawing, so it gets a whole line now and then."""
    from tqdm import tqdm

    done, start, due = 0, time.monotonic(), _FIRST_LOG_SECONDS

    def advance() -> None:
        nonlocal done, due
        done += 1
        elapsed = time.monotonic() - start
        if elapsed >= due or done == total:
            due = elapsed + _LOG_SECONDS
            write(tqdm.format_meter(done, total, elapsed, ascii=" #", unit=unit, bar_format=_BAR))

    return advance


SILENT = Console(None)


def console_for(progress: bool) -> Console:
    return Console(sys.stdout) if progress else SILENT
