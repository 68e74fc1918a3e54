"""Ranking in numpy and on a back end, against a full sort."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from nbkit.recsys.evaluate.device_top_k import DeviceTopK
from nbkit.recsys.evaluate.scores import Products, Votes
from nbkit.recsys.evaluate.top_k import TopK, best_columns

AWKWARD = [np.nan, -np.inf, np.inf, 0.0, -0.0, -1.0, 1e-45, 3.0]


def by_sorting(scores, hidden, k):
    usable = np.flatnonzero((scores > -np.inf) & ~hidden)
    return [*usable[np.argsort(-scores[usable], kind="stable")].tolist(), *[-1] * k][:k]


@given(
    items=st.integers(1, 30) | st.integers(200, 3000),
    k=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_the_ranking_that_needs_no_torch(items, k, seed):
    rng = np.random.default_rng(seed)
    rising, noise = np.arange(items), rng.normal(size=items)
    odd = [np.where(rng.random(items) < p, rng.choice(AWKWARD, items), noise) for p in (0.1, 1)]
    few = np.where(rng.random(items) < 0.005, noise, np.nan)
    scores = np.array([rising, -rising, rising * 0, noise, noise.round(), *odd, few], "f4")

    assert best_columns(scores, k).tolist() == [by_sorting(s, np.False_, k) for s in scores]


@given(seed=st.integers(0, 99), k=st.integers(1, 45), share=st.sampled_from([None, 0, 0.3]))
@pytest.mark.parametrize("back_end", [None, "reference", "native"])
def test_every_form_of_scores_is_ranked_alike(request, back_end, seed, k, share):
    rng = np.random.default_rng(seed)
    left, right = (rng.integers(-3, 4, (n, 3)).astype("f4") for n in (5, 40))
    history, near = (
        sp.csr_matrix((rng.integers(1, 4, (n, 40)) * (rng.random((n, 40)) < 0.1)).astype("f4"))
        for n in (5, 40)
    )
    hidden = rng.random((5, 40)) < np.c_[[0, 0.1, 0.5, 0.9, 1]]
    allowed = None if share is None else rng.random(40) < share
    barred = hidden if allowed is None else hidden | ~allowed
    top_k = DeviceTopK(request.getfixturevalue(back_end), allowed) if back_end else TopK(allowed)
    votes = history.toarray() @ near.toarray()

    for scores, dense in [
        (Products(left, right), left @ right.T),
        (Products(left, right, history @ near), left @ right.T + votes),
        (Votes(history, near), votes),
    ]:
        best = top_k(scores, sp.csr_matrix(hidden.astype("f4")), k)
        assert best.tolist() == [by_sorting(*row, k) for row in zip(dense, barred)]
        columns = np.maximum(best, 0)
        assert np.array_equal(scores.at(columns), np.take_along_axis(dense, columns, 1))
