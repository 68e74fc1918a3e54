"""NBKIT_EXPLAIN=1 prints whose kernel takes each kind of call, and why."""

from __future__ import annotations

import os

from nbkit.display.console import notify

_explained: set[tuple[str, str, str]] = set()


def is_explaining() -> bool:
    return os.environ.get("NBKIT_EXPLAIN", "") not in ("", "0")


def explain(call: str, kernel: str, why: str) -> None:
    """Prints a line once a process, so none of the three may hold a size that varies."""
    if is_explaining() and (call, kernel, why) not in _explained:
        _explained.add((call, kernel, why))
        notify(f"nbkit: {call} runs on {kernel}: {why}.")
