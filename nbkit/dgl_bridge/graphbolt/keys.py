"""Each batch of a DataLoader has its own stream of keys, whichever thread or worker samples it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from nbkit.dgl_bridge.sampling import seeds

_of_the_batch: ContextVar[random.Random | None] = ContextVar("of_the_batch", default=None)


def next_key() -> int:
    stream = _of_the_batch.get()
    return stream.getrandbits(64) if stream else seeds.next_key() % 2**64


def generator(key: int) -> torch.Generator:
    return torch.Generator(device="cpu").manual_seed(key)


@contextmanager
def drawing_from(stream: random.Random) -> Iterator[None]:
    token = _of_the_batch.set(stream)
    try:
        yield
    finally:
        _of_the_batch.reset(token)
