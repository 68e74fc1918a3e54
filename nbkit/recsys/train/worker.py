"""What every rank but rank 0 does: serve its commands."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from nbkit.backends.chooser import backend_for
from nbkit.display.message import message, option
from nbkit.errors import error, is_out_of_memory
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.process_group import Group, matrix_from
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.losses import trainer_for
from nbkit.recsys.train.trainer import Trainer


class _Abort(Exception):
    """Rank 0 has left the epoch between two steps."""


class Worker:
    def __init__(self, group: Group, device: torch.device) -> None:
        self._group, self._device = group, device
        self._trainer: Trainer | None = None

    def serve(self) -> None:
        """Serve commands until "continue", which resumes the epoch or else ends the job."""
        while True:
            command, payload = self._group.receive()
            if command == "continue":
                return
            try:
                self._run(command, payload)
            except Exception as failure:
                if not is_out_of_memory(failure):
                    raise
                raise error(
                    "out-of-memory",
                    f"There is too little free memory on {self._device}.",
                    message("Use more ranks, lower {}, or free that device.", option("recdim")),
                ) from None

    def _run(self, command: str, payload: dict[str, Any]) -> None:
        if command == "abort":
            raise _Abort
        if command == "trainer":
            train = matrix_from("train", payload)
            users, items = ([""] * size for size in train.shape)  # only rank 0 has ids
            data = Dataset("", train, train[:0], users, items, items)
            backend = backend_for(self._device)
            self._trainer = None  # a refit's tables take the place of the last run's
            self._trainer = trainer_for(data, Settings(**payload["settings"]), backend, self._group)
        elif self._trainer is None:
            raise ValueError(f"{command} came before a trainer")
        elif command == "epoch":
            with suppress(_Abort):
                self._trainer.epoch(self.serve)
        elif command == "restore":
            self._trainer.restore(payload)
        elif command == "score":
            Evaluator.take_part(payload, self._trainer.backend, self._group)
        else:
            trainer = self._trainer
            {"table": trainer.table, "embeddings": trainer.embeddings, "state": trainer.state}[
                command
            ]()
