"""The file at --out: one run at a time writes it, and none destroys a longer-trained model.

A run that finds another model there, and does not resume it, leaves it alone until it has trained
as long or has finished. Until then its checkpoints go to a numbered file beside it. If it finishes
sooner, the old model takes that name instead.
"""

from __future__ import annotations

import fcntl
import itertools
import math
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nbkit.display.console import Console
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error, fall_back
from nbkit.files import check_writable, replacing
from nbkit.recsys.serve import model_file
from nbkit.recsys.serve.array_file import is_model
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train.config import Run


class _Existing(NamedTuple):
    epochs: float
    loss: object  # epochs of different losses cannot be compared


class Checkpoints:
    def __init__(self, run: Run, console: Console) -> None:
        """Refuses an --out that must not be written."""
        self._run, self._console = run, console
        self.resumed: Recommender | None = None
        self.written: Path | None = None  # by the latest save, if that succeeded
        self._existing: _Existing | None = None
        self._spare: Path | None = None
        out = run.out
        if out is None:
            return
        if not out.exists() or out.stat().st_size == 0:
            if run.resume:  # so that one command serves a job's first start and its restarts
                console.say(f"There is no {out} to resume yet, so the run starts from nothing.")
        elif run.resume:
            self.resumed = model_file.load(out, Recommender)
        elif is_model(out):
            self._existing = _existing_at(out)
            notice = f"The model in {out} will be replaced; --resume would continue it."
            console.say(run.worded(notice))
        else:
            raise error(
                "file-exists",
                f"{out} exists and is not an nbkit model.",
                "It was left as it is. Give another --out, or delete it.",
            )

    def save(self, model: Recommender, last: bool = False) -> None:
        """A full disk must not end a run, so only a command's `last` save raises."""
        self.written = None
        if self._run.out is None or (model.interrupted and not model.state):  # in mid-step
            return
        try:
            self.written = self._write(model, self._run.out, last and not model.interrupted)
        except NbkitError as failure:
            if last and self._run.is_command:
                raise
            instead = "`model.save(path)` can still save the model." if last else "The run goes on."
            fall_back(failure.finding, instead)

    def _write(self, model: Recommender, out: Path, finished: bool) -> Path:
        old = self._existing
        if old is None or old.epochs == 0:
            model.save(out)
            return out
        as_long = len(model.epochs) >= old.epochs
        if not (finished or (as_long and model.settings["loss"] == old.loss)):
            spare = self._spare or _free_name(out)
            model.save(spare)
            if model.interrupted and not self._spare:
                self._console.say(f"Checkpoints go to {spare}, so that {out} is not lost.")
            self._spare = spare
            return spare
        if not as_long:
            _keep_copy(out, kept := _free_name(out))
        model.save(out)
        self._existing = None
        with suppress(OSError):  # at worst, a file too many
            if self._spare and as_long:
                self._spare.unlink()
            elif self._spare:
                kept = kept.replace(self._spare)
        if not as_long:
            trained = f" of {plural(int(old.epochs), 'epoch')}" if old.loss else ""
            self._console.say(f"The earlier model{trained} is now {kept}.")
        return out


@contextmanager
def reserved(out: Path | None) -> Iterator[None]:
    """Refuse a path that cannot be written, or that a live run is writing."""
    if out is None:
        yield
        return
    check_writable(out)
    target = Path(os.path.realpath(out))
    lock = target.with_name(f".nbkit-{zlib.crc32(os.fsencode(target.name)):08x}.lock")
    descriptor = _locked(lock, out)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                lock.unlink()
            os.close(descriptor)


def _locked(lock: Path, out: Path) -> int | None:
    """The system releases the lock of a killed run. None on a disk that has no locks."""
    while True:
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError:
            return None
        try:
            with suppress(FileNotFoundError):  # its last holder has just removed it
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), lock.stat()):
                    return descriptor
        except BlockingIOError:
            os.close(descriptor)
            summary = f"Another run is training into {out}."
            raise error("out-in-use", summary, "Give another --out, or stop that run.") from None
        except OSError:
            return descriptor
        os.close(descriptor)


def _existing_at(out: Path) -> _Existing:
    try:
        run = model_file.run_of(out)
        return _Existing(len(run["epochs"]), run["settings"]["loss"])
    except (NbkitError, KeyError, TypeError):  # from a newer release, or from a user's own code
        return _Existing(math.inf, None)


def _free_name(out: Path) -> Path:
    names = (out.with_name(f"{out.stem}.{number}{out.suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _keep_copy(path: Path, copy: Path) -> None:
    try:
        os.link(os.path.realpath(path), copy)
    except OSError:  # a disk with no hard links
        with suppress(FileNotFoundError), path.open("rb") as old, replacing(copy) as new:
            shutil.copyfileobj(old, new)
