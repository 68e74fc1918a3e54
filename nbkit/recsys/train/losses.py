"""The trainer for each loss."""

from __future__ import annotations

from dataclasses import asdict

from nbkit.backends.families.training import Training
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks, parts_of
from nbkit.recsys.train.bpr import BprTrainer
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.softmax import SoftmaxTrainer
from nbkit.recsys.train.trainer import Trainer

TRAINERS: dict[str, type[Trainer]] = {"bpr": BprTrainer, "softmax": SoftmaxTrainer}


def trainer_for(
    data: Dataset, settings: Settings, backend: Training, ranks: Ranks = ALONE
) -> Trainer:
    """On the first of several ranks, this makes the others' trainers too."""
    with ranks.collective("trainer", settings=asdict(settings), **parts_of("train", data.train)):
        return TRAINERS[settings.loss](data, settings, backend, ranks)
