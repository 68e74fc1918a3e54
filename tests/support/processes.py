"""Which processes there are, as Linux tells it."""

from contextlib import suppress
from pathlib import Path


def children_of(parent):
    processes = (int(folder.name) for folder in Path("/proc").glob("[0-9]*"))
    return [process for process in processes if f"\nPPid:\t{parent}\n" in _status(process)]


def is_alive(process):
    status = _status(process)
    return bool(status) and "\nState:\tZ" not in status


def _status(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/status").read_text(errors="replace")
    return ""
