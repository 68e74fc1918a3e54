"""Built libraries on disk.

An entry is a folder that appears by one atomic rename, so a reader sees all of it or none, and a
killed build leaves only a private folder. The lock merely saves doing the work twice: nothing
rests on it, because shared file systems lock unevenly.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from nbkit.display.console import Console
from nbkit.errors import Finding, NbkitError
from nbkit.files import replacing

FORMAT = 1  # of manifest.json and *.failed; an entry of any other format is simply built again
LIBRARY = "kernels.so"
LOCK_SECONDS = 120
ABANDONED_SECONDS = 3600  # far longer than a build may take


class Entry:
    def __init__(self, root: Path, key: str) -> None:
        self.root = root
        self.folder = root / key
        self.library = self.folder / LIBRARY
        self.log = root / f"{key}.log"
        self._failed = root / f"{key}.failed"
        self._lock = root / f"{key}.lock"

    def is_whole(self) -> bool:
        try:
            return (self.folder / "manifest.json").read_bytes() == _manifest(self.library)
        except OSError:
            return False

    def is_checked(self) -> bool:
        return (self.folder / "checked").exists()

    def mark_checked(self) -> None:
        with contextlib.suppress(OSError):  # in a read-only cache, each process checks anew
            (self.folder / "checked").touch()

    def failure(self) -> Finding | None:
        """Why an earlier process could not build this, if trying again would end the same."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads(self._failed.read_bytes())
            if record["format"] == FORMAT:
                return Finding.unpack(record["finding"])
        return None

    def remember(self, failure: Finding) -> None:
        with contextlib.suppress(NbkitError), replacing(self._failed) as file:
            file.write(json.dumps({"format": FORMAT, "finding": failure.pack()}).encode())

    @contextlib.contextmanager
    def locked(self, console: Console) -> Iterator[None]:
        """The system drops this lock when its holder dies, unlike cpp_extension's own."""
        import filelock

        lock = filelock.FileLock(str(self._lock))
        with contextlib.suppress(OSError, NotImplementedError):  # Timeout is an OSError
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                console.say(f"Waiting for another process that is building {self.folder.name}...")
                lock.acquire(timeout=LOCK_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def workspace(self) -> contextlib.AbstractContextManager[Path]:
        return workspace_in(self.root)

    def publish(self, workspace: Path) -> None:
        """Make the library built in `workspace` this entry, unless another process has."""
        staged = workspace / "entry"
        staged.mkdir()
        (workspace / LIBRARY).rename(staged / LIBRARY)
        (staged / "manifest.json").write_bytes(_manifest(staged / LIBRARY))
        if os.path.lexists(self.folder) and not self.is_whole():
            with contextlib.suppress(FileNotFoundError):
                self.folder.rename(workspace / "damaged")
        try:
            staged.rename(self.folder)
        except OSError:
            if not self.is_whole():
                raise


def forget_failures(root: Path) -> None:
    for record in root.glob("*.failed"):
        with contextlib.suppress(OSError):
            record.unlink()


@contextlib.contextmanager
def workspace_in(root: Path) -> Iterator[Path]:
    """A private folder on the file system where its result will be kept."""
    for old in root.glob("building-*"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(old)
    folder = Path(tempfile.mkdtemp(prefix="building-", dir=root))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _manifest(library: Path) -> bytes:
    digest = hashlib.sha256(library.read_bytes()).hexdigest()
    return json.dumps({"format": FORMAT, "sha256": digest}).encode()
