"""top_sparse_products on every back end, against a plain sort of the dense product."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.backends.families.training import sparse_ranking
from nbkit.csr import Csr


@pytest.mark.parametrize("back_end", ["reference", "native"])
@given(
    st.sampled_from([1, 2, 9, 60, 900]),
    st.integers(1, 70),
    st.booleans(),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_the_best_columns_in_order(request, back_end, items, k, scaled, positive_only, seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.integers(-1, 3, n) * (rng.random(n) < 0.3) for n in ((5, 9), (9, items)))
    seen, users = rng.random((5, items)) < 0.3, rng.integers(5, size=7)
    scale = rng.choice([0.5, 1, 3**0.5], items) if scaled else np.ones(items)
    product, expected = left @ right, []
    for user in users:
        keys = product[user] * scale
        free = [j for j in range(items) if not seen[user, j] and (keys[j] > 0 or not positive_only)]
        expected.append((sorted(free, key=lambda j: -keys[j]) + [-1] * k)[:k])
    matrices = (Csr(sp.csr_matrix(matrix.astype(np.float32))) for matrix in (left, right, seen))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_ranking, "PRODUCTS_AT_ONCE", 30)
        best, sums = request.getfixturevalue(back_end).top_sparse_products(
            *matrices,
            torch.tensor(users).int(),
            k,
            torch.tensor(scale) if scaled else None,
            positive_only,
        )

    assert best.tolist() == expected
    assert sums.tolist() == np.where(best < 0, 0, product[users[:, None], best]).tolist()


def test_factors_that_do_not_fit_are_refused(native):
    square, wide = Csr(sp.identity(3)), Csr(sp.csr_matrix((3, 4)))
    with pytest.raises(ValueError, match="must have the shape"):
        native.top_sparse_products(square, wide, square, torch.zeros(1).int(), 1)
