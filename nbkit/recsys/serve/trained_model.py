"""What a run leaves: the learnt vectors, how they were made, and how good they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.display.report import Report, Shown, Table, plural
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.evaluator import Scores


@dataclass(frozen=True, eq=False, repr=False)
class Trained(Shown):
    """The vectors are the propagated ones, on the CPU."""

    data: Dataset
    user_vectors: Tensor
    item_vectors: Tensor
    pull_source: Tensor | Callable[[], Tensor]  # `pulls`, or how to compute them when needed
    device: str  # where the training ran
    backend: str
    settings: Mapping[str, Any]  # plain values, so that a later release's fit as well
    patience: int | None
    epochs: list[dict[str, Any]]  # {"loss", "seconds"}, and "validation" if it was watched
    best_epoch: int | None  # whose vectors these are; None for the latest step's
    interrupted: bool
    state: Mapping[str, Any]  # the trainer's arrays at the latest step; empty if there are none
    metrics: Scores  # on the test part; empty if it is, or if it has not been scored yet
    baseline: Scores  # the same for the most popular items
    knn: dict[str, Any] | None  # {"neighbours", "metrics"} of item-kNN

    @cached_property
    def pulls(self) -> Tensor:
        """A user with n items gets pulls[i] / sqrt(n) into their vector from each item i."""
        return self.pull_source() if callable(self.pull_source) else self.pull_source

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


def pulls_of(train: Any, table: Tensor, layer: int) -> Tensor:
    """`Trained.pulls`, from the layer-0 vectors of the users and then the items.

    Layer k of a user is the weighted sum of layer k - 1 of their items. So the mean of a user's
    layers is their own row / (layer + 1), plus a term for each item that no user enters into.
    With no layers nothing flows, and a user is taken to resemble their items.
    """
    users, items = np.split(table.numpy(), [train.shape[0]])
    if layer == 0:
        return torch.from_numpy(items.copy())
    degrees = np.diff(train.indptr), np.bincount(train.indices, minlength=len(items))
    by_user, by_item = (np.maximum(degree, 1).astype(np.float32) ** -0.5 for degree in degrees)
    weights = np.repeat(by_user, degrees[0]) * by_item[train.indices]
    graph = sp.csr_matrix((weights, train.indices, train.indptr), train.shape)
    total = items if layer % 2 else users  # the sides take turns, and the items come last
    for left in reversed(range(layer - 1)):
        total = users + graph @ total if left % 2 else items + graph.T @ total
    return torch.from_numpy(total * (by_item[:, None] / np.float32(layer + 1)))
