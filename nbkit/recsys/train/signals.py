"""Defer Ctrl-C and SIGTERM until the step is over and the checkpoint is saved."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

ECHO_SECONDS = 1.0  # launchers pass one signal on twice, to the process and to its group


class Requests:
    """The signals that have asked the run to stop.

    A second Ctrl-C ends a slow step at once, but never a save or a drawing.
    """

    def __init__(self) -> None:
        self.times: dict[int, float] = {}
        self._may_raise = False

    def __bool__(self) -> bool:
        return bool(self.times)

    def receive(self, number: int, frame: object) -> None:
        first = self.times.setdefault(number, time.monotonic())
        if self._may_raise and number == signal.SIGINT and time.monotonic() - first > ECHO_SECONDS:
            self._may_raise = False
            raise KeyboardInterrupt

    @contextmanager
    def interruptible(self, may_raise: bool = True) -> Iterator[None]:
        """Whether a second Ctrl-C raises KeyboardInterrupt inside the block."""
        before, self._may_raise = self._may_raise, may_raise
        try:
            yield
        finally:
            self._may_raise = before


@contextmanager
def deferred(fatal_too: bool) -> Iterator[Requests]:
    """On leaving, a fatal signal takes its usual course. An ignored one stays ignored."""
    requests, usual = Requests(), {}
    if threading.current_thread() is threading.main_thread():
        fatal = [signal.SIGTERM, signal.SIGHUP] if fatal_too else []
        for number in [signal.SIGINT, *fatal]:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                usual[number] = signal.signal(number, requests.receive)
    try:
        yield requests
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        for received in requests.times.keys() - {signal.SIGINT}:
            signal.raise_signal(received)
