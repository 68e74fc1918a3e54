"""The trainer for each loss."""

from __future__ import annotations

from dataclasses import asdict

from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.fused import FusedTrainer, Trainer
from nbkit.recsys.ranks import ALONE, Ranks, parts_of
from nbkit.recsys.settings import Settings
from nbkit.recsys.softmax import SoftmaxTrainer

TRAINERS: dict[str, type[Trainer]] = {"bpr": FusedTrainer, "softmax": SoftmaxTrainer}


def trainer_for(
    data: Dataset, settings: Settings, kernels: Kernels, ranks: Ranks = ALONE
) -> Trainer:
    """On the first of several ranks, this makes the others' trainers too."""
    with ranks.together("trainer", settings=asdict(settings), **parts_of("train", data.train)):
        return TRAINERS[settings.loss](data, settings, kernels, ranks)
