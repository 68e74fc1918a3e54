"""A whole run: choose the device, train, score, save."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nbkit.display.console import Console, console_for
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.ops.backend import choose_device, kernels_for
from nbkit.ops.kernels import Kernels
from nbkit.recsys import baselines, resuming
from nbkit.recsys.atomic import Place, path_of
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.fused import TABLES
from nbkit.recsys.loop import Loop, Observer, save
from nbkit.recsys.metrics import Judge
from nbkit.recsys.recommender import Recommender
from nbkit.recsys.run import Run
from nbkit.recsys.settings import Settings, settings_for
from nbkit.recsys.sources import load
from nbkit.recsys.splits import hold_out
from nbkit.recsys.trained import Trained
from nbkit.recsys.trainers import trainer_for

KEPT_TABLES = 5  # beside the trainer's: the model's vectors, their layer 0, and the state's three


def train(
    dataset: Any = "demo",
    *,
    preset: str | None = None,
    batch: int | None = None,
    recdim: int | None = None,
    layer: int | None = None,
    lr: float | None = None,
    decay: float | None = None,
    topks: Sequence[int] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    loss: str | None = None,
    sampling: str | None = None,
    negatives: int | None = None,
    temperature: float | None = None,
    patience: int | None = None,
    knn: bool = True,
    out: Place | None = None,
    resume: bool = False,
    save_every: float = Run.save_every,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> Recommender:
    """Train LightGCN and score it. An interrupt keeps the model.

    A setting left at None is the preset's, by default the paper's, or that of the resumed run.
    """
    given = {
        **{"batch": batch, "recdim": recdim, "layer": layer, "lr": lr, "decay": decay},
        **{"topks": topks, "epochs": epochs, "seed": seed, "loss": loss, "sampling": sampling},
        **{"negatives": negatives, "temperature": temperature},
    }
    run = Run(patience, knn, None if out is None else path_of(out), resume, save_every)
    console = console_for(progress)
    return carry_out(lambda: load(dataset, console), preset, given, run, str(device), console)


def carry_out(
    read: Callable[[], Dataset],
    preset: str | None,
    given: Mapping[str, Any],
    run: Run,
    device: str,
    console: Console,
    observer: Observer | None = None,
) -> Recommender:
    """Everything that can be refused is refused before the slow work that follows it."""
    settings_for(preset or "paper", given)
    place = choose_device(device)
    earlier = resuming.earlier_run(run, console)
    if earlier and run.patience is None:
        run = replace(run, patience=earlier.patience)
    resumed = earlier and resuming.settings_of(earlier, preset, given)
    data = read()
    if run.patience and data.validation is None:
        data = _with_validation(data)
    if earlier:
        resuming.check_same_data(earlier, data)
    settings = resumed or settings_for(preset or "paper", given, data.train.nnz, len(data.items))
    kernels = _kernels(data, settings, place, console)
    return fit(data, settings, kernels, console, run, observer, earlier)


def prepare(
    dataset: Any, settings: Settings, device: str, console: Console
) -> tuple[Dataset, Kernels]:
    place = choose_device(device)
    data = load(dataset, console)
    return data, _kernels(data, settings, place, console)


def fit(
    data: Dataset,
    settings: Settings,
    kernels: Kernels,
    console: Console,
    run: Run | None = None,
    observer: Observer | None = None,
    earlier: Trained | None = None,
) -> Recommender:
    run = run or Run()
    try:
        loop = Loop(data, trainer_for(data, settings, kernels), run, console, observer)
        if earlier:
            loop.continue_from(earlier)
        model = loop.finish()
        del loop  # the trainer's tables make room for the scores
        model = _scored(model, kernels, run, console)
    except torch.cuda.OutOfMemoryError:
        raise _too_large(data, settings, f"less than that on {kernels.device}") from None
    if save(model, run, last=True):
        console.say(f"Saved {run.out}.")
    return model


def _with_validation(data: Dataset) -> Dataset:
    kept, held = hold_out(data.train, 0.1, seed=0)
    if held.nnz == 0:
        raise error(
            "bad-option",
            f"{data.name} has too few pairs a user to hold any out for early stopping.",
            "Leave out patience.",
        )
    note = f"Held {plural(held.nnz, 'training pair')} out for validation."
    return replace(data, train=kept, validation=held, notes=(*data.notes, note))


def _kernels(data: Dataset, settings: Settings, place: torch.device, console: Console) -> Kernels:
    console.say(f"dataset: {data!r}")
    degrees = np.diff(data.train.indptr)
    full = np.flatnonzero(degrees == len(data.items))
    if len(full) == np.count_nonzero(degrees):
        raise error(
            "no-data",
            f"There is nothing to learn from {data.name}: no user has one item and lacks another.",
            "`nbkit data` shows how it was read.",
        )
    if len(full):
        console.say(
            f"  Not sampled, having every item and so no negative: {plural(len(full), 'user')}, "
            f"such as {data.users[full[0]]}."
        )
    free = Host().free_memory()
    if place.type == "cpu" and free and _bytes_needed(data, settings) > free:
        raise _too_large(data, settings, f"{free / 1e9:.1f} GB")

    kernels = kernels_for(place, console)
    card = f" ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else ""
    threads = f" ({plural(torch.get_num_threads(), 'thread')})" if place.type == "cpu" else ""
    console.say(f"device: {place}{card}")
    console.say(f"backend: {kernels.name}{threads}")
    return kernels


def _scored(model: Recommender, kernels: Kernels, run: Run, console: Console) -> Recommender:
    """The only place where the test part is read."""
    data = model.data
    if data.test.nnz == 0:
        return model
    if model.interrupted:
        console.say("Scoring the model so far.")
    judge = Judge.of_test(data, kernels, model.settings["topks"])
    vectors = (table.to(kernels.device) for table in (model.user_vectors, model.item_vectors))
    metrics = judge.vectors(*vectors)
    baseline, knn = judge.same_for_all(baselines.popularity(data.train)), None
    if run.knn and not baselines.knn_is_affordable(data.train):
        console.say("Item-kNN is left out: too many pairs of items share a user.")
    elif run.knn:
        try:
            knn = baselines.tuned_knn(data, judge, kernels)
        except KeyboardInterrupt:  # the model is worth more than its rival's score
            console.say("Interrupted: item-kNN is left out.")
    return replace(model, metrics=metrics, baseline=baseline, knn=knn)


def _bytes_needed(data: Dataset, settings: Settings) -> int:
    tables = (TABLES + KEPT_TABLES) * data.nodes * settings.recdim * 4
    return tables + 64 * int(data.train.nnz)  # the graph, while it is being built


def _too_large(data: Dataset, settings: Settings, free: str) -> NbkitError:
    return error(
        "out-of-memory",
        f"Training needs about {_bytes_needed(data, settings) / 1e9:.1f} GB, and there is {free}.",
        f"Lower recdim (now {settings.recdim}), or free some memory.",
    )
