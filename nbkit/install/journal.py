"""The record that lets an install be undone, also one that was killed halfway.

pip has no transactions, and a vendor image's torch may be on no index to come back from. So before
pip runs, every file that it may remove or overwrite is hard-linked aside, which takes no time and
copies nothing. Undoing needs neither pip nor a network, and can itself be interrupted and repeated.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

from packaging.utils import canonicalize_name

from nbkit.errors import Finding, error
from nbkit.files import replacing
from nbkit.host import Host
from nbkit.install.wheels import Wheel

FORMAT = 1

INTERRUPTED = Finding(
    "install-interrupted",
    "An install in this environment was cut short, or is still running.",
    "Run `nbkit undo`, which puts the earlier packages back. Then install again.",
)


@dataclass(frozen=True)
class Change:
    name: str
    before: str | None
    after: str | None  # None for a package that made way for another
    saved: dict[str, str]  # path -> its copy's name in the journal
    created: list[str]


@dataclass(frozen=True)
class Record:
    finished: bool
    changes: list[Change]


def site_folder() -> Path:
    """Where pip will install."""
    usual = Path(sysconfig.get_path("purelib"))
    existing = next(folder for folder in (usual, *usual.parents) if folder.exists())
    return usual if os.access(existing, os.W_OK) else Path(site.getusersitepackages())


class Journal:
    """The latest install in this environment. One under way is `pending` until it is committed."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.root = site_folder() / ".nbkit-undo"
        self.pending, self.latest = self.root / "pending", self.root / "latest"

    def is_interrupted(self) -> bool:
        return (self.pending / "record.json").exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        import filelock

        try:
            self.root.mkdir(parents=True, exist_ok=True)
            _make_importable(self.root.parent)
            lock = filelock.FileLock(str(self.root / "lock"))
            lock.acquire(timeout=0)
        except filelock.Timeout:
            summary = "Another install is changing this environment."
            raise error("install-running", summary, "Wait for it to end.") from None
        except OSError as failure:
            summary = f"{self.root.parent} cannot be written: {failure.strerror}."
            raise error("read-only", summary, "Use an environment of your own.") from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, wheels: Iterable[Wheel], removed: Iterable[str] = ()) -> None:
        """Put aside all that installing any of `wheels`, or removing a package, could touch."""
        shutil.rmtree(self.pending, ignore_errors=True)
        self.pending.mkdir()
        installed, changes = self.host.packages(), []
        coming = [(wheel.name, wheel.version, _targets(wheel)) for wheel in wheels]
        for name, version, new in [*coming, *((name, None, []) for name in removed)]:
            old = [path for path in {*_files_of(name, installed), *new} if path.is_file()]
            saved = {str(path): f"{name}-{number}" for number, path in enumerate(old)}
            for path, copy in saved.items():
                _link(path, self.pending / copy)
            created = [str(path) for path in new if str(path) not in saved]
            changes.append(Change(name, installed.get(name), version, saved, created))
        _write(self.pending, Record(False, changes))

    def commit(self, forced: Iterable[str]) -> list[Change]:
        """Keep what did change, as the install that `undo` reverts."""
        installed, kept, forced = self.host.packages(), [], set(forced)
        for change in _read(self.pending).changes:
            if installed.get(change.name) != change.before or change.name in forced:
                files = {*change.created, *map(str, _files_of(change.name, installed))}
                kept.append(replace(change, created=sorted(files - change.saved.keys())))
            else:
                for copy in change.saved.values():
                    (self.pending / copy).unlink()
        _write(self.pending, Record(True, kept))
        shutil.rmtree(self.latest, ignore_errors=True)
        self.pending.rename(self.latest)
        return kept

    def undo(self) -> list[Change]:
        folder = self.pending if self.is_interrupted() else self.latest
        if not (folder / "record.json").exists():
            summary = "There is no install to undo in this environment."
            raise error(
                "nothing-to-undo", summary, "Only the latest `nbkit install` can be undone."
            )
        record, installed = _read(folder), self.host.packages()
        if record.finished:
            _require_untouched(record, installed)
            if folder == self.latest:  # from here on, being killed is an interrupted install
                shutil.rmtree(self.pending, ignore_errors=True)
                folder = folder.rename(self.pending)
            _write(folder, replace(record, finished=False))
        for change in record.changes:
            # pip also writes scripts and its own notes, which no wheel lists.
            arrived = installed.get(change.name) == change.after != change.before
            extra = _files_of(change.name, installed) if arrived else set()
            _remove({*map(Path, change.created), *extra} - set(map(Path, change.saved)))
        for change in record.changes:
            for path, copy in change.saved.items():
                _restore(folder / copy, Path(path))
        for leftover in self.root.parent.glob("~*"):  # pip moves what it removes there first
            shutil.rmtree(leftover, ignore_errors=True)
        (folder / "record.json").unlink()
        shutil.rmtree(folder, ignore_errors=True)
        return record.changes


