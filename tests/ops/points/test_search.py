"""Searches among points, by every route, against sorting all the distances in float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.backends.families import points as family
from nbkit.backends.families.points import blocks
from nbkit.errors import ArgumentError
from nbkit.ops import points
from nbkit.ops.points import search
from support import need


@pytest.fixture(params=["kernel", "kernel with little room", "blocks", "small blocks"])
def route(request, monkeypatch):
    if "kernel" in request.param:
        need("c++")
    else:
        monkeypatch.setattr(search, "backend_for", lambda device, family: family(device))
    if request.param == "kernel with little room":
        monkeypatch.setattr(family, "LIKELY_NEIGHBORS", 2)
    if request.param == "small blocks":
        monkeypatch.setattr(blocks, "DISTANCES_ON_A_CPU", 150)


@st.composite
def batches(draw):
    sizes = draw(
        st.lists(
            st.tuples(st.sampled_from([0, 1, 5, 32, 33, 130]), st.integers(0, 5)),
            min_size=1,
            max_size=5,
        )
    )
    ptr, query_ptr = np.cumsum([(0, 0), *sizes], axis=0).T.tolist()
    width = draw(st.sampled_from([1, 3, 12]))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    x, y = (torch.rand(width, p[-1], generator=generator).T.to(dtype) for p in (ptr, query_ptr))
    return x, y, ptr, query_ptr


def by_distance(x, y, ptr, query_ptr):
    """Each query's row, with (distance, row) for the points of its cloud, nearest first."""
    for cloud in range(len(ptr) - 1):
        rows = range(ptr[cloud], ptr[cloud + 1])
        for query in range(query_ptr[cloud], query_ptr[cloud + 1]):
            steps = x[ptr[cloud] : ptr[cloud + 1]].double() - y[query]
            yield query, sorted(zip(steps.norm(dim=1).tolist(), rows))


def nearest_pairs(x, y, k, ptr, query_ptr):
    return [[q, row] for q, near in by_distance(x, y, ptr, query_ptr) for _, row in near[:k]]


@given(batches(), st.integers(0, 12))
def test_knn_gives_the_nearest_in_order(route, batch, k):
    x, y, ptr, query_ptr = batch
    assert points.knn(x, y, k, ptr, query_ptr).T.tolist() == nearest_pairs(x, y, k, ptr, query_ptr)


@given(batches(), st.sampled_from([0, 0.3, 1.2, math.inf]), st.integers(0, 12), st.booleans())
def test_radius_keeps_the_first_within_reach(route, batch, r, most, skip):
    x, y, ptr, query_ptr = batch
    expected = [
        [q, row]
        for q, near in by_distance(*batch)
        for row in sorted(row for d, row in near if d < r and not (skip and row == q))[:most]
    ]
    found = points.radius(x, y, r, ptr, query_ptr, max_neighbors=most, skip_same_row=skip)
    assert found.T.tolist() == expected


@given(batches())
def test_nearest_is_the_first_of_knn_or_says_that_there_is_none(route, batch):
    x, y, ptr, query_ptr = batch
    expected = [row for _, row in nearest_pairs(x, y, 1, ptr, query_ptr)]
    if len(expected) == len(y):
        assert points.nearest(*batch).tolist() == expected
    else:
        with pytest.raises(ArgumentError, match="no nearest point"):
            points.nearest(*batch)


def test_the_boundary_of_a_radius_is_decided_in_the_points_own_type(route):
    x = torch.cartesian_prod(torch.arange(9.0), torch.arange(9.0)) / 10
    for r in (0.1, 0.3, 0.5):
        expected = ((x[:, None] - x).square().sum(2) < r * r).nonzero().T
        assert torch.equal(points.radius(x, x, r, max_neighbors=99), expected)


@pytest.mark.parametrize("autocast", [False, True])
def test_close_neighbors_far_from_the_center_are_told_apart(route, autocast):
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(80, 16, generator=generator) / 10 + torch.tensor([[-1e3], [1e3]]).repeat(40, 1)
    with torch.autocast("cpu", enabled=autocast):
        assert points.knn(x, x, 3).T.tolist() == nearest_pairs(x, x, 3, [0, 80], [0, 80])


def test_cosine_ignores_lengths(route):
    x, y = torch.tensor([[9.0, 0], [0.5, 0.6], [0, 0]]), torch.tensor([[0.5, 0.1]])
    assert points.knn(x, y, 3, cosine=True).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("width", [2, 12])
def test_a_point_with_a_nan_is_near_nothing(route, width):
    x = torch.arange(20.0).square()[:, None].repeat(1, width)
    x[1, 0] = math.nan
    assert points.knn(x, x[:3], 2).tolist() == [[0, 0, 2, 2], [0, 2, 2, 0]]
    assert points.radius(x, x[:2], 4.5 * width**0.5, max_neighbors=9).tolist() == [[0, 0], [0, 2]]
    assert points.nearest(x, x[2:3]).tolist() == [2]


def test_a_batch_may_end_early_on_one_side(route):
    x = torch.arange(6.0)[:, None]
    assert points.knn(x, x[:1], 9, [0, 2, 6], [0, 1]).tolist() == [[0, 0], [0, 1]]
    assert points.knn(x[:2], x, 1, [0, 2], [0, 1, 6]).tolist() == [[0], [0]]


class Largest(torch.overrides.TorchFunctionMode):
    numbers = 0

    def __torch_function__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if torch.is_tensor(result):
            self.numbers = max(self.numbers, result.numel())
        return result


@pytest.mark.parametrize("route", ["blocks"], indirect=True)
@pytest.mark.parametrize("width", [3, 12])
def test_no_tensor_grows_with_the_square_of_the_points(route, monkeypatch, width):
    monkeypatch.setattr(blocks, "DISTANCES_ON_A_CPU", 20_000)
    x, ptr = torch.rand(700, width), [0, *range(500, 701)]  # one large cloud, and many tiny ones
    with Largest() as largest:
        points.knn(x, x, 4, ptr, ptr)
        points.radius(x, x, 9, ptr, ptr, max_neighbors=4)
        points.nearest(x, x, ptr, ptr)
        points.farthest_points(x, ptr, [3] + [1] * 200)
    assert largest.numbers <= 3 * 20_000


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ptr": [0, 5]}, "rise from 0 to 4"),
        ({"ptr": [0, 3, 2]}, "rise from 0 to 4"),
        ({"ptr": [-1, 4]}, "rise from 0 to 4"),
        ({"ptr": torch.tensor([0.0, 4])}, "integers"),
        ({"ptr": [0, 2, 4]}, "Only one"),
        ({"queries": torch.ones(4, 3)}, "coordinates"),
        ({"queries": torch.ones(4)}, "rows of coordinates"),
        ({"queries": torch.ones(4, 2, device="meta")}, "one device"),
        ({"k": -1}, "k is -1"),
    ],
)
def test_bad_arguments_are_named(changes, cause):
    with pytest.raises(ArgumentError, match=cause):
        points.knn(**{"points": torch.ones(4, 2), "queries": torch.ones(4, 2), "k": 1, **changes})


@pytest.mark.parametrize("threads", [1, 3])
def test_the_kernel_breaks_ties_by_row_on_any_number_of_threads(threads):
    need("c++")
    x = torch.randint(5, (600, 3), generator=torch.Generator().manual_seed(0)).float()
    x[::50, 1] = math.inf
    distances, rows = (x[:, None] - x).square().sum(2).sort(stable=True)
    expected = rows[:, :40][distances[:, :40] < math.inf]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert torch.equal(points.knn(x, x, 40)[1], expected)
    finally:
        torch.set_num_threads(before)
