"""The smoothed start, against subspace iteration in float64."""

import numpy as np
import pytest
import scipy.linalg

from nbkit.recsys.train import initialization
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.losses import trainer_for
from support.models import dataset, quick, shop


@pytest.mark.parametrize("back_end", ["reference", "native", "on_gpu"])
def test_it_is_subspace_iteration_from_the_random_start(request, monkeypatch, back_end):
    monkeypatch.setattr(initialization, "MOVED_AT_ONCE", 300)
    data, settings = shop(), Settings(loss="softmax", init="smoothed", recdim=6)
    x, a = initialization.initial_table(data, settings).double().numpy(), data.adjacency()
    for _ in range(initialization.ROUNDS):
        for _ in range(initialization.PRODUCTS_A_ROUND):
            x = x + a @ x
        x = scipy.linalg.polar(x)[0]
    expected = 0.01 * 6**0.5 * x / np.linalg.norm(x, axis=1, keepdims=True)

    table = trainer_for(data, settings, request.getfixturevalue(back_end)).table()

    np.testing.assert_allclose(table.cpu().numpy(), expected, atol=2e-5)


def test_it_ranks_well_before_any_training(demo, native):
    model = quick(demo, preset="fast", init="smoothed", recdim=64, epochs=0, knn=False)
    assert model.metrics["recall@20"] > 1.5 * model.baseline["recall@20"]


def test_fewer_nodes_than_columns_and_nodes_with_no_edge(native):
    data = dataset([[1, 0, 0], [0, 0, 0]], np.zeros((2, 3)))
    table = trainer_for(data, Settings(init="smoothed"), native).table()
    np.testing.assert_allclose(table.norm(dim=1), 0.8, rtol=1e-5)
