"""Using a trained model under the data's own ids. It needs no torch and compiles nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.display.report import Report, Shown
from nbkit.errors import error
from nbkit.files import Place, path_of
from nbkit.keywords import keyword_errors
from nbkit.recsys.data.dataset import Dataset, pairs_matrix
from nbkit.recsys.evaluate.scorers import Embeddings, Popularity, Scorer
from nbkit.recsys.evaluate.scores import Floats, Products, Rows, Scores
from nbkit.recsys.evaluate.top_k import LISTED_AT_ONCE, TopK
from nbkit.recsys.serve import export, model_file, saving
from nbkit.recsys.serve.item_lists import Allowed, ItemList, allowed_items
from nbkit.recsys.serve.report import report_of
from nbkit.recsys.serve.results import Ids, Recommendation, Recommendations
from nbkit.recsys.serve.trained_model import TrainedModel
from nbkit.widgets.explorer import Explorer, Item, Profile

if TYPE_CHECKING:
    from pandas import DataFrame

MANY_SCORES = 2**26  # from here on the compiled ranking repays looking for it


class _Question(NamedTuple):
    k: int
    keep_seen: bool
    top_k: TopK  # which knows the items that are allowed
    notes: tuple[str, ...]
    allowed: Allowed


@keyword_errors(["out"])
def load_model(path: Place) -> Recommender:
    """Open a file that `train(out=...)` or `Recommender.save` wrote."""
    return model_file.load(path_of(path), Recommender)


class Recommender(TrainedModel, Shown):
    """Made by `train`, `load_model` and `from_embeddings`.

    `only` and `exclude` are item ids, or a file of them. They apply inside the ranking, so a list
    is shorter than k only when fewer items remain.
    """

    @classmethod
    def from_embeddings(
        cls, data: Dataset, user_embeddings: object, item_embeddings: object
    ) -> Recommender:
        """Serve a model of your own: tensors or arrays, in the order of the data's ids."""
        return cls(data, Embeddings.of_own(data, user_embeddings, item_embeddings))

    def recommend(
        self,
        user: object,
        k: int = 10,
        *,
        keep_seen: bool = False,
        only: ItemList = None,
        exclude: ItemList = None,
    ) -> Recommendations:
        """The k best items that `user` does not have yet; popular ones if they have none."""
        [(_, found)] = self._for_users([user], self._ask(k, keep_seen, only, exclude))
        return found

    def recommend_all(
        self,
        k: int = 10,
        *,
        keep_seen: bool = False,
        only: ItemList = None,
        exclude: ItemList = None,
    ) -> dict[str, Recommendations]:
        """The same for every user."""
        return dict(self._for_users(None, self._ask(k, keep_seen, only, exclude)))

    def recommend_frame(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        keep_seen: bool = False,
        only: ItemList = None,
        exclude: ItemList = None,
    ) -> DataFrame:
        """The lists of `users`, or of all, as a pandas DataFrame with a row for each item."""
        try:
            import pandas as pd
        except ModuleNotFoundError:
            summary = "pandas is not installed in this Python."
            raise error("not-installed", summary, "Run `pip install pandas`.") from None
        question = self._ask(k, keep_seen, only, exclude)
        lists = self._for_users(None if users is None else _several(users), question)
        frame = pd.DataFrame(export.rows_of(lists), columns=export.LIST_COLUMNS)
        frame.attrs["notes"] = list(question.notes)
        question.allowed.warn()
        return frame

    def recommend_for_basket(
        self,
        items: Iterable[object],
        k: int = 10,
        *,
        keep_seen: bool = False,
        only: ItemList = None,
        exclude: ItemList = None,
    ) -> Recommendations:
        """The k best items for someone new who has `items`. An unknown one is skipped."""
        rows, notes = self._basket(items)
        question = self._ask(k, keep_seen, only, exclude, notes)
        hidden, basket = self._row_of([] if keep_seen else rows), self._learnt(rows)
        if basket.nnz == 0:
            return self._popular(hidden, question, ", for a basket with nothing to go by")
        [best] = self._best(self._scorer.for_baskets(basket), hidden, question)
        title = f"Top {len(best)} for a basket of {len(rows)} in {self.data.name}"
        return Recommendations(best, "basket", title, question.notes)

    def popular(
        self, k: int = 10, *, only: ItemList = None, exclude: ItemList = None
    ) -> Recommendations:
        """The k items that most users have, for someone with no history."""
        return self._popular(self._row_of([]), self._ask(k, False, only, exclude), "")

    def similar(
        self, item: object, k: int = 10, *, only: ItemList = None, exclude: ItemList = None
    ) -> Recommendations:
        """The k items whose embeddings have the highest cosine with that of `item`."""
        row, question = self._items.row(item), self._ask(k, False, only, exclude)
        if not self._is_learnt[row]:
            why = f", for {item}, which nobody has in train"
            return self._popular(self._row_of([row]), question, why)
        cosines = Products(self._unit_items[row, None], self._unit_items)
        hidden = self._row_of([row, *np.flatnonzero(~self._is_learnt).tolist()])
        [best] = self._best(cosines, hidden, question)
        return Recommendations(best, "similar", f"Most like {self._label(row)}", question.notes)

    def explain(self, user: object, item: object, k: int = 10) -> Recommendations:
        """The k training items of `user` that add most to their score for `item`.

        `user` may also be a basket: a list of items.
        """
        if isinstance(user, (list, set)):
            rows, notes = self._basket(user)
            basket, whose = self._learnt(rows), "the basket"
        else:
            notes = []
            basket, whose = self.data.train[self._users.row(user)], f"user {user}"
        target, k = self._items.row(item), self._length(k)
        shares = self._scorer.reasons(basket, target)
        order = np.lexsort((basket.indices, -shares))[:k]
        title = f"The items of {whose} that add most to the score of {self._label(target)}"
        reasons = self._entries(basket.indices[order], shares[order])
        return Recommendations(reasons, "reasons", title, notes)

    def explore(self, user: object = None) -> Explorer:
        """For a notebook to show: pick a user, and see their history, their top 10 and why."""
        users = self.data.users
        return Explorer(users, users[0] if user is None else str(user), self._profile)

    def save(self, path: Place) -> None:
        """Write the model file, from which `load_model` recommends and `train` resumes.

        It replaces no file but a model, and a finished model only if this one is finished too.
        """
        saving.save(self, path_of(path))

    def export_lists(
        self,
        path: Place,
        k: int = 10,
        *,
        keep_seen: bool = False,
        only: ItemList = None,
        exclude: ItemList = None,
    ) -> None:
        """Write every user's list to a .csv, .tsv or .jsonl file."""
        question = self._ask(k, keep_seen, only, exclude)
        question.allowed.warn()
        lists = self._for_users(None, question)
        export.write_lists(path_of(path), self, lists, question.allowed.files)

    def export_vectors(self, path: Place) -> None:
        """Write the embeddings with their ids to a .npz, .csv, .tsv or .jsonl file."""
        export.write_vectors(path_of(path), self)

    def report(self) -> Report:
        return report_of(self)

    def __repr__(self) -> str:
        return str(self.report())

    def _ask(
        self, k: int, keep_seen: bool, only: ItemList, exclude: ItemList, notes: Sequence[str] = ()
    ) -> _Question:
        k, allowed = self._length(k), allowed_items(self._items, only, exclude)
        return _Question(k, keep_seen, TopK(allowed.items), (*notes, *allowed.notes), allowed)

    def _for_users(
        self, users: Iterable[object] | None, question: _Question
    ) -> Iterator[tuple[str, Recommendations]]:
        data, items = self.data, len(self.data.items)
        wanted = range(len(data.users)) if users is None else list(map(self._users.row, users))
        in_bulk = question
        if len(wanted) * items >= MANY_SCORES:
            in_bulk = question._replace(top_k=_compiled(question.top_k))
        size = in_bulk.top_k.rows_at_once(items, self._scorer.is_dot_product)
        size = max(1, min(size, LISTED_AT_ONCE // question.k))
        for start in range(0, len(wanted), size):
            rows = np.array(wanted[start : start + size], np.int32)
            hidden = csr_matrix((len(rows), items)) if question.keep_seen else self._seen[rows]
            lists = self._best(self._scorer.for_users(rows), hidden, in_bulk)
            for place, (row, best) in enumerate(zip(rows.tolist(), lists)):
                user = data.users[row]
                if data.train.indptr[row] == data.train.indptr[row + 1]:
                    why = f", for user {user}, who has no history in train"
                    yield user, self._popular(hidden[place], question, why)
                else:
                    title = f"Top {len(best)} for user {user} in {data.name}"
                    yield user, Recommendations(best, "personal", title, question.notes)

    def _popular(self, hidden: csr_matrix, question: _Question, why: str) -> Recommendations:
        scorer, when = self._popularity, ""
        if self.blend and self.blend.recent and self.blend.prefers_recent:
            scorer, when = self.blend.recent, " lately"
        [best] = self._best(scorer.for_baskets(hidden), hidden, question)
        title = f"The {len(best)} most popular items{when} in {self.data.name}{why}"
        return Recommendations(best, "popular", title, question.notes)

    def _best(
        self, scores: Scores, hidden: csr_matrix, question: _Question
    ) -> Iterator[list[Recommendation]]:
        """One list at a time, so that an export leaves the garbage collector little to walk."""
        best = question.top_k(scores, hidden, question.k)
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

    def _basket(self, items: Iterable[object]) -> tuple[list[int], list[str]]:
        rows, unknown = self._items.rows(_several(items))
        return rows, self._items.skipped(unknown, "the basket")

    def _learnt(self, items: Sequence[int]) -> csr_matrix:
        return self._row_of([item for item in items if self._is_learnt[item]])

    def _row_of(self, items: Sequence[int]) -> csr_matrix:
        pairs = np.zeros(len(items), int), np.array(items, int)
        return pairs_matrix(pairs, (1, len(self.data.items)))

    def _label(self, row: int) -> str:
        item, name = self.data.items[row], self.data.item_names[row]
        return item if name == item else f"{item} ({name})"

    @cached_property
    def _scorer(self) -> Scorer:
        return self.blend.part(self.served) if self.blend else self.embeddings

    @cached_property
    def _users(self) -> Ids:
        return Ids.of_users(self.data)

    @cached_property
    def _items(self) -> Ids:
        return Ids.of_items(self.data)

    @cached_property
    def _seen(self) -> csr_matrix:
        return self.data.seen()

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


def _several(ids: object) -> Iterable[object]:
    return ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def _compiled(top_k: TopK) -> TopK:
    """The same on the CPU's kernels, where torch is installed and they are in the cache."""
    if find_spec("torch"):
        from nbkit.backends.chooser import compiled_already
        from nbkit.recsys.evaluate.device_top_k import DeviceTopK

        if backend := compiled_already():
            return DeviceTopK(backend, top_k.allowed)
    return top_k
