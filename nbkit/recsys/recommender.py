"""A trained model: its scores, and its recommendations under the data's own ids."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nbkit.csr import Csr
from nbkit.display.report import Report, Shown, Table
from nbkit.errors import error
from nbkit.ops.reference import Reference
from nbkit.recsys.dataset import Dataset


class Recommendation(NamedTuple):
    item: str
    name: str
    score: float  # orders one user's items; it is no rating and no probability


class Recommendations(Shown, list[Recommendation]):
    """A list, best first, that a notebook shows as a table."""

    title = ""

    def report(self) -> Report:
        named = any(entry.name != entry.item for entry in self)
        rows = [
            (rank, entry.item, *[entry.name] * named, f"{entry.score:.2f}")
            for rank, entry in enumerate(self, 1)
        ]
        return Report(Table(self.title, rows, ("rank", "item", *["name"] * named, "score")))


@dataclass(frozen=True, eq=False, repr=False)
class Recommender(Shown):
    """Made by `train`. The vectors are the propagated ones, on the CPU."""

    data: Dataset
    user_vectors: Tensor
    item_vectors: Tensor
    device: str  # where the training ran
    backend: str
    epochs: list[dict[str, float]]  # {"loss", "seconds"} for each finished epoch
    interrupted: bool
    metrics: dict[str, float]
    baseline: dict[str, float]  # the same metrics for the most popular items

    def recommend(self, user: Any, k: int = 10) -> Recommendations:
        """The k best items that `user` does not have yet; fewer if fewer remain."""
        row = self._rows.get(str(user))
        if row is None:
            raise error(
                "unknown-user",
                f"There is no user {str(user)!r} in {self.data.name}.",
                f"Give an id as the data spells it, such as {self.data.users[0]!r}.",
            )
        if not isinstance(k, int) or k < 1:
            raise error("bad-option", f"k cannot be {k!r}.", "It must be a whole number above 0.")
        scores = self.item_vectors @ self.user_vectors[row]
        first = torch.zeros(1, dtype=torch.int32, device=scores.device)
        seen = Csr(self.data.train[row])
        best = Reference(scores.device).top_k(scores.float()[None], seen, first, min(k, seen.cols))
        found = Recommendations(
            Recommendation(self.data.items[i], self.data.item_names[i], float(scores[i]))
            for i in best[best >= 0].tolist()
        )
        found.title = f"Top {len(found)} for user {user} in {self.data.name}"
        return found

    def report(self) -> Report:
        rows = [
            (name, *(f"{value:.4f}" for value in scores.values()))
            for name, scores in (("LightGCN", self.metrics), ("most popular", self.baseline))
        ]
        table = Table(
            f"Test scores on {self.data.name}, all items ranked", rows, ("", *self.metrics)
        )
        if self.metrics["recall@20"] > self.baseline["recall@20"]:
            return Report(table)
        return Report(
            table, "LightGCN does not beat popularity here. Try more epochs or a higher lr."
        )

    def __repr__(self) -> str:
        return str(self.report())

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.data.users)}
