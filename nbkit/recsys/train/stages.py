"""The stages of a run, in order: train, tune the blend, evaluate, refit.

Only the first is checkpointed. The others follow from it, so a resumed run repeats them.
A model that a later stage has trained carries the first along, to be resumed with more epochs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbkit.backends.families.training import Training
from nbkit.display.console import Console
from nbkit.display.report import plural
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import Ranks
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.serve.trained_model import FirstStage
from nbkit.recsys.train import fitting
from nbkit.recsys.train.checkpoints import Checkpoints
from nbkit.recsys.train.config import Run, Settings
from nbkit.recsys.train.loop import Callback, Loop
from nbkit.recsys.train.losses import trainer_for


class Stages:
    def __init__(
        self, settings: Settings, run: Run, backend: Training, ranks: Ranks, console: Console
    ) -> None:
        self._settings, self._run, self._backend = settings, run, backend
        self._ranks, self._console = ranks, console

    def models(
        self,
        data: Dataset,
        first_data: Dataset,
        earlier: Recommender | None,
        checkpoints: Checkpoints,
        callback: Callback | None,
    ) -> Iterator[Recommender]:
        """The model after each stage, so that an interrupt loses only the stage that it falls in.

        `first_data` is `data`, or the same with a validation set held out of train.
        """
        settings, backend, console = self._settings, self._backend, self._console
        model = self._loop(first_data, settings, self._run, checkpoints, callback).finish(
            console, earlier
        )
        yield model
        if model.interrupted:
            yield self._scored(model)
            return

        blend = fitting.tune_blend(model, backend, console) if settings.blend else None

        def blended(model: Recommender) -> Recommender:
            return fitting.with_blend(model, blend, backend, console) if blend else model

        if first_data is not data and (settings.blend or settings.refit):
            model = self._retrained(model, data, "all of train")
        model = self._scored(blended(model))
        yield model
        if settings.refit and not model.interrupted and any(data.gained_by_refit()):
            what = "all but the test set" if data.benchmark else "all the interactions"
            yield fitting.refitted(model, blended(self._retrained(model, data.for_refit(), what)))

    def _loop(
        self,
        data: Dataset,
        settings: Settings,
        run: Run,
        checkpoints: Checkpoints,
        callback: Callback | None = None,
    ) -> Loop:
        trainer = trainer_for(data, settings, self._backend, self._ranks)
        return Loop(data, trainer, run, checkpoints, callback)

    def _retrained(self, model: Recommender, data: Dataset, what: str) -> Recommender:
        """LightGCN from the start on more data, for the epochs that validation chose."""
        epochs = model.best_epoch or len(model.epochs)
        self._console.say(f"Refitting on {what}, for {plural(epochs, 'epoch')}.")
        settings, run = replace(self._settings, epochs=epochs), Run(patience=0)
        new = self._loop(data, settings, run, Checkpoints(run, self._console)).finish(self._console)
        if new.interrupted:
            raise KeyboardInterrupt
        return replace(
            new,
            settings=model.settings,
            patience=model.patience,
            epochs=model.epochs,
            best_epoch=model.best_epoch,
            state={},
            first_stage=model.first_stage or FirstStage(model.data, model.embeddings, model.state),
        )

    def _scored(self, model: Recommender) -> Recommender:
        return fitting.scored(model, self._backend, self._console, self._ranks, self._run.knn)
