"""Locks that a child process can inherit, and a scratch folder that a kill does not leak."""

from __future__ import annotations

import fcntl
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbkit.errors import error
from nbkit.files import take_lock

_PREFIX = "nbkit-install-"


@contextmanager
def lock(path: Path, seconds: float = 0) -> Iterator[int]:
    """Yields the file descriptor, or raises BlockingIOError if it is still taken after `seconds`.

    filelock cannot serve here: it does not give out the descriptor for a child to inherit.
    """
    deadline = time.monotonic() + seconds
    with path.open("ab") as file:
        while True:
            try:
                take_lock(file)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.05)
        try:
            yield file.fileno()
        finally:
            with suppress(OSError):  # a process forked meanwhile would otherwise keep it
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For the downloads. Failing to write there becomes a message."""
    try:
        remove_abandoned_scratch()
        with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, lock(Path(folder, "new-lock")):
            Path(folder, "new-lock").rename(Path(folder, "lock"))  # never seen before it is held
            yield Path(folder)
    except OSError as failure:
        raise error(
            "cannot-write",
            f"The install could not write its files: {failure}.",
            "Nothing was changed. Free some space, or set TMPDIR to a folder on a larger disk.",
        ) from None


def remove_abandoned_scratch() -> None:
    """A killed install leaves gigabytes of wheels."""
    with suppress(OSError):
        for held in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/lock"):
            with suppress(OSError), held.open("r+b") as file:
                if take_lock(file):
                    shutil.rmtree(held.parent)
