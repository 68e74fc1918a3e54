"""The journal that lets an install be undone, also one that was killed halfway.

pip has no transactions, and a vendor image's torch may be on no index to come back from. So before
pip runs, every file that it may remove or overwrite is hard-linked aside, which copies nothing.
Undoing needs no pip, network or free space, and can itself be killed and repeated.

A record's folder says its state, and changes by an atomic rename: `pending` while packages may be
half there, and `latest` once they are whole.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nbkit.display.message import command, message
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.install import record as records
from nbkit.install.conflicts import Present
from nbkit.install.layout import Layout, Package, is_file, packages_in
from nbkit.install.locks import lock
from nbkit.install.record import Change, Copy, Record
from nbkit.install.wheels import Wheel

INTERRUPTED = Finding(
    "install-interrupted",
    "An install in this environment was cut short.",
    message("Run {}, which puts the earlier packages back. Then install again.", command("undo")),
)
RUNNING = Finding(
    "install-running", "Another install is changing this environment.", "Wait for it to end."
)
PIP_EXIT_SECONDS = 30  # how long the pip of a killed install may take to end
_GLANCE_SECONDS = 0.25  # another process may hold the lock that long just to see if it is free


class Journal:
    """The installs in this environment. Each record holds the one before it, in `earlier`."""

    def __init__(self, host: Host) -> None:
        self.host, self.layout = host, Layout.current()
        self.root = self.layout.site / ".nbkit-undo"
        self.pending, self.latest = self.root / "pending", self.root / "latest"

    def is_pending(self) -> bool:
        """Whether packages may be half there."""
        return (self.pending / records.FILE).exists()

    def is_running(self) -> bool:
        try:
            with lock(self.root / "lock", _GLANCE_SECONDS):
                return False
        except OSError as failure:
            return isinstance(failure, BlockingIOError)

    def is_interrupted(self) -> bool:
        return not self.is_running() and self.is_pending()

    def require_idle(self) -> None:
        """A plan made while packages come and go would be wrong."""
        if self.is_running():
            raise NbkitError(RUNNING)
        if self.is_pending():
            raise NbkitError(INTERRUPTED)

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Yields a second lock, for pip to inherit: it is free only once that pip is dead."""
        with contextlib.ExitStack() as held:
            try:
                self.root.mkdir(parents=True, exist_ok=True)
                _make_importable(self.layout.site)
                held.enter_context(lock(self.root / "lock", _GLANCE_SECONDS))
                for_pip = held.enter_context(lock(self.root / "pip-lock", PIP_EXIT_SECONDS))
            except BlockingIOError:
                raise NbkitError(RUNNING) from None
            except OSError as failure:
                summary = f"{self.layout.site} cannot be written: {failure.strerror}."
                remedy = "Free some space, or use an environment of your own."
                raise error("cannot-write", summary, remedy) from None
            yield for_pip

    def begin(self, wheels: Iterable[Wheel], removed: Iterable[str] = ()) -> None:
        """Put aside all that installing any of `wheels`, or removing a package, could touch."""
        if self.is_pending():
            raise NbkitError(INTERRUPTED)
        try:
            _discard(self.pending)
            self.pending.mkdir()
            versions, visible = self.host.packages(), _visible()
            coming = [(wheel.name, wheel.version, self.layout.targets(wheel)) for wheel in wheels]
            changes = []
            for name, version, new in [*coming, *((name, None, set()) for name in removed)]:
                old = self.layout.files_of(visible[name]) if name in visible else set()
                saved = self._put_aside(name, {*old, *filter(is_file, new)})
                created = new - saved.keys() | self._missing_folders(new)
                changes.append(Change(name, versions.get(name), version, saved, created))
            packages = {p.info: p.version for p in packages_in(self.layout.sites)}
            stashes = set(_stashes((path for c in changes for path in c.saved), self.layout.sites))
            records.write(self.pending, Record(self.layout.root, changes, packages, stashes))
        except (OSError, NbkitError) as failure:
            _discard(self.pending)
            cause = failure.finding.summary if isinstance(failure, NbkitError) else f"{failure}."
            summary = f"The present packages could not be put aside: {cause}"
            raise error("cannot-write", summary, "Nothing was changed. Is the disk full?") from None

    def _put_aside(self, name: str, paths: set[Path]) -> dict[Path, Copy]:
        saved = {}
        for number, path in enumerate(sorted(paths)):
            copy = self.pending / f"{name}-{number}"
            _link(path, copy)
            saved[path] = Copy(copy.name, records.checksum(copy))
        return saved

    def _missing_folders(self, paths: set[Path]) -> set[Path]:
        """Those outside site-packages, as for manual pages. Inside, every empty one is removed."""
        outside = (path for path in paths if not path.is_relative_to(self.layout.site))
        return {folder for path in outside for folder in path.parents if not folder.exists()}

    def commit(self, forced: Iterable[str]) -> list[Change]:
        """Keep what did change, as the install that `undo` reverts."""
        record, versions = records.read(self.pending, self.layout), self.host.packages()
        visible, kept, unused = _visible(), [], list[Copy]()
        for change in record.changes:
            if versions.get(change.name) == change.before and change.name not in forced:
                unused += change.saved.values()
            elif change.after and (new := visible.get(change.name)):
                created = change.created | (self.layout.files_of(new) - record.saved.keys())
                kept.append(replace(change, created=created, fingerprint=new.fingerprint))
            else:
                kept.append(change)
        records.write(self.pending, replace(record, changes=kept))
        for copy in unused:
            (self.pending / copy.name).unlink()
        if self.latest.exists():  # it may hold the only copy of a vendor's torch
            self.latest.rename(self.pending / "earlier")
        _discard(self.latest)
        self.pending.rename(self.latest)
        return kept

    def undo(self, checked: bool = True) -> list[Change]:
        """Only the install that has just failed in this process goes back without the checks."""
        folder = self.pending if self.is_pending() else self.latest
        if not (folder / records.FILE).exists():
            summary = "There is no install to undo in this environment."
            raise error("nothing-to-undo", summary, "Only what nbkit installed can be undone.")
        try:
            present = Present(records.read(folder, self.layout), folder, self.layout)
            if checked:
                present.require_safe_undo(finished=folder == self.latest)
            if folder == self.latest:  # from here on, being killed is an interrupted install
                _discard(self.pending)
                self.latest.rename(self.pending)
            self._restore(present)
        except OSError as failure:
            raise error(
                "cannot-write",
                f"The earlier packages could not be put back: {failure}.",
                message(
                    "Their copies are safe. Free some space or fix that cause, then run {}.",
                    command("undo"),
                ),
            ) from None
        return present.record.changes

    def _restore(self, present: Present) -> None:
        record = present.record
        copies = {path: self.pending / copy.name for path, copy in record.saved.items()}
        intact = {path for path, copy in copies.items() if _is_same_file(path, copy)}
        _remove(present.paths - intact, present.sites)
        for stash in set(_stashes(record.saved, present.sites)) - record.stashes:
            shutil.rmtree(stash)
        for path in sorted(path for path in copies if not is_file(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            _link(copies[path], path)
        if (self.pending / "earlier").exists():
            (self.pending / "earlier").rename(self.latest)
        _discard(self.pending)


def _visible() -> dict[str, Package]:
    """The packages that Python imports: of two with one name, the first on its path."""
    return {package.name: package for package in reversed(packages_in(map(str, sys.path)))}


def _make_importable(folder: Path) -> None:
    """Python leaves a folder of packages off its path if that did not exist when it started."""
    if str(folder) not in map(os.path.realpath, sys.path):
        others = [n for n, path in enumerate(sys.path) if str(path).endswith("-packages")]
        sys.path.insert(min(others, default=len(sys.path)), str(folder))


def _stashes(paths: Iterable[Path], sites: set[Path]) -> Iterator[Path]:
    """pip renames a folder that it is removing, as from torch to ~orch or ~~rch."""
    folders = _folders_of(paths, sites)
    for parent in {folder.parent for folder in folders}:
        for stash in filter(Path.is_dir, parent.glob("~*")):
            ending = stash.name.lstrip("~-.=%0123456789")
            if any(f.parent == parent and f.name.endswith(ending) for f in folders):
                yield stash


def _folders_of(paths: Iterable[Path], sites: set[Path]) -> set[Path]:
    """Those below site-packages that hold any of `paths`, at any depth."""
    folders = {up for parent in {path.parent for path in paths} for up in (parent, *parent.parents)}
    return {folder for folder in folders if not sites.isdisjoint(folder.parents)}


def _link(source: Path, target: Path) -> None:
    if "easy-install.pth" not in (source.name, target.name):  # which pip edits in place
        with contextlib.suppress(OSError):  # another disk, or one without hard links
            return os.link(source, target, follow_symlinks=False)
    shutil.copy2(source, target, follow_symlinks=False)


def _is_same_file(path: Path, copy: Path) -> bool:
    return is_file(path) and os.path.samestat(path.lstat(), copy.lstat())


def _remove(paths: set[Path], sites: set[Path]) -> None:
    """With their compiled forms, and the folders that this empties, which would still import."""
    parents = {path.parent for path in paths}
    for folder in parents:
        for compiled in list(folder.glob("__pycache__/*.pyc*")):
            if folder / f"{compiled.name.split('.cpython')[0]}.py" in paths:
                compiled.unlink()
    files = set(filter(is_file, paths))
    for file in sorted(files):
        file.unlink()
    folders = {*_folders_of(paths, sites), *(parent / "__pycache__" for parent in parents)}
    for folder in sorted(folders | (paths - files), reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _discard(folder: Path) -> None:
    """The record goes first, so that a kill never leaves one without its copies."""
    (folder / records.FILE).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
