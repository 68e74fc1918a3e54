"""The epochs of a run: watch validation, remember the best, save now and then, and stop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import Tensor

from nbkit.display.console import Console
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error, fall_back
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import selection_key
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train.checkpoints import cannot_resume
from nbkit.recsys.train.config import LOSSES, Run, Settings
from nbkit.recsys.train.initialization import DEVIATIONS
from nbkit.recsys.train.signals import Requests, deferred
from nbkit.recsys.train.trainer import Trainer

# Called after each epoch with its number, from 1, and its entry in `Recommender.epochs`.
Observer = Callable[[int, dict[str, Any]], object]


class _Stop(Exception):
    """Raised between two steps, where the trainer's state is whole."""


class Loop:
    def __init__(
        self, data: Dataset, trainer: Trainer, run: Run, console: Console, observer: Observer | None
    ) -> None:
        self._data, self._trainer, self._run = data, trainer, run
        self._console, self._observer = console, observer
        self._epochs: list[dict[str, Any]] = []
        self._best: Embeddings | None = None
        self._best_epoch: int | None = None
        watched = data.validation is not None and run.patience != 0
        self._evaluator = (
            Evaluator.of_validation(data, trainer.backend, trainer.ranks) if watched else None
        )
        self._patience = run.patience or usual_patience(trainer)
        self._saved_at, self._seconds_saving = time.monotonic(), 0.0

    def continue_from(self, earlier: Recommender) -> None:
        if not earlier.state:
            raise cannot_resume("it was stopped in the middle of a step")
        try:
            self._trainer.restore(earlier.state)
        except ValueError as failure:
            raise cannot_resume(failure) from None
        self._epochs = list(earlier.epochs)
        if self._evaluator and earlier.best_epoch:
            self._best = earlier.embeddings
            self._best_epoch = earlier.best_epoch
        done = plural(len(self._epochs), "epoch")
        self._console.say(f"Resuming {self._run.out} after {done}.")
        if len(self._epochs) >= self._trainer.settings.epochs:
            self._console.say("Raise --epochs to train it further.")

    def finish(self) -> Recommender:
        """Train to the end or to a signal, and return the model, saved but not yet scored."""
        with deferred(fatal_too=self._run.out is not None) as requests:
            interrupted, whole = True, True
            try:
                self._train(requests)
                interrupted = False
            except _Stop:
                pass
            except KeyboardInterrupt:  # Adam's moments may be half updated, but never the table
                whole = False
            model = self._model(interrupted, whole)
            saved = save(model, self._run)
            if interrupted:
                self._console.say(
                    f"Interrupted after {plural(len(self._epochs), 'epoch')}."
                    + f" Add --resume to continue from {self._run.out}." * saved
                )
        return model

    def _train(self, requests: Requests) -> None:
        trainer, total = self._trainer, self._trainer.settings.epochs
        if self._evaluator:
            self._console.say(
                f"Stopping after {plural(self._patience, 'epoch')} with no gain on validation."
            )
        left = max(total * trainer.steps_per_epoch - trainer.steps, 0)
        with self._console.progress(left, "batches") as advance:

            def after_step() -> None:
                advance()
                self._stop_or_save(requests)

            while len(self._epochs) < total:
                if self._best_epoch and len(self._epochs) - self._best_epoch >= self._patience:
                    self._console.say(f"Stopped early: epoch {self._best_epoch} is still the best.")
                    return
                if requests:
                    raise _Stop
                self._epoch(after_step)

    def _stop_or_save(self, requests: Requests) -> None:
        if requests:
            raise _Stop
        now = time.monotonic()
        if self._run.out is not None and now - self._saved_at >= self._run.save_every:
            save(self._model(interrupted=True), self._run)
            self._saved_at = time.monotonic()
            self._seconds_saving += self._saved_at - now

    def _epoch(self, after_step: Callable[[], None]) -> None:
        settings, number = self._trainer.settings, len(self._epochs) + 1
        start = time.monotonic() - self._seconds_saving
        loss = self._trainer.epoch(after_step)
        seconds = time.monotonic() - self._seconds_saving - start
        if not math.isfinite(loss):
            raise error(
                "diverged",
                f"The loss became {loss} in epoch {number}.",
                f"Lower lr or decay; the paper has {Settings.lr} and {Settings.decay}.",
            )
        entry: dict[str, Any] = {"loss": loss, "seconds": seconds}
        line = (
            f"Epoch {number}/{settings.epochs} finished. Epoch time: {seconds:.2f}s, "
            f"Average {LOSSES[settings.loss]} Loss: {loss:.4f}"
        )
        if self._evaluator:
            vectors = self._trainer.embeddings()
            scores = entry["validation"] = self._evaluator.embeddings(*self._split(vectors))
            line += f", validation recall@20: {scores['recall@20']:.4f}"
            best = self._best_epoch
            if best is None or selection_key(scores) > selection_key(
                self._epochs[best - 1]["validation"]
            ):
                self._best, self._best_epoch = self._on_host(vectors), number
        self._epochs.append(entry)
        self._console.say(line)
        if self._observer:
            self._observer(number, entry)

    def _split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        return vectors[: len(self._data.users)], vectors[len(self._data.users) :]

    def _on_host(self, vectors: Tensor) -> Embeddings:
        table, layer = self._trainer.table().cpu(), self._trainer.settings.layer
        users, items = (part.numpy() for part in self._split(vectors.cpu()))
        return Embeddings.of_lightgcn(users, items, self._data, table.numpy(), layer)

    def _model(self, interrupted: bool, whole: bool = True) -> Recommender:
        trainer = self._trainer
        return Recommender(
            self._data,
            self._best or self._on_host(trainer.embeddings()),
            device=str(trainer.backend.device),
            backend=trainer.backend.name,
            settings=asdict(trainer.settings),
            patience=self._run.patience,
            epochs=list(self._epochs),
            best_epoch=self._best_epoch,
            interrupted=interrupted,
            state=trainer.state() if whole else {},
            metrics={},
            baseline={},
            knn=None,
        )


def usual_patience(trainer: Trainer) -> int:
    """A run can score no better than popularity until its vectors have outgrown their start.

    Adam moves a number by at most lr a step, so wait for a move of many initial deviations.
    """
    move = trainer.settings.lr * trainer.steps_per_epoch
    return max(10, math.ceil(min(20 * DEVIATIONS[trainer.settings.loss] / move, 1000)))


def save(model: Recommender, run: Run, last: bool = False) -> bool:
    """Whether it was saved. A full disk must not end a run, nor a broken run replace a good one."""
    if run.out is None or not model.state or not np.isfinite(model.state["table"]).all():
        return False
    try:
        model.save(run.out)
    except NbkitError as failure:
        if last and run.must_save:
            raise
        instead = "`model.save(path)` can still keep the model." if last else "The run goes on."
        fall_back(failure.finding, instead)
        return False
    return True
