"""The epochs of a run: watch validation, remember the best, save checkpoints, and stop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nbkit.display.console import Console
from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import selection_key
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train.checkpoints import Checkpoints
from nbkit.recsys.train.config import LOSSES, Run, Settings
from nbkit.recsys.train.initialization import DEVIATIONS
from nbkit.recsys.train.resuming import cannot_resume
from nbkit.recsys.train.signals import Requests, deferred
from nbkit.recsys.train.trainer import Trainer
from nbkit.widgets.training import Watcher, watching

# Called after each epoch with its number, from 1, and its entry in `Recommender.epochs`.
Callback = Callable[[int, dict[str, Any]], object]

LARGEST = 1e15  # in an embedding; much beyond it, a dot product overflows float32
WORST_LOSS = 1000  # beside the L2 term; a run starts below 10


class _Stop(Exception):
    """Raised between two steps, where the trainer's state is consistent."""


class Loop:
    _watcher: Watcher

    def __init__(
        self,
        data: Dataset,
        trainer: Trainer,
        run: Run,
        checkpoints: Checkpoints,
        callback: Callback | None = None,
    ) -> None:
        self._data, self._trainer, self._run = data, trainer, run
        self._checkpoints, self._callback = checkpoints, callback
        self._epochs: list[dict[str, Any]] = []
        self._best: Embeddings | None = None
        self._best_epoch: int | None = None
        watched = data.validation is not None and run.patience != 0
        self._evaluator = (
            Evaluator.of_validation(data, trainer.backend, trainer.ranks) if watched else None
        )
        self._patience = run.patience or usual_patience(trainer)
        self._saved_at, self._seconds_saving = time.monotonic(), 0.0

    def finish(self, console: Console, earlier: Recommender | None = None) -> Recommender:
        """Train to the end or to a signal, and return the model, saved but not yet evaluated."""
        backend = self._trainer.backend
        if earlier:
            self._continue_from(earlier, console)
        where = backend.device, backend.name
        with deferred(fatal_too=self._run.out is not None) as requests:
            with watching(console, *where, list(self._epochs), bool(earlier)) as self._watcher:
                try:
                    self._train(requests)
                    model = self._model(interrupted=False)
                except _Stop:
                    model = self._model(interrupted=True)
                except KeyboardInterrupt:  # in mid-step, so Adam's moments may be half updated
                    model = self._model(interrupted=True, resumable=False)
                self._watcher.outcome = "interrupted" if model.interrupted else "finished"
            self._checkpoints.save(model)
            if requests:  # perhaps after the last step
                model = replace(model, interrupted=True)
            if model.interrupted:
                console.say(f"Interrupted after {plural(len(self._epochs), 'epoch')}.")
                self._checkpoints.say_how_to_resume()
        return model

    def _continue_from(self, earlier: Recommender, console: Console) -> None:
        try:
            self._trainer.restore(earlier.state)
        except ValueError as failure:
            raise cannot_resume(failure) from None
        self._epochs = list(earlier.epochs)
        if self._evaluator and earlier.best_epoch:
            self._best, self._best_epoch = earlier.embeddings, earlier.best_epoch
        path = self._checkpoints.resumed_from
        console.say(f"Resuming {path} after {plural(len(self._epochs), 'epoch')}.")
        if len(self._epochs) >= self._trainer.settings.epochs:
            advice = message("To train it further, raise {} above that.", option("epochs"))
            console.say(self._run.worded(advice))

    def _train(self, requests: Requests) -> None:
        trainer, total, console = (
            self._trainer,
            self._trainer.settings.epochs,
            self._watcher.console,
        )
        if self._evaluator and self._patience < total:
            patience = plural(self._patience, "epoch")
            console.say(f"Early stopping: after {patience} with no gain on validation.")
        left = max(total * trainer.steps_per_epoch - trainer.steps, 0)
        with console.progress(left, "batches") as advance:

            def after_step() -> None:
                with requests.interruptible(False):
                    advance()
                    self._stop_or_save(requests)

            while len(self._epochs) < total:
                if self._best_epoch and len(self._epochs) - self._best_epoch >= self._patience:
                    console.say(f"Stopped early: epoch {self._best_epoch} is still the best.")
                    return
                if requests:
                    raise _Stop
                with requests.interruptible():
                    entry, embeddings = self._epoch(after_step)
                self._record(entry, embeddings)
                self._call_back(requests)

    def _stop_or_save(self, requests: Requests) -> None:
        if requests:
            raise _Stop
        now = time.monotonic()
        if self._run.out is not None and now - self._saved_at >= self._run.save_every:
            self._checkpoints.save(self._model(interrupted=True))
            self._saved_at = time.monotonic()
            self._seconds_saving += self._saved_at - now

    def _epoch(self, after_step: Callable[[], None]) -> tuple[dict[str, Any], Tensor | None]:
        """The epoch's entry and, if they were validated, the embeddings."""
        settings, number = self._trainer.settings, len(self._epochs) + 1
        start = time.monotonic() - self._seconds_saving
        loss = self._trainer.epoch(after_step)
        seconds = time.monotonic() - self._seconds_saving - start
        if not loss < WORST_LOSS * (1 + settings.decay * settings.recdim):
            raise self._diverged(f"The loss became {loss:.3g} in epoch {number}.")
        entry: dict[str, Any] = {"loss": loss, "seconds": seconds}
        if not self._evaluator:
            return entry, None
        embeddings = self._trainer.embeddings()
        users, items = embeddings.split(list(self._data.train.shape))
        return {**entry, "validation": self._evaluator.embeddings(users, items)}, embeddings

    def _record(self, entry: dict[str, Any], embeddings: Tensor | None) -> None:
        settings, number = self._trainer.settings, len(self._epochs) + 1
        line = (
            f"Epoch {number}/{settings.epochs} finished. Epoch time: {entry['seconds']:.2f}s, "
            f"Average {LOSSES[settings.loss]} Loss: {entry['loss']:.4f}"
        )
        if embeddings is not None:
            metrics = entry["validation"]
            line += f", validation recall@20: {metrics['recall@20']:.4f}"
            best = self._best_epoch and self._epochs[self._best_epoch - 1]["validation"]
            if not best or selection_key(metrics) > selection_key(best):
                self._best, self._best_epoch = self._on_host(embeddings), number
        self._epochs.append(entry)
        self._watcher.console.say(line)
        self._watcher.add(number, entry)

    def _call_back(self, requests: Requests) -> None:
        """A callback may raise to end the run, as a pruner does. The checkpoint is saved first."""
        try:
            if self._callback:
                with requests.interruptible():
                    self._callback(len(self._epochs), copy.deepcopy(self._epochs[-1]))
        except KeyboardInterrupt:
            raise _Stop from None
        except Exception:
            self._checkpoints.save(self._model(interrupted=True))
            raise

    def _on_host(self, embeddings: Tensor) -> Embeddings:
        users, items = np.split(embeddings.cpu().numpy(), [len(self._data.users)])
        table, layer = self._trainer.table().cpu().numpy(), self._trainer.settings.layer
        return Embeddings.of_lightgcn(users, items, self._data, table, layer)

    def _model(self, interrupted: bool, resumable: bool = True) -> Recommender:
        """The loss is that before each step, so only the embeddings show what the last one did."""
        trainer = self._trainer
        embeddings = self._best or self._on_host(trainer.embeddings())
        state = trainer.state() if resumable else {}
        if not _is_bounded(state.get("table", embeddings.items)):
            raise self._diverged(f"The embeddings overflowed by step {trainer.steps:,}.")
        return Recommender(
            self._data,
            embeddings,
            device=str(trainer.backend.device),
            backend=trainer.backend.name,
            settings=asdict(trainer.settings),
            patience=self._run.patience,
            epochs=list(self._epochs),
            best_epoch=self._best_epoch,
            interrupted=interrupted,
            state=state,
        )

    def _diverged(self, summary: str) -> NbkitError:
        self._watcher.outcome = "diverged"
        remedy = message(
            "Training has diverged. Lower {} (the paper's learning rate is {}) or {} ({}).",
            *(option("lr"), Settings.lr, option("decay"), Settings.decay),
        )
        return error("diverged", summary, remedy)


def _is_bounded(table: NDArray[np.float32]) -> bool:
    return bool(table.min() > -LARGEST and table.max() < LARGEST)  # false for NaN too


def usual_patience(trainer: Trainer) -> int:
    """A run can score no better than popularity until its embeddings have outgrown their start.

    Adam moves a number by at most lr a step, so wait for a move of many initial deviations.
    """
    move = trainer.settings.lr * trainer.steps_per_epoch
    return max(10, math.ceil(min(20 * DEVIATIONS[trainer.settings.loss] / move, 1000)))
