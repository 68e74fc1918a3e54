"""Chooses a blend's settings and weights on validation, by one rule for all data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_matrix

from nbkit.backends.families.training import Training
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.baselines import POWERS
from nbkit.recsys.evaluate.device_top_k import DeviceTopK
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import hits_of, selection_key
from nbkit.recsys.evaluate.scorers import Popularity, Scorer
from nbkit.recsys.evaluate.scores import Floats, Rows
from nbkit.recsys.evaluate.top_k import TopK
from nbkit.recsys.serve.blend import (
    BLEND,
    FILTER,
    FILTER_SIGNALS,
    KNN,
    LIGHTGCN,
    RECENT,
    SIGNALS,
    Blend,
    Mixture,
    Weights,
)

TUNED_ON_USERS = 5000
HALF_LIVES = (1 / 4, 1 / 16, 1 / 64, 1 / 256)
CANDIDATES = {LIGHTGCN: 80, FILTER: 50, KNN: 30, RECENT: 20, BLEND: 60}  # from the top of each


class Fit(NamedTuple):
    weights: Weights
    loss: float


def tuned(blend: Blend, data: Dataset, backend: Training) -> Blend:
    """`blend` is fitted on `data.train`. Its graph filter's weights only propose candidates."""
    evaluator = Evaluator(data.train, data.validation, backend, most_users=TUNED_ON_USERS)
    if (times := data.times_of(data.train)) is not None:
        tried = {life: Popularity.recent(data.train, times, life) for life in HALF_LIVES}
        life = max(tried, key=lambda life: selection_key(evaluator.evaluate(tried[life]).metrics))
        blend = replace(_with(blend, half_life=life), recent=tried[life])

    sample = Candidates(data.train, data.validation, evaluator.users, backend)
    for name in (LIGHTGCN, FILTER, KNN, RECENT):
        sample.add(blend.part(name), CANDIDATES[name])
    signals, fits = sample.signals(blend, SIGNALS), {}
    for power in POWERS:
        if power != blend.settings.degree_power:
            other = sample.signals(_with(blend, degree_power=power), FILTER_SIGNALS)
        else:
            other = {}
        fits[power] = sample.fit({**signals, **other})
    power = min(fits, key=lambda power: fits[power].loss)
    blend = _with(blend, degree_power=power, weights=fits[power].weights)

    # Those weights may favour items that no part proposed, so they get a say too.
    sample.add(blend.part(BLEND), CANDIDATES[BLEND])
    signals = sample.signals(blend, SIGNALS)
    alone = sample.fit({name: signals[name] for name in FILTER_SIGNALS})
    blend = _with(blend, weights=sample.fit(signals).weights, filter_weights=alone.weights)

    metrics = {name: evaluator.evaluate(blend.part(name)).metrics for name in blend.names()}
    served = max(metrics, key=lambda name: selection_key(metrics[name]))
    return _with(blend, served=served, validation=metrics)


def _with(blend: Blend, **settings: object) -> Blend:
    return replace(blend, settings=replace(blend.settings, **settings))  # type: ignore[arg-type]


class Candidates:
    """The items among which each of `users` has to pick their held-out ones."""

    def __init__(self, seen: csr_matrix, held: csr_matrix, users: Rows, backend: Training) -> None:
        self._seen, self._held, self._users, self._backend = seen, held[users], users, backend
        self._items: Rows = np.empty((len(users), 0), np.int32)  # falling, so -1 comes last

    def add(self, scorer: Scorer, count: int) -> None:
        top_k = DeviceTopK(self._backend)
        lists = [
            top_k(scorer.for_users(self._users[rows]), self._seen[self._users[rows]], count)
            for rows in self._blocks()
        ]
        items = np.sort(np.hstack([self._items, np.vstack(lists)]))
        items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
        self._items = -np.sort(-items)[:, : max(1, (items >= 0).sum(1).max())]

    def signals(self, blend: Blend, names: Sequence[str]) -> dict[str, Floats]:
        """Each signal's value for each candidate, by the code that serves the blend."""
        items, found = np.maximum(self._items, 0), {}
        for name in names:
            scorer = Mixture(blend, {name: 1.0})
            found[name] = np.vstack(
                [scorer.for_users(self._users[rows]).at(items[rows]) for rows in self._blocks()]
            )
        return found

    def fit(self, signals: dict[str, Floats]) -> Fit:
        """A user's held-out items share a weight of 1, as they do in recall."""
        shares = hits_of(self._items, self._held) / np.diff(self._held.indptr)[:, None]
        some = shares.any(1)
        if not some.any():
            return Fit({}, 0.0)
        values = np.stack([signal[some] for signal in signals.values()], 2)
        weights, loss = most_likely(values, shares[some], self._items[some] >= 0)
        return Fit(dict(zip(signals, weights.tolist())), loss)

    def _blocks(self) -> Iterator[slice]:
        size = min(TopK().rows_at_once(self._seen.shape[1], is_dot_product=False), 256)
        return (slice(start, start + size) for start in range(0, len(self._users), size))


def most_likely(
    values: Floats, shares: NDArray[np.float64], offered: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], float]:
    """The weights under which a softmax over each user's offered items best predicts `shares`.

    `values` is users by items by signals. The loss is convex, so it has one minimum. A ridge
    that is worth one user keeps a small sample's weights finite.
    """
    values = (values - values[:, :1]) * offered[:, :, None]  # a softmax sees only differences
    spread = np.maximum(values.std(1).mean(0), 1e-12)
    values /= spread
    # In float32, rounding would end the line search short of the minimum.
    flat = values.reshape(-1, len(spread)).astype(np.float64)
    shares = shares.astype(np.float64) / shares.sum()
    masses, ridge = shares.sum(1), 1 / len(values)
    observed = shares.ravel() @ flat

    def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = np.where(offered, (flat @ weights).reshape(shares.shape), -1e30)
        highest = logits.max(1)
        chances = np.exp(logits - highest[:, None])
        totals = chances.sum(1)
        loss = masses @ (np.log(totals) + highest) - observed @ weights
        expected = (chances * (masses / totals)[:, None]).ravel() @ flat
        return float(loss + ridge / 2 * weights @ weights), expected - observed + ridge * weights

    start, options = np.zeros(len(spread)), {"gtol": 1e-6}
    found = minimize(loss_and_gradient, start, jac=True, method="BFGS", options=options)
    return found.x / spread, float(found.fun)
