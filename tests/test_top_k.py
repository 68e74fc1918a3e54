"""top_k on every back end, against a plain sort."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.csr import Csr

AWKWARD = [np.nan, -np.inf, np.inf, 0.0, -0.0, -1.0, 1e-45, 3.0]


def by_sorting(scores, seen, k):
    usable = [i for i, score in enumerate(scores) if score > -np.inf and not seen[i]]
    return [*sorted(usable, key=lambda i: (-scores[i], i)), *[-1] * k][:k]


def top_k(kernels, scores, seen, users, k):
    graph = Csr(sp.csr_matrix(seen.astype(np.float32)), kernels.device)
    users = torch.tensor(users, dtype=torch.int32, device=kernels.device)
    scores = torch.from_numpy(scores).to(kernels.device).expand(len(users), -1)
    return kernels.top_k(scores, graph, users, k).tolist()


@given(
    users=st.lists(st.integers(0, 3), max_size=4),
    items=st.integers(0, 700),
    k=st.integers(1, 30),
    awkward=st.sampled_from([0, 0.2, 1]),
    seed=st.integers(0, 99),
)
def test_the_best_unseen_items_in_order(kernels, users, items, k, awkward, seed):
    rng, shape = np.random.default_rng(seed), (len(users), items)
    seen = rng.random((4, items)) < np.c_[[0, 0.3, 0.98, 1]]
    scores = np.where(
        rng.random(shape) < awkward, rng.choice(AWKWARD, shape), rng.normal(size=shape)
    )
    scores = scores.astype(np.float32)

    best = top_k(kernels, scores, seen, users, k)

    assert best == [by_sorting(row, seen[user], k) for row, user in zip(scores, users)]


def test_one_shared_row_a_long_list_and_a_catalogue_above_a_block_squared(kernels):
    scores = np.random.default_rng(0).random(70_000, np.float32)
    scores[::256] += 1  # on a GPU these all fall to one thread
    seen = np.vstack([scores > 1.9, scores < 0])

    assert top_k(kernels, scores, seen, [0, 1], 300) == [by_sorting(scores, s, 300) for s in seen]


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
