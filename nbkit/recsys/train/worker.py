"""What every rank but the first does: the work that the first one names."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from nbkit.backends.chooser import backend_for
from nbkit.errors import error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.process_group import Group, matrix_from
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.losses import trainer_for
from nbkit.recsys.train.trainer import Trainer


class _Leave(Exception):
    """The first rank has left the epoch between two steps."""


class Worker:
    _trainer: Trainer

    def __init__(self, group: Group, device: torch.device) -> None:
        self._group, self._device = group, device

    def obey(self) -> None:
        """Until told to go: on with the epoch, if this is between its steps, or else home."""
        while True:
            what, facts = self._group.listen()
            if what == "go":
                return
            try:
                self._do(what, facts)
            except torch.cuda.OutOfMemoryError:
                raise error(
                    "out-of-memory",
                    f"There is too little free memory on {self._device}.",
                    "Use more ranks, lower recdim, or free that card.",
                ) from None

    def _do(self, what: str, facts: dict[str, Any]) -> None:
        if what == "leave":
            raise _Leave
        if what == "trainer":
            train = matrix_from("train", facts)
            users, items = ([""] * size for size in train.shape)  # only the first rank has ids
            data = Dataset("", train, train[:0], users, items, items)
            backend = backend_for(self._device)
            self._trainer = trainer_for(data, Settings(**facts["settings"]), backend, self._group)
        elif what == "epoch":
            with suppress(_Leave):
                self._trainer.epoch(self.obey)
        elif what == "restore":
            self._trainer.restore(facts)
        elif what == "score":
            Evaluator.take_part(facts, self._trainer.backend, self._group)
        else:
            trainer = self._trainer
            {"table": trainer.table, "vectors": trainer.vectors, "state": trainer.state}[what]()
