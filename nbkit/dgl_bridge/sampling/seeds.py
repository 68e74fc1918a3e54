"""Where the keys of DGL's samples come from: `dgl.seed` if it has been called, else torch's seed.

A data loader samples in a thread or in workers, beside a training step that draws random numbers
too. So each of its epochs has a stream of its own, and a seed fixes the samples whoever is quicker.
"""

from __future__ import annotations

import random
from contextvars import ContextVar
from typing import Any

import dgl
import torch
from dgl.dataloading.dataloader import CollateWrapper
from torch.utils.data import get_worker_info

from nbkit.hooks.patches import Patches
from nbkit.ops.sampling.edges import new_key

PATCHES = Patches("Seed nbkit's sampler as DGL's is seeded.")

_seeded: random.Random | None = None
_of_the_epoch: ContextVar[random.Random | None] = ContextVar("of_the_epoch", default=None)


def next_key() -> int:
    """Workers start with copies of one stream, so each adds a number of its own."""
    worker = get_worker_info()
    if stream := _of_the_epoch.get():
        return stream.getrandbits(64) + (worker.id if worker else 0)
    if _seeded:
        return _seeded.getrandbits(64) + (worker.seed if worker else 0)
    return new_key()


@PATCHES.around(dgl.random, "seed")
def _seed(original: Any, val: int) -> None:
    global _seeded
    original(val)
    _seeded = random.Random(int(val))


@PATCHES.around(dgl.dataloading.DataLoader, "__iter__")
def _start_epoch(original: Any, loader: Any) -> Any:
    if not isinstance(loader.collate_fn, CollateWrapper):
        return original(loader)
    key: int | bytes
    if _seeded:
        key = _seeded.getrandbits(64)
    else:  # torch's loader is about to advance this generator, so its state is new each time
        state = (loader.generator or torch.default_generator).get_state()
        key = state.numpy().tobytes()
    loader.collate_fn.key_stream = random.Random(key)
    return original(loader)


@PATCHES.around(CollateWrapper, "__call__")
def _sample(original: Any, collate: Any, items: Any) -> Any:
    token = _of_the_epoch.set(getattr(collate, "key_stream", None))
    try:
        return original(collate, items)
    finally:
        _of_the_epoch.reset(token)
