"""What a run leaves: the learnt embeddings, how they were made, and how good they are."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.metrics import Metrics
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve.blend import LIGHTGCN, Blend

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    data: Dataset
    embeddings: Embeddings  # after propagation
    device: str = "cpu"  # where the training ran
    backend: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # plain, so a later release's fit
    patience: int | None = None
    epochs: list[dict[str, Any]] = field(default_factory=list)  # "loss", "seconds", "validation"
    best_epoch: int | None = None  # whose embeddings these are; None for the latest step's
    interrupted: bool = False
    state: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the trainer's checkpoint
    metrics: Metrics = field(default_factory=dict)  # on the test part; empty until it is scored
    baseline: Metrics = field(default_factory=dict)  # the same for the most popular items
    knn: dict[str, Any] | None = None  # the settings and "metrics" of item-kNN
    blend: Blend | None = None
    parts: Mapping[str, Metrics] = field(default_factory=dict)  # of a blend, and of each part
    margins: Mapping[str, float] = field(default_factory=dict)  # see `Evaluation.margin`, by rival
    sampled_users: int | None = None  # how many were scored, if not all
    refit: Mapping[str, Any] | None = None  # the data that was scored, if it then learnt more

    @property
    def served(self) -> str:
        """What makes the lists, and what `metrics` are of."""
        if self.blend:
            return self.blend.settings.served
        return LIGHTGCN if self.settings else "your embeddings"

    @property
    def inputs(self) -> list[Path]:
        """What no export may overwrite. The data's name is its path as it was typed, which still
        holds when a project has been moved, and is all that the first release saved."""
        typed = Path(os.path.expanduser(self.data.name))
        return [*self.data.files, typed] if typed.suffix else list(self.data.files)

    @cached_property
    def user_vectors(self) -> Tensor:
        """The users' embeddings, on the CPU. Where torch is not installed, a numpy array."""
        return _tensor(self.embeddings.users)

    @cached_property
    def item_vectors(self) -> Tensor:
        """The same for the items."""
        return _tensor(self.embeddings.items)

    def summary(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "backend": self.backend,
            "dataset": self.refit or self.data.summary(),
            "settings": dict(self.settings),
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "metrics": self.metrics,
            "baseline": self.baseline,
            "knn": self.knn,
            "served": self.served,
            "blend": self.blend and asdict(self.blend.settings),
            "parts": dict(self.parts),
            "margins": dict(self.margins),
            "sampled_users": self.sampled_users,
            "refit": self.refit and self.data.summary(),
        }


def _tensor(array: Floats) -> Tensor:
    try:
        import torch
    except ModuleNotFoundError:
        return cast("Tensor", array)
    return torch.from_numpy(array)
