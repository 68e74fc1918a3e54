"""The trainer for each loss."""

from __future__ import annotations

from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.fused import FusedTrainer, Trainer
from nbkit.recsys.ranks import ALONE, Ranks
from nbkit.recsys.settings import Settings

TRAINERS: dict[str, type[Trainer]] = {"bpr": FusedTrainer}


def trainer_for(
    data: Dataset, settings: Settings, kernels: Kernels, ranks: Ranks = ALONE
) -> Trainer:
    return TRAINERS[settings.loss](data, settings, kernels, ranks)
