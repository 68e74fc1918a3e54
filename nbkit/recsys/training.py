"""A whole run: choose the device, train, score."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence

import numpy as np
import torch

from nbkit.display.console import Console, console_for
from nbkit.display.report import plural
from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.ops.backend import choose_device, kernels_for
from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.fused import TABLES, FusedTrainer
from nbkit.recsys.metrics import Judge
from nbkit.recsys.recommender import Recommender
from nbkit.recsys.settings import Settings
from nbkit.recsys.sources import load


def train(
    dataset: Dataset | str | os.PathLike[str] = "demo",
    *,
    batch: int = Settings.batch,
    recdim: int = Settings.recdim,
    layer: int = Settings.layer,
    lr: float = Settings.lr,
    decay: float = Settings.decay,
    topks: Sequence[int] = Settings.topks,
    epochs: int = Settings.epochs,
    seed: int = Settings.seed,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> Recommender:
    """Train LightGCN and score it. The defaults are the paper's; an interrupt keeps the model."""
    settings = Settings(batch, recdim, layer, lr, decay, topks, epochs, seed)
    console = console_for(progress)
    data, kernels = prepare(dataset, settings, str(device), console)
    return fit(data, settings, kernels, console)


def prepare(
    dataset: Dataset | str | os.PathLike[str], settings: Settings, device: str, console: Console
) -> tuple[Dataset, Kernels]:
    """Everything that can be refused is refused here, before the kernels are built."""
    place = choose_device(device)
    if not isinstance(dataset, (Dataset, str, os.PathLike)):
        raise error(
            "bad-option",
            f"A {type(dataset).__name__} is not a data set.",
            "Give a name, a path, or what nbkit.load_dataset returned.",
        )
    data = dataset if isinstance(dataset, Dataset) else load(os.fspath(dataset), console)
    console.say(f"dataset: {data!r}")
    full = np.flatnonzero(np.diff(data.train.indptr) == len(data.items))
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
    return data, kernels


def fit(data: Dataset, settings: Settings, kernels: Kernels, console: Console) -> Recommender:
    try:
        trainer = FusedTrainer(data, settings, kernels)
        epochs, interrupted = _run_epochs(trainer, console)
        users, items = trainer.vectors().split([len(data.users), len(data.items)])
        del trainer  # its tables make room for the scores
        judge = Judge(data, kernels, settings.topks)
        metrics, baseline = judge.vectors(users, items), judge.popularity()
    except torch.cuda.OutOfMemoryError:
        raise _too_large(data, settings, f"less than that on {kernels.device}") from None
    where = str(users.device), kernels.name
    return Recommender(
        data, users.cpu(), items.cpu(), *where, epochs, interrupted, metrics, baseline
    )


def _run_epochs(trainer: FusedTrainer, console: Console) -> tuple[list[dict[str, float]], bool]:
    total, epochs = trainer.settings.epochs, []
    try:
        with console.progress(total * trainer.steps_per_epoch, "batches") as advance:
            for epoch in range(1, total + 1):
                start = time.perf_counter()
                loss = trainer.epoch(advance)
                seconds = time.perf_counter() - start
                if not math.isfinite(loss):
                    raise error(
                        "diverged",
                        f"The loss became {loss} in epoch {epoch}.",
                        f"Lower lr or decay; the paper has {Settings.lr} and {Settings.decay}.",
                    )
                epochs.append({"loss": loss, "seconds": seconds})
                console.say(
                    f"Epoch {epoch}/{total} finished. Epoch time: {seconds:.2f}s, "
                    f"Average BPR Loss: {loss:.4f}"
                )
    except KeyboardInterrupt:  # one call writes the table, so it is never half updated
        console.say(
            f"Interrupted after {plural(len(epochs), 'epoch')}. Scoring the model as it is."
        )
        return epochs, True
    return epochs, False


def _bytes_needed(data: Dataset, settings: Settings) -> int:
    tables = (TABLES + 1) * data.nodes * settings.recdim * 4  # and the final vectors
    return tables + 64 * int(data.train.nnz)  # the graph, while it is being built


def _too_large(data: Dataset, settings: Settings, free: str) -> NbkitError:
    return error(
        "out-of-memory",
        f"Training needs about {_bytes_needed(data, settings) / 1e9:.1f} GB, and there is {free}.",
        f"Lower recdim (now {settings.recdim}), or free some memory.",
    )
