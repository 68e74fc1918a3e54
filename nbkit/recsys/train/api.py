"""A whole run: choose the device, train, score, save."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nbkit.backends.chooser import backend_for
from nbkit.backends.contract import Backend
from nbkit.backends.devices import choose_device
from nbkit.display.console import Console, console_for
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.loading import load
from nbkit.recsys.data.splits import hold_out
from nbkit.recsys.serve.fitting import scored
from nbkit.recsys.serve.recommender import Recommender
from nbkit.recsys.train import checkpoints
from nbkit.recsys.train.config import OPTIONS, Run, Settings, settings_for
from nbkit.recsys.train.launcher import BACKENDS, launch, world_size
from nbkit.recsys.train.loop import Loop, Observer, save
from nbkit.recsys.train.losses import trainer_for
from nbkit.recsys.train.options import taking
from nbkit.recsys.train.trainer import TABLES
from nbkit.widgets.training import watched

KEPT_TABLES = 5  # beside the trainer's: the model's vectors, their layer 0, and the state's three


@taking(OPTIONS)
def train(
    dataset: object = "demo",
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    **options: Any,
) -> Recommender:
    """Train LightGCN and evaluate it. An interrupt returns the model so far.

    A hyperparameter left at None is the preset's, or that of the run that is resumed.

    dataset: a `Dataset`, or a source for `load_dataset`
    device: auto, cpu, cuda, cuda:1 and so on
    progress: whether to print and draw the progress
    """
    inspect.signature(train).bind(dataset, **options)  # a misspelt keyword raises TypeError
    run, console = Run(**Run.given_in(options)), console_for(progress)
    given = Settings.given_in(options)
    return run_training(lambda: load(dataset, console), given, run, str(device), console)


def run_training(
    read: Callable[[], Dataset],
    given: Mapping[str, Any],
    run: Run,
    device: str,
    console: Console,
    observer: Observer | None = None,
) -> Recommender:
    """Everything that can be refused is refused before the slow work that follows it."""
    settings_for(run.preset, given)
    place = choose_device(device)
    size = world_size(run, place)
    earlier = checkpoints.earlier_run(run, console)
    if earlier and run.patience is None:
        run = replace(run, patience=earlier.patience)
    resumed = earlier and checkpoints.settings_of(earlier, run.preset, given)
    data = read()
    if run.patience and data.validation is None:
        data = _with_validation(data)
    if earlier:
        checkpoints.check_same_data(earlier, data)
    settings = resumed or settings_for(run.preset, given, data.train.nnz, len(data.items))
    if size > settings.recdim:
        summary = f"{size} ranks cannot share {plural(settings.recdim, 'column')}."
        raise error("bad-option", summary, "Use fewer ranks, or raise recdim.")
    backend = _backend(data, settings, place, console, size, run.torchrun)
    if size > 1:
        console.say(f"ranks: {size}, through {BACKENDS[place.type]}")
    return fit(data, settings, backend, console, run, observer, earlier)


def prepare(
    dataset: object, settings: Settings, device: str, console: Console
) -> tuple[Dataset, Backend]:
    place = choose_device(device)
    data = load(dataset, console)
    return data, _backend(data, settings, place, console)


def fit(
    data: Dataset,
    settings: Settings,
    backend: Backend,
    console: Console,
    run: Run | None = None,
    observer: Observer | None = None,
    earlier: Recommender | None = None,
) -> Recommender:
    run = run or Run()
    try:
        with launch(run, backend.device) as ranks:
            trainer = trainer_for(data, settings, backend, ranks)
            done = earlier.epochs if earlier else ()
            with watched(console, backend.device, backend.name, done) as (told, draw):
                loop = Loop(data, trainer, run, told, observer or draw)
                if earlier:
                    loop.continue_from(earlier)
                model = loop.finish()
            del loop, trainer  # the trainer's tables make room for the scores
            model = scored(model, backend, console, ranks, run.knn)
    except torch.cuda.OutOfMemoryError:
        needed = _bytes_needed(data, settings, world_size(run, backend.device))
        raise _too_large(needed, settings, f"less than that on {backend.device}") from None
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


def _backend(
    data: Dataset,
    settings: Settings,
    place: torch.device,
    console: Console,
    ranks: int = 1,
    torchrun: bool = False,
) -> Backend:
    console.say(f"dataset: {data!r}")
    degrees = np.diff(data.train.indptr)
    full = np.flatnonzero(degrees == len(data.items))
    if len(full) == np.count_nonzero(degrees):
        raise error(
            "no-data",
            f"There is nothing to learn from {data.name}: no user has one item and lacks another.",
            "`nbkit data` shows how it was read.",
        )
    if len(full) and (settings.loss == "bpr" or settings.sampling == "user"):
        console.say(
            f"  Not sampled, having every item and so no negative: {plural(len(full), 'user')}, "
            f"such as {data.users[full[0]]}."
        )
    free = Host().free_memory()
    here = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if torchrun else ranks
    needed = _bytes_needed(data, settings, ranks, here)
    if place.type == "cpu" and free and needed > free:
        raise _too_large(needed, settings, f"{free / 1e9:.1f} GB")

    backend = backend_for(place, console=console)
    card = f" ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else ""
    threads = f" ({plural(torch.get_num_threads(), 'thread')})" if place.type == "cpu" else ""
    console.say(f"device: {place}{card}")
    console.say(f"backend: {backend.name}{threads}")
    return backend


def _bytes_needed(data: Dataset, settings: Settings, ranks: int = 1, here: int = 1) -> float:
    """By the first rank and the others that are `here` with it. Each holds the whole graph."""
    tables = (TABLES * here / ranks + KEPT_TABLES) * data.nodes * settings.recdim * 4
    rows = 8 * min(settings.batch, data.train.nnz) * (settings.loss == "softmax")
    graph = 64 * int(data.train.nnz)  # while it is being built
    return float(tables + here * (graph + rows * settings.recdim * 4))


def _too_large(needed: float, settings: Settings, free: str) -> NbkitError:
    return error(
        "out-of-memory",
        f"Training needs about {needed / 1e9:.1f} GB, and there is {free}.",
        f"Lower recdim (now {settings.recdim}), free some memory, or train on more devices.",
    )
