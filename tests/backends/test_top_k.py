"""top_k on every back end, against a plain sort."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.backends.families.training import ranking
from nbkit.csr import Csr

AWKWARD = [np.nan, -np.inf, np.inf, 0.0, -0.0, -1.0, 1e-45, 3.0]


def by_sorting(scores, seen, k):
    usable = np.flatnonzero((scores > -np.inf) & ~seen)
    return [*usable[np.argsort(-scores[usable], kind="stable")].tolist(), *[-1] * k][:k]


def top_k(backend, scores, seen, users, k):
    graph = Csr(sp.csr_matrix(seen.astype(np.float32)), backend.device)
    users = torch.tensor(users, dtype=torch.int32, device=backend.device)
    scores = torch.from_numpy(scores).to(backend.device).expand(len(users), -1)
    return backend.top_k(scores, graph, users, k).tolist()


@given(
    users=st.lists(st.integers(0, 3), max_size=4),
    items=st.integers(0, 700),
    k=st.integers(1, 30),
    awkward=st.sampled_from([0, 0.2, 1]),
    seed=st.integers(0, 99),
)
def test_the_best_unseen_items_in_order(backend, users, items, k, awkward, seed):
    rng, shape = np.random.default_rng(seed), (len(users), items)
    seen = rng.random((4, items)) < np.c_[[0, 0.3, 0.98, 1]]
    scores = np.where(
        rng.random(shape) < awkward, rng.choice(AWKWARD, shape), rng.normal(size=shape)
    )
    scores = scores.astype(np.float32)

    best = top_k(backend, scores, seen, users, k)

    assert best == [by_sorting(row, seen[user], k) for row, user in zip(scores, users)]


def test_one_shared_row_a_long_list_and_a_catalogue_above_a_block_squared(backend):
    scores = np.random.default_rng(0).random(70_000, np.float32)
    scores[::256] += 1  # on a GPU these all fall to one thread
    seen = np.vstack([scores > 1.9, scores < 0])

    assert top_k(backend, scores, seen, [0, 1], 300) == [by_sorting(scores, s, 300) for s in seen]


@pytest.mark.parametrize(
    ("scores", "user", "k", "message"),
    [
        (torch.ones(1, 3), 3, 1, "users must be 0 to 2"),
        (torch.ones(1, 3), -1, 1, "users must be 0 to 2"),
        (torch.ones(1, 2), 0, 1, "scores must be"),
        (torch.ones(1, 6)[:, ::2], 0, 1, "contiguous"),
        (torch.ones(1, 3).half(), 0, 1, "float32"),
        (torch.ones(1, 3), 0, 0, "at least 1"),
    ],
)
def test_a_wrong_argument_raises_before_a_pointer_is_passed(native, scores, user, k, message):
    with pytest.raises(ValueError, match=message):
        native.top_k(scores, Csr(sp.identity(3)), torch.tensor([user], dtype=torch.int32), k)


@pytest.mark.parametrize(("k", "items"), [(1, 3000), (20, 3000), (5, 2**17 + 70)])
@pytest.mark.parametrize("back_end", ["native", "sse2", "avx2", "aarch64"])
def test_long_rows_whose_best_are_seen_tied_or_missing(request, back_end, k, items):
    backend = request.getfixturevalue(back_end)
    scores, seen = long_rows(items)
    assert top_k(backend, scores, seen, range(6), k) == list(map(by_sorting, scores, seen, [k] * 6))


def long_rows(items):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6, items)).astype(np.float32)
    scores[1], scores[2], scores[3, -1] = scores[1].round(), 0, 9
    scores[4, 7:] = -np.inf
    scores[5] = np.where(scores[5] > 2.8, np.nan, scores[5])
    seen = (scores > 2.5) & (rng.random(scores.shape) < 0.8) | (rng.random(scores.shape) < 0.01)
    return scores, seen


@given(
    users=st.lists(st.integers(0, 3), max_size=3) | st.just([0, 1, 2, 3, 1] * 14),
    items=st.integers(0, 100),
    width=st.integers(1, 9),
    k=st.integers(1, 30),
    awkward=st.sampled_from([0, 0.05]),
    seed=st.integers(0, 99),
)
@pytest.mark.parametrize("back_end", ["reference", "native", "sse2", "avx2", "on_gpu"])
def test_the_best_products_in_order(request, back_end, users, items, width, k, awkward, seed):
    backend, rng = request.getfixturevalue(back_end), np.random.default_rng(seed)
    seen = rng.random((4, items)) < np.c_[[0, 0.3, 0.98, 1]]
    left, right = (rng.integers(-3, 4, (n, width)).astype(np.float32) for n in (4, items))
    right[rng.random(items) < awkward, 0] = rng.choice([np.nan, np.inf])
    graph = Csr(sp.csr_matrix(seen.astype(np.float32)), backend.device)
    tables = (torch.from_numpy(table).to(backend.device) for table in (left, right))
    who = torch.tensor(users, dtype=torch.int32, device=backend.device)

    best = backend.top_products(*tables, graph, who, k)

    with np.errstate(invalid="ignore"):  # small integers add exactly in any order
        scores = (left[:, None] * right).sum(2)
    assert best.tolist() == [by_sorting(scores[user], seen[user], k) for user in users]


@pytest.mark.parametrize(
    ("left", "right", "user", "k", "message"),
    [
        ((3, 2), (3, 2), 3, 1, "users must be 0 to 2"),
        ((2, 2), (3, 2), 0, 1, "left must be"),
        ((3, 2), (3, 1), 0, 1, "right must be"),
        ((3, 2), (3, 2), 0, 0, "at least 1"),
    ],
)
def test_a_wrong_product_raises_before_a_pointer_is_passed(native, left, right, user, k, message):
    users, seen = torch.tensor([user], dtype=torch.int32), Csr(sp.identity(3))
    with pytest.raises(ValueError, match=message):
        native.top_products(torch.ones(left), torch.ones(right), seen, users, k)


def test_the_reference_ranks_more_items_than_float32_can_number(reference, monkeypatch):
    monkeypatch.setattr(ranking, "EXACT_FLOATS", 4)
    scores, seen = (
        torch.tensor([[1, 2, torch.nan, 2, 9, 1]]),
        Csr(sp.csr_matrix([0, 0, 0, 0, 1, 0])),
    )

    best = reference.top_k(scores, seen, torch.zeros(1, dtype=torch.int32), 5)

    assert best.tolist() == [[1, 3, 0, 5, -1]]
