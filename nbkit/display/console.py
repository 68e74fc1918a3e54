"""Where work in progress is told: lines, and a progress bar with the time left."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO

_BAR = "{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt} {unit}, {remaining} left"
_FIRST_LOG_SECONDS, _LOG_SECONDS = 2.0, 30.0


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
        if self._bar is not None:
            self._bar.clear()
        self._write(self._stream, line)
        self.has_spoken = True
        if self._bar is not None:
            self._bar.refresh()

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


def is_watched() -> bool:
    """Whether someone is at the page. papermill and nbconvert say that they cannot answer input."""
    if "ipykernel" not in sys.modules:
        return False
    from IPython.core.getipython import get_ipython

    request = getattr(get_ipython(), "parent_header", None) or {}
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
