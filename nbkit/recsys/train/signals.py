"""Defer Ctrl-C and SIGTERM until the step is over and the checkpoint is saved."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

ECHO_SECONDS = 1.0  # launchers pass one signal on twice, to the process and to its group


class Requests:
    """The signals that have asked the run to stop. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.times: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self.times)

    def receive(self, number: int, frame: object) -> None:
        first = self.times.setdefault(number, time.monotonic())
        if number == signal.SIGINT and time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt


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