def _make_importable(folder: Path) -> None:
    """Python leaves a folder of packages off its path if that did not exist when it started."""
    if str(folder) not in sys.path:
        others = [n for n, path in enumerate(sys.path) if str(path).endswith("-packages")]
        sys.path.insert(min(others, default=len(sys.path)), str(folder))


def _require_untouched(record: Record, installed: Mapping[str, str]) -> None:
    for change in record.changes:
        if installed.get(change.name) not in (change.after, None):
            raise error(
                "changed-since",
                f"{change.name} is now {installed[change.name]}, which is not as nbkit left it, so "
                "undoing would mix two versions.",
                f"Nothing was changed. Run `pip uninstall {change.name}`, then undo again.",
            )


def _files_of(name: str, installed: Mapping[str, str]) -> set[Path]:
    """All that pip would remove with this package."""
    from importlib import metadata

    files: set[Path] = set()
    for package in islice(metadata.distributions(name=name), int(name in installed)):
        root = Path(str(package.locate_file("")))
        if package.read_text("RECORD") or package.read_text("installed-files.txt"):
            files = {Path(os.path.abspath(root / file)) for file in package.files or []}
        if not package.read_text("RECORD"):  # as with older conda packages: pip goes by folder
            tops = (package.read_text("top_level.txt") or "").split()
            infos = [i for i in root.glob("*.egg-info") if name == _name(i)]
            for top in [*infos, *(root / f"{top}{end}" for top in tops for end in ("", ".py"))]:
                files |= {top, *top.rglob("*")}
            scripts = Path(sysconfig.get_path("scripts"))
            files |= {scripts / entry.name for entry in package.entry_points}
    return {file for file in files if file.is_file()}


def _name(info: Path) -> str:
    return canonicalize_name(info.stem.split("-")[0])


def _targets(wheel: Wheel) -> list[Path]:
    with zipfile.ZipFile(wheel.location) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) for name in names]
    names = [name for name in names if not re.match(r"[^/]+\.data/|/", name) and ".." not in name]
    infos = {name.split("/")[0] for name in names if re.match(r"[^/]+\.dist-info/", name)}
    names += [f"{info}/{note}" for info in infos for note in ("INSTALLER", "REQUESTED")]
    return [site_folder() / name for name in names]


def _link(source: str | Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def _restore(copy: Path, path: Path) -> None:
    # A package outside a writable folder was only overshadowed, never removed.
    if path.exists() and (path.samefile(copy) or not os.access(path.parent, os.W_OK)):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    _link(copy, path)


def _remove(paths: set[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        for compiled in folder.glob("__pycache__/*.pyc"):
            if folder / f"{compiled.name.split('.')[0]}.py" in paths:
                compiled.unlink()
    top = site_folder()
    folders = {up for path in paths for up in path.parents if top in up.parents}
    for folder in sorted(folders, reverse=True):  # an empty folder would still import
        for empty in (folder / "__pycache__", folder):
            with contextlib.suppress(OSError):
                empty.rmdir()


def _write(folder: Path, record: Record) -> None:
    with replacing(folder / "record.json") as file:
        file.write(json.dumps({"format": FORMAT, **asdict(record)}).encode())


def _read(folder: Path) -> Record:
    try:
        data = json.loads((folder / "record.json").read_bytes())
        if data["format"] > FORMAT:
            raise error("newer-format", "A newer nbkit made that install.", "Upgrade this one.")
        return Record(data["finished"], [Change(**change) for change in data["changes"]])
    except (ValueError, KeyError, TypeError) as failure:
        raise error(
            "damaged-record",
            "The record of the latest install is damaged.",
            f"Nothing was changed. Delete {folder}, and install the versions that you want.",
            error=repr(failure),
        ) from None
