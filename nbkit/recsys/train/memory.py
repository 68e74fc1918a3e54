"""How much memory training needs, and what to change when there is too little."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error, is_out_of_memory
from nbkit.host import Host
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.graph_filter import bytes_needed
from nbkit.recsys.train.trainer import TABLES

KEPT_TABLES = 5  # beside the trainer's: the model's embeddings, their layer 0, the state's three


def check_fits(
    data: Dataset, settings: Settings, device: torch.device, ranks: int = 1, torchrun: bool = False
) -> None:
    """Only host memory is checked: the system may kill a process rather than refuse it more."""
    here = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if torchrun else ranks
    needs, free = _needs(data, settings, ranks, here), Host().free_memory()
    if device.type == "cpu" and free is not None and (needed := sum(needs.values())) > free:
        summary = f"Training needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free."
        raise _too_little(summary, needs, settings)
    if settings.blend and free is not None and (needed := bytes_needed(data.train)) > free:
        summary = f"The blend needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free."
        remedy = message("Free some memory, or give {}.", option("preset", "fast"))
        raise error("out-of-memory", summary, remedy)


@contextmanager
def naming_the_setting(
    data: Dataset, settings: Settings, device: torch.device, ranks: int = 1
) -> Iterator[None]:
    """Turn any device's way of running out of memory into an error that says what to lower."""
    try:
        yield
    except Exception as failure:
        if not is_out_of_memory(failure):
            raise
        traceback.clear_frames(failure.__traceback__)  # or a notebook would keep the tables alive
        needs = _needs(data, settings, ranks, 1)
        size = f"{sum(needs.values()) / 1e9:.1f} GB"
        summary = f"Training on {device} ran out of memory. Its own arrays take about {size}."
        raise _too_little(summary, needs, settings, str(failure).split("\n")[0][:200]) from None


def _needs(data: Dataset, settings: Settings, ranks: int, here: int) -> dict[str, float]:
    """Bytes for rank 0 and the others that are `here` with it, by the setting that they follow."""
    width, pairs = settings.recdim, int(data.train.nnz)
    needs = {
        "recdim": (TABLES * here / ranks + KEPT_TABLES) * data.nodes * width * 4,
        "": 64.0 * pairs * here,  # the graph, which each rank holds, while it is being built
    }
    if settings.init == "smoothed":
        needs["recdim"] += 32 * width**2 * here
    if settings.loss == "softmax":
        batch = min(settings.batch, pairs)
        needs["batch"] = 32 * batch * width * here
        needs["negatives"] = 8 * min(settings.negatives, batch) ** 2 * here
    return needs


def _too_little(
    summary: str, needs: dict[str, float], settings: Settings, cause: str = ""
) -> NbkitError:
    name = max(needs, key=needs.__getitem__)
    fix = "Train on less data"
    if name:
        fix = message("Lower {} (now {})", option(name), getattr(settings, name))
    remedy = fix + ", free some memory, or train on more devices."
    return error("out-of-memory", summary, remedy, **({"error": cause} if cause else {}))
