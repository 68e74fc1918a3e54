"""What a run leaves: the learnt embeddings, how they were made, and how good they are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from numpy.typing import NDArray

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.metrics import Metrics
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve import origins
from nbkit.recsys.serve.blend import LIGHTGCN, Blend

if TYPE_CHECKING:
    from torch import Tensor


class FirstStage(NamedTuple):
    """The first stage of a run that went on to train again, kept so that it can be resumed."""

    data: Dataset  # its users and items are the first of the model's
    embeddings: Embeddings
    state: Mapping[str, NDArray[Any]]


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
    interrupted: bool = False  # also true of every checkpoint: the run has not finished
    state: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the trainer's checkpoint
    metrics: Metrics = field(default_factory=dict)  # on the test set; empty until it is scored
    baseline: Metrics = field(default_factory=dict)  # the same for the most popular items
    knn: dict[str, Any] | None = None  # the settings and "metrics" of item-kNN
    blend: Blend | None = None
    parts: Mapping[str, Metrics] = field(default_factory=dict)  # of a blend, and of each part
    margins: Mapping[str, float] = field(default_factory=dict)  # `Evaluation.margin`, by baseline
    sampled_users: int | None = None  # how many were scored, if not all
    refit: Mapping[str, Any] | None = None  # the data that was scored, if it then learnt more
    first_stage: FirstStage | None = None
    fingerprints: Sequence[str] = ()  # of the data's files, if the model was loaded; see `origins`

    @property
    def served(self) -> str:
        """What makes the lists, and what `metrics` are of."""
        if self.blend:
            return self.blend.settings.served
        return LIGHTGCN if self.settings else "your embeddings"

    def check_not_data(self, path: Path) -> None:
        """Refuse to write over a file that the model was trained on."""
        origins.check_not_among(path, {*self.fingerprints, *origins.fingerprints(self.data)})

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
