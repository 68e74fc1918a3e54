"""What a saved model may replace. `train --out` and `Recommender.save` both go by these rules.

1. A file that is not a model is never replaced, and one run at a time writes to a path.
2. A model is replaced only when its successor is finished. Until then, the run's checkpoints go to
   a numbered file beside it, unless it is the very checkpoint that the run continues.
3. A model that has trained for more epochs than its successor is kept under a numbered name.
"""

from __future__ import annotations

import glob
import itertools
import math
import os
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.files import check_writable, replacing
from nbkit.recsys.serve import model_file
from nbkit.recsys.serve.array_file import is_model
from nbkit.recsys.serve.trained_model import TrainedModel


class _Saved(NamedTuple):
    finished: bool
    epochs: float
    digest: str | None = None
    successor_of: str | None = None


class Destination:
    """The path that a model is bound for, and whatever is there now."""

    def __init__(self, path: Path, console: Console) -> None:
        self.path, self._console = path, console
        self._spare: Path | None = None
        self._old: _Saved | None = None
        if path.exists() and path.stat().st_size > 0:
            if not is_model(path):
                remedy = "It was left as it is. Write to another path, or delete it."
                raise error("file-exists", f"{path} exists and is not an nbkit model.", remedy)
            self._old = _saved_at(path)

    @property
    def holds_a_model(self) -> bool:
        return self._old is not None

    @property
    def holds_a_finished_model(self) -> bool:
        return self._old is not None and self._old.finished

    def resume(self) -> Path | None:
        """The file to continue from. If that is a checkpoint, `write` may replace it."""
        if (old := self._old) is None:
            return None
        for spare in _numbered_files(self.path) if old.digest else []:
            saved = _saved_at(spare)
            if saved.successor_of == old.digest and (old.finished or saved.epochs >= old.epochs):
                self._spare = spare
                return spare
        if not old.finished:
            self._old = None
        return self.path

    def write(self, model: TrainedModel) -> Path:
        """Returns the file that now holds `model`."""
        old = self._old
        if old is None:
            model_file.write(model, self.path)
            return self.path
        if model.interrupted:
            self._spare = self._spare or _free_name(self.path)
            model_file.write(model, self._spare, successor_of=old.digest)
            return self._spare
        self.replace(model)
        return self.path

    def replace(self, model: TrainedModel) -> None:
        """Write to the path itself, keeping a copy of a model that has trained for longer."""
        old, kept = self._old, None
        if old and old.epochs > _epochs_of(model.settings, model.epochs):
            _keep_copy(self.path, kept := _free_name(self.path))
        model_file.write(model, self.path)
        self._old = None
        with suppress(OSError):  # at worst, a file too many
            if self._spare and kept:
                kept = kept.replace(self._spare)
            elif self._spare:
                self._spare.unlink()
        if old and kept:
            trained = f" of {plural(int(old.epochs), 'epoch')}" if old.epochs < sys.maxsize else ""
            self._console.say(f"The earlier model{trained} is now {kept}.")


def save(model: TrainedModel, path: Path) -> None:
    model.check_not_data(path)
    with reserved(path):
        destination = Destination(path, Console(sys.stderr))
        if model.interrupted and destination.holds_a_finished_model:
            summary = f"{path} holds a finished model, and this model's run was interrupted."
            remedy = "It was left as it is. Save to another path, or delete it first."
            raise error("file-exists", summary, remedy)
        destination.replace(model)


@contextmanager
def reserved(path: Path | None) -> Iterator[None]:
    """Refuse a path that cannot be written, or that a live run is writing."""
    with ExitStack() as stack:
        if path is not None:
            check_writable(path)
            target = Path(os.path.realpath(path))
            lock = target.with_name(f".nbkit-{zlib.crc32(os.fsencode(target.name)):08x}.lock")
            try:
                stack.enter_context(FileLock(str(lock), timeout=0))
            except Timeout:
                remedy = message("Give another {}, or stop that run.", option("out"))
                raise error("out-in-use", f"Another run is training into {path}.", remedy) from None
            except (OSError, NotImplementedError):  # a disk that has no locks
                pass
            stack.callback(_remove, lock)
        yield


def _remove(lock: Path) -> None:
    with suppress(OSError):
        lock.unlink()


def _saved_at(path: Path) -> _Saved:
    try:
        run, digest, successor_of = model_file.header_of(path)
    except NbkitError:  # damaged, or from a newer release
        return _Saved(finished=True, epochs=math.inf)
    epochs = _epochs_of(run["settings"], run["epochs"])
    return _Saved(not run["interrupted"], epochs, digest, successor_of)


def _epochs_of(settings: Mapping[str, Any], epochs: list[dict[str, Any]]) -> int:
    """A user's own embeddings have no settings, and may have trained for any time."""
    return len(epochs) if settings else sys.maxsize


def _numbered_files(path: Path) -> list[Path]:
    """The latest first."""
    found = path.parent.glob(f"{glob.escape(path.stem)}.[0-9]*{glob.escape(path.suffix)}")
    return sorted(filter(Path.is_file, found), key=os.path.getmtime, reverse=True)


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _keep_copy(path: Path, copy: Path) -> None:
    try:
        os.link(os.path.realpath(path), copy)
    except OSError:  # a disk with no hard links
        with suppress(FileNotFoundError), path.open("rb") as old, replacing(copy) as new:
            shutil.copyfileobj(old, new)
