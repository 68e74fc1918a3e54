"""What a run leaves: the learnt embeddings, how they were made, and how good they are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from nbkit.display.report import Report, Shown, Table, plural
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.metrics import Metrics
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.evaluate.scores import Floats

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Shown):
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
            "dataset": self.data.summary(),
            "settings": dict(self.settings),
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "metrics": self.metrics,
            "baseline": self.baseline,
            "knn": self.knn,
        }

    def report(self) -> Report:
        if not self.metrics:
            why = (
                "It was saved before it was scored; `--resume` finishes the run."
                if self.data.test.nnz
                else "The data has no test part, so there is no score."
            )
            trained = f"LightGCN on {self.data.name}, {plural(len(self.epochs), 'epoch')}."
            return Report(f"{trained} {why}")
        contenders = {"LightGCN": self.metrics, "most popular": self.baseline}
        if self.knn:
            contenders[f"item-kNN, {self.knn['neighbours']} neighbours"] = self.knn["metrics"]
        rows = [
            (name, *(f"{scores[metric]:.4f}" for metric in self.metrics))
            for name, scores in contenders.items()
        ]
        title = f"Test scores on {self.data.name}, all items ranked"
        return Report(Table(title, rows, ("", *self.metrics)), "\n".join(self._verdict()))

    def _verdict(self) -> list[str]:
        if self.best_epoch:
            epoch = f"epoch {self.best_epoch} of {len(self.epochs)}"
            lines = [f"The model is {epoch}, the best on validation."]
        else:
            lines = ["The model is the latest step's, as in the paper: no validation chose it."]
        ours = self.metrics["recall@20"]
        if ours <= self.baseline["recall@20"]:
            lines.append("LightGCN does not beat popularity here. Try more epochs or a higher lr.")
        if self.knn and (theirs := self.knn["metrics"]["recall@20"]) > ours:
            lines.append(
                f"Item-kNN beats LightGCN here: recall@20 {theirs:.4f} against {ours:.4f}."
            )
        return lines

    def __repr__(self) -> str:
        return str(self.report())


def _tensor(array: Floats) -> Tensor:
    try:
        import torch
    except ModuleNotFoundError:
        return cast("Tensor", array)
    return torch.from_numpy(array)
