"""Using a trained model under the data's own ids. It runs on the CPU and compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.chooser import compiled_already
from nbkit.backends.contract import Backend, block_rows
from nbkit.csr import Csr
from nbkit.errors import error
from nbkit.files import Place, path_of
from nbkit.recsys.data.dataset import pairs_matrix
from nbkit.recsys.evaluate.baselines import popularity
from nbkit.recsys.serve import export, model_file
from nbkit.recsys.serve.results import Ids, Recommendation, Recommendations
from nbkit.recsys.serve.top_k import best_columns
from nbkit.recsys.serve.trained_model import Trained
from nbkit.widgets.explorer import Explorer

MANY_SCORES = 2**26  # from here on the compiled ranking repays looking for it


def load_model(path: Place) -> Recommender:
    """Open a file that `train(out=...)` or `Recommender.save` wrote."""
    return model_file.load(path_of(path), Recommender)


class Recommender(Trained):
    """Made by `train` and `load_model`. A list is shorter than k when fewer items remain."""

    def recommend(self, user: Any, k: int = 10, *, keep_seen: bool = False) -> Recommendations:
        """The k best items that `user` does not have yet; popular ones if they have none."""
        row, k = self._users.row(user), self._length(k)
        scores = _product(self.user_vectors[row, None], self.item_vectors)
        [best] = self._best(scores, self._hidden([row], keep_seen), k)
        return self._for_user(row, best, k, keep_seen)

    def recommend_all(self, k: int = 10, *, keep_seen: bool = False) -> dict[str, Recommendations]:
        """The same for every user."""
        return dict(self._for_everyone(self._length(k), keep_seen))

    def recommend_for_basket(
        self, items: Iterable[Any], k: int = 10, *, keep_seen: bool = False
    ) -> Recommendations:
        """The k best items for someone new who has `items`, with no retraining."""
        rows, k = self._basket(items), self._length(k)
        hidden = self._only([] if keep_seen else rows)
        known = [row for row in rows if self._popularity[row]]
        if not known:
            return self._popular(hidden, k, ", for a basket with nothing to go by")
        vector = self.pulls[known].sum(0, keepdim=True) / math.sqrt(len(known))
        [best] = self._best(_product(vector, self.item_vectors), hidden, k)
        title = f"Top {len(best)} for a basket of {len(rows)} in {self.data.name}"
        return Recommendations(best, "basket", title)

    def popular(self, k: int = 10) -> Recommendations:
        """The k items that most users have, for someone with no history."""
        return self._popular(self._only([]), self._length(k), "")

    def similar(self, item: Any, k: int = 10) -> Recommendations:
        """The k items whose vectors have the highest cosine with that of `item`."""
        row, k = self._items.row(item), self._length(k)
        if not self._popularity[row]:
            return self._popular(self._only([row]), k, f", for {item}, which nobody has in train")
        cosines = _product(self._unit_items[row, None], self._unit_items)
        unlearnt = np.flatnonzero(self._popularity.numpy() == 0)
        [best] = self._best(cosines, self._only([row, *unlearnt]), k)
        return Recommendations(best, "similar", f"Most like {self._label(row)}")

    def explain(self, user: Any, item: Any, k: int = 10) -> Recommendations:
        """The k training items of `user` that add most to their score for `item`.

        `user` may also be a basket: a list of items.
        """
        if isinstance(user, (list, set)):
            rows, whose = [row for row in self._basket(user) if self._popularity[row]], "the basket"
        else:
            rows, whose = self.data.train[self._users.row(user)].indices.tolist(), f"user {user}"
        target, k = self._items.row(item), self._length(k)
        shares = _product(self.item_vectors[target, None], self.pulls[rows])[0]
        shares /= math.sqrt(max(len(rows), 1))
        best = sorted(zip(rows, shares.tolist()), key=lambda pair: (-pair[1], pair[0]))[:k]
        title = f"The items of {whose} that add most to the score of {self._label(target)}"
        return Recommendations(self._entries(best), "reasons", title)

    def explore(self, user: Any = None) -> Explorer:
        """For a notebook to show: pick a user, and see their history, their top 10 and why."""
        first = self.data.users[0] if user is None else str(user)
        return Explorer(self, first, lambda who: sorted(self._seen[self._users.row(who)].indices))

    def save(self, path: Place) -> None:
        """Write the model file, from which `load_model` recommends and `train` resumes."""
        model_file.save(self, path_of(path))

    def export_lists(self, path: Place, k: int = 10, *, keep_seen: bool = False) -> None:
        """Write every user's list to a .csv, .tsv or .jsonl file."""
        export.write_lists(path_of(path), self, self._for_everyone(self._length(k), keep_seen))

    def export_vectors(self, path: Place) -> None:
        """Write the propagated vectors with their ids to a .npz, .csv, .tsv or .jsonl file."""
        export.write_vectors(path_of(path), self)

    def _for_everyone(self, k: int, keep_seen: bool) -> Iterator[tuple[str, Recommendations]]:
        users, (items, width) = self.data.users, self.item_vectors.shape
        backend = compiled_already() if len(users) * items >= MANY_SCORES else None
        size = block_rows(max(k * max(width, 64), 0 if backend else items), torch.device("cpu"))
        scores = self.item_vectors.new_empty(0 if backend else min(size, len(users)), items)
        for start in range(0, len(users), size):
            rows = list(range(len(users))[start : start + size])
            hidden, vectors = self._hidden(rows, keep_seen), self.user_vectors[rows]
            if backend:
                best = self._best_compiled(backend, vectors, hidden, k)
            else:
                best = self._best(
                    _product(vectors, self.item_vectors, scores[: len(rows)]), hidden, k
                )
            for row, entries in zip(rows, best):
                yield users[row], self._for_user(row, entries, k, keep_seen)

    def _for_user(
        self, row: int, best: list[Recommendation], k: int, keep_seen: bool
    ) -> Recommendations:
        user, offsets = self.data.users[row], self.data.train.indptr
        if offsets[row] == offsets[row + 1]:  # their vector has learnt nothing
            why = f", for user {user}, who has no history in train"
            return self._popular(self._hidden([row], keep_seen), k, why)
        title = f"Top {len(best)} for user {user} in {self.data.name}"
        return Recommendations(best, "personal", title)

    def _hidden(self, rows: list[int], keep_seen: bool) -> Any:
        return sp.csr_matrix((len(rows), len(self.data.items))) if keep_seen else self._seen[rows]

    def _popular(self, hidden: Any, k: int, why: str) -> Recommendations:
        [best] = self._best(self._popularity[None].clone(), hidden, k)
        title = f"The {len(best)} most popular items in {self.data.name}{why}"
        return Recommendations(best, "popular", title)

    def _best(self, scores: Tensor, hidden: Any, k: int) -> Iterator[list[Recommendation]]:
        best = best_columns(scores, hidden, k)
        return self._lists(best, scores.gather(1, best.clamp(min=0)))

    def _best_compiled(
        self, backend: Backend, vectors: Tensor, hidden: Any, k: int
    ) -> Iterator[list[Recommendation]]:
        everyone = torch.arange(len(vectors), dtype=torch.int32)
        best = backend.top_products(vectors, self.item_vectors, Csr(hidden), everyone, k)
        chosen = self.item_vectors.index_select(0, best.clamp(min=0).flatten())
        scores = chosen.view(*best.shape, -1).mul_(vectors[:, None]).sum(2)
        return self._lists(best, scores.cummin(1).values)  # summed anew, so a last bit may differ

    def _lists(self, best: Tensor, scores: Tensor) -> Iterator[list[Recommendation]]:
        """One at a time, so that an export leaves the garbage collector little to walk through."""
        rows = zip(best.numpy(), scores.detach().numpy())
        return (self._entries(zip(items.tolist(), values.tolist())) for items, values in rows)

    def _entries(self, scored: Iterable[tuple[int, float]]) -> list[Recommendation]:
        items, names = self.data.items, self.data.item_names
        return [Recommendation(items[row], names[row], score) for row, score in scored if row >= 0]

    def _length(self, k: object) -> int:
        if not isinstance(k, Integral) or int(k) < 1:
            raise error("bad-option", f"k cannot be {k!r}.", "It must be a whole number above 0.")
        return min(int(k), len(self.data.items))

    def _basket(self, items: Iterable[Any]) -> list[int]:
        one = isinstance(items, str) or not isinstance(items, Iterable)
        return sorted({self._items.row(item) for item in ([items] if one else items)})

    def _only(self, rows: Sequence[int]) -> Any:
        """One row that hides these items."""
        return pairs_matrix(
            (np.zeros(len(rows), int), np.array(rows, int)), (1, len(self.data.items))
        )

    def _label(self, row: int) -> str:
        item, name = self.data.items[row], self.data.item_names[row]
        return item if name == item else f"{item} ({name})"

    @cached_property
    def _users(self) -> Ids:
        return Ids("user", self.data.name, self.data.users, self.data.users)

    @cached_property
    def _items(self) -> Ids:
        return Ids("item", self.data.name, self.data.items, self.data.item_names)

    @cached_property
    def _seen(self) -> Any:
        """A user has what was held out of their history too. A benchmark's test part is to come."""
        data = self.data
        held = [data.validation, None if data.benchmark else data.test]
        return sum((part for part in held if part is not None), data.train)

    @cached_property
    def _popularity(self) -> Tensor:
        return popularity(self.data.train).float()

    @cached_property
    def _unit_items(self) -> Tensor:
        return torch.nn.functional.normalize(self.item_vectors, dim=1)


def _product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """left @ right.T. With `out` given, a notebook's autocast leaves it in float32."""
    return torch.mm(
        left, right.T, out=left.new_empty(len(left), len(right)) if out is None else out
    )
