"""Using a trained model under the data's own ids. It needs no torch and compiles nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from numbers import Integral

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.errors import error
from nbkit.files import Place, path_of
from nbkit.recsys.data.dataset import pairs_matrix
from nbkit.recsys.evaluate.scorers import Popularity, Scorer
from nbkit.recsys.evaluate.scores import Floats, Products, Rows, Scores
from nbkit.recsys.evaluate.top_k import SCORES_AT_ONCE, TopK
from nbkit.recsys.serve import export, model_file
from nbkit.recsys.serve.results import Ids, Recommendation, Recommendations
from nbkit.recsys.serve.trained_model import TrainedModel
from nbkit.widgets.explorer import Explorer, Item, Profile

MANY_SCORES = 2**26  # from here on the compiled ranking repays looking for it


def load_model(path: Place) -> Recommender:
    """Open a file that `train(out=...)` or `Recommender.save` wrote."""
    return model_file.load(path_of(path), Recommender)


class Recommender(TrainedModel):
    """Made by `train` and `load_model`. A list is shorter than k when fewer items remain."""

    def recommend(self, user: object, k: int = 10, *, keep_seen: bool = False) -> Recommendations:
        """The k best items that `user` does not have yet; popular ones if they have none."""
        [(_, found)] = self._for_users([self._users.row(user)], self._length(k), keep_seen)
        return found

    def recommend_all(self, k: int = 10, *, keep_seen: bool = False) -> dict[str, Recommendations]:
        """The same for every user."""
        return dict(self._for_users(range(len(self.data.users)), self._length(k), keep_seen))

    def recommend_for_basket(
        self, items: Iterable[object], k: int = 10, *, keep_seen: bool = False
    ) -> Recommendations:
        """The k best items for someone new who has `items`, with no retraining."""
        rows, k = self._basket(items), self._length(k)
        hidden, basket = self._row_of([] if keep_seen else rows), self._learnt(rows)
        if basket.nnz == 0:
            return self._popular(hidden, k, ", for a basket with nothing to go by")
        [best] = self._best(TopK(), self._scorer.for_baskets(basket), hidden, k)
        title = f"Top {len(best)} for a basket of {len(rows)} in {self.data.name}"
        return Recommendations(best, "basket", title)

    def popular(self, k: int = 10) -> Recommendations:
        """The k items that most users have, for someone with no history."""
        return self._popular(self._row_of([]), self._length(k), "")

    def similar(self, item: object, k: int = 10) -> Recommendations:
        """The k items whose embeddings have the highest cosine with that of `item`."""
        row, k = self._items.row(item), self._length(k)
        if not self._is_learnt[row]:
            return self._popular(self._row_of([row]), k, f", for {item}, which nobody has in train")
        cosines = Products(self._unit_items[row, None], self._unit_items)
        [best] = self._best(TopK(self._is_learnt), cosines, self._row_of([row]), k)
        return Recommendations(best, "similar", f"Most like {self._label(row)}")

    def explain(self, user: object, item: object, k: int = 10) -> Recommendations:
        """The k training items of `user` that add most to their score for `item`.

        `user` may also be a basket: a list of items.
        """
        if isinstance(user, (list, set)):
            basket, whose = self._learnt(self._basket(user)), "the basket"
        else:
            basket, whose = self.data.train[self._users.row(user)], f"user {user}"
        target, k = self._items.row(item), self._length(k)
        shares = self._scorer.reasons(basket, target)
        order = np.lexsort((basket.indices, -shares))[:k]
        title = f"The items of {whose} that add most to the score of {self._label(target)}"
        reasons = self._entries(basket.indices[order], shares[order])
        return Recommendations(reasons, "reasons", title)

    def explore(self, user: object = None) -> Explorer:
        """For a notebook to show: pick a user, and see their history, their top 10 and why."""
        users = self.data.users
        return Explorer(users, users[0] if user is None else str(user), self._profile)

    def save(self, path: Place) -> None:
        """Write the model file, from which `load_model` recommends and `train` resumes."""
        model_file.save(self, path_of(path))

    def export_lists(self, path: Place, k: int = 10, *, keep_seen: bool = False) -> None:
        """Write every user's list to a .csv, .tsv or .jsonl file."""
        lists = self._for_users(range(len(self.data.users)), self._length(k), keep_seen)
        export.write_lists(path_of(path), self, lists)

    def export_vectors(self, path: Place) -> None:
        """Write the embeddings with their ids to a .npz, .csv, .tsv or .jsonl file."""
        export.write_vectors(path_of(path), self)

    def _for_users(
        self, users: Sequence[int], k: int, keep_seen: bool
    ) -> Iterator[tuple[str, Recommendations]]:
        data, items = self.data, len(self.data.items)
        top_k = _fastest_top_k(None) if len(users) * items >= MANY_SCORES else TopK()
        size = top_k.rows_at_once(items, self._scorer.is_dot_product)
        size = max(1, min(size, SCORES_AT_ONCE // (k * max(self.embeddings.items.shape[1], 64))))
        for start in range(0, len(users), size):
            rows = np.array(users[start : start + size], np.int32)
            hidden = csr_matrix((len(rows), items)) if keep_seen else self._seen[rows]
            lists = self._best(top_k, self._scorer.for_users(rows), hidden, k)
            for place, (row, best) in enumerate(zip(rows.tolist(), lists)):
                user = data.users[row]
                if data.train.indptr[row] == data.train.indptr[row + 1]:
                    why = f", for user {user}, who has no history in train"
                    yield user, self._popular(hidden[place], k, why)
                else:
                    title = f"Top {len(best)} for user {user} in {data.name}"
                    yield user, Recommendations(best, "personal", title)

    def _popular(self, hidden: csr_matrix, k: int, why: str) -> Recommendations:
        [best] = self._best(TopK(), self._popularity.for_baskets(hidden), hidden, k)
        title = f"The {len(best)} most popular items in {self.data.name}{why}"
        return Recommendations(best, "popular", title)

    def _best(
        self, top_k: TopK, scores: Scores, hidden: csr_matrix, k: int
    ) -> Iterator[list[Recommendation]]:
        """One list at a time, so that an export leaves the garbage collector little to walk."""
        best = top_k(scores, hidden, k)
        # The scores are summed anew, so a last bit may differ from those that were ranked.
        values = np.minimum.accumulate(scores.at(np.maximum(best, 0)), 1)
        return map(self._entries, best, values)

    def _entries(self, rows: Rows, scores: Floats) -> list[Recommendation]:
        items, names = self.data.items, self.data.item_names
        scored = zip(rows.tolist(), scores.tolist())
        return [Recommendation(items[row], names[row], score) for row, score in scored if row >= 0]

    def _profile(self, user: str) -> Profile:
        top, data = self.recommend(user), self.data
        has = sorted(self._seen[self._users.row(user)].indices)
        history = [Item(data.items[row], data.item_names[row]) for row in has]
        items = [Item(entry.item, entry.name) for entry in top]
        return Profile(history, top.title, items, [self._reason(user, item.id) for item in items])

    def _reason(self, user: str, item: str) -> Item | str:
        reasons = self.explain(user, item, k=1)
        if not reasons:
            return "its popularity"
        return Item(reasons[0].item, reasons[0].name) if reasons[0].score > 0 else "no one item"

    def _length(self, k: object) -> int:
        if not isinstance(k, Integral) or int(k) < 1:
            raise error("bad-option", f"k cannot be {k!r}.", "It must be an integer above 0.")
        return min(int(k), len(self.data.items))

    def _basket(self, items: Iterable[object]) -> list[int]:
        one = isinstance(items, str) or not isinstance(items, Iterable)
        return sorted({self._items.row(item) for item in ([items] if one else items)})

    def _learnt(self, items: Sequence[int]) -> csr_matrix:
        return self._row_of([item for item in items if self._is_learnt[item]])

    def _row_of(self, items: Sequence[int]) -> csr_matrix:
        pairs = np.zeros(len(items), int), np.array(items, int)
        return pairs_matrix(pairs, (1, len(self.data.items)))

    def _label(self, row: int) -> str:
        item, name = self.data.items[row], self.data.item_names[row]
        return item if name == item else f"{item} ({name})"

    @property
    def _scorer(self) -> Scorer:
        return self.embeddings

    @cached_property
    def _users(self) -> Ids:
        return Ids("user", self.data.name, self.data.users, self.data.users)

    @cached_property
    def _items(self) -> Ids:
        return Ids("item", self.data.name, self.data.items, self.data.item_names)

    @cached_property
    def _seen(self) -> csr_matrix:
        """A user has what was held out of their history too. A benchmark's test part is to come."""
        data = self.data
        held = [data.validation, None if data.benchmark else data.test]
        return sum((part for part in held if part is not None), data.train)

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity.of(self.data.train)

    @cached_property
    def _is_learnt(self) -> NDArray[np.bool_]:
        return self._popularity.counts > 0

    @cached_property
    @np.errstate(all="ignore")
    def _unit_items(self) -> Floats:
        items = self.embeddings.items
        return np.asarray(items / np.maximum(np.linalg.norm(items, axis=1, keepdims=True), 1e-12))


def _fastest_top_k(allowed: NDArray[np.bool_] | None) -> TopK:
    """The CPU's kernels where torch is installed and they are in the cache, or else numpy."""
    if find_spec("torch"):
        from nbkit.backends.chooser import compiled_already
        from nbkit.recsys.evaluate.device_top_k import DeviceTopK

        if backend := compiled_already():
            return DeviceTopK(backend, allowed)
    return TopK(allowed)
