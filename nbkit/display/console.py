"""Where work in progress is told: lines, and a progress bar with the time left."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

_BAR = "{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt} {unit}, {remaining} left"
_FIRST_LOG_SECONDS, _LOG_SECONDS = 2.0, 30.0


class Console:
    """Lines go to `stream`; with none, the console is silent."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._bar: Any = None
        self.has_spoken = False

    def say(self, line: str) -> None:
        if self._stream is None:
            return
        if self._bar is not None:
            self._bar.clear()
        self._stream.write(f"{line}\n")
        self._stream.flush()
        self.has_spoken = True
        if self._bar is not None:
            self._bar.refresh()

    @contextmanager
    def progress(self, total: int, unit: str) -> Iterator[Callable[[], object]]:
        """Yields a function to call after each of `total` pieces of work."""
        if self._stream is None or total == 0:
            yield lambda: None
            return
        from tqdm import tqdm

        in_notebook = type(self._stream).__module__.startswith("ipykernel")
        if not in_notebook and not sys.stderr.isatty():
            yield _log_lines(total, unit)
            return
        stream = self._stream if in_notebook else sys.stderr  # a notebook redraws one stream only
        size = {"ncols": 79, "nrows": 24}  # tqdm hides itself in a terminal that reports no size
        self._bar = tqdm(total=total, unit=unit, file=stream, bar_format=_BAR, leave=False, **size)
        try:
            yield self._bar.update
        finally:
            self._bar.close()
            self._bar = None


def _log_lines(total: int, unit: str) -> Callable[[], None]:
    """A log file cannot be redrawn, so it gets the bar as a whole line now and then."""
    from tqdm import tqdm

    done, start, due = 0, time.monotonic(), _FIRST_LOG_SECONDS

    def advance() -> None:
        nonlocal done, due
        done += 1
        elapsed = time.monotonic() - start
        if elapsed >= due or done == total:
            due = elapsed + _LOG_SECONDS
            meter = tqdm.format_meter(done, total, elapsed, ascii=" #", unit=unit, bar_format=_BAR)
            sys.stderr.write(f"{meter}\n")

    return advance


SILENT = Console(None)


def console_for(progress: bool) -> Console:
    return Console(sys.stdout) if progress else SILENT
