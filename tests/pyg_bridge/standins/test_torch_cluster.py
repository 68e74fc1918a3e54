"""The stand-in for torch_cluster, beside the real build and on the mock NPU."""

import inspect

import pytest
import torch

from nbkit.pyg_bridge.standins import torch_cluster
from support import torchscript
from support.pyg import assert_same, assert_same_error, on_mock_npu, ours, real

slow = pytest.mark.slow
OTHERS = pytest.mark.parametrize("other", [real, on_mock_npu], ids=["real", "npu"])


def clouds(seed, width, sizes=(150, 1, 0, 37, 260), dtype=torch.float32):
    x = torch.rand(sum(sizes), width, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return x, torch.repeat_interleave(torch.tensor(sizes))


def edges(seed, nodes=40, count=150):
    return torch.randint(nodes, (2, count), generator=torch.Generator().manual_seed(seed))


def call(name, *args, **options):
    import torch_cluster

    return getattr(torch_cluster, name)(*args, **options)


def in_order(name, *args, **options):
    """The real CPU build lists a radius search in the order of its tree."""
    import torch_cluster

    first, second = getattr(torch_cluster, name)(*args, **options)
    return (first * 10_000 + second).sort().values


@slow
@OTHERS
@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("seed", range(3))
def test_searches(other, width, seed):
    dtype = torch.float64 if seed == 0 and other is real else torch.float32
    x, batch = clouds(seed, width, dtype=dtype)
    y, batch_y = clouds(seed + 9, width, (20, 3, 0, 1, 40), dtype)
    x, y = x.squeeze(1), y.squeeze(1)
    r, flow = 0.3 * width**0.5, ["source_to_target", "target_to_source"][seed % 2]

    assert_same(call, "knn", x, y, 7, other=other)
    assert_same(call, "knn", x, y, 7, batch, batch_y, batch_size=6, other=other)
    assert_same(call, "knn_graph", x, 5, batch, seed == 1, flow, other=other)
    assert_same(call, "nearest", x, y, other=other)
    if other is on_mock_npu or dtype is torch.float64:  # in float32 the real one loses digits
        assert_same(call, "nearest", x, y, batch, batch_y, other=other)
    assert_same(in_order, "radius", x, y, r, batch, batch_y, 999, other=other)
    assert_same(in_order, "radius_graph", x, r, batch, seed == 1, 999, flow, other=other)


@slow
def test_a_radius_on_a_lattice_has_the_same_boundary():
    x = torch.cartesian_prod(*[torch.arange(6.0)] * 3) / 10
    for r in (0.1, 0.2, 0.3):
        assert_same(in_order, "radius", x, x, r, max_num_neighbors=999)


@slow
def test_over_the_cap_as_many_are_kept_and_the_same_on_every_device():
    x, batch = clouds(0, 3)
    arguments = "radius", x, x, 0.4, batch, batch, 8
    assert torch.equal(ours(call, *arguments)[0], real(call, *arguments)[0])
    assert_same(call, *arguments, other=on_mock_npu)


@slow
@OTHERS
@pytest.mark.parametrize("ratio", [None, 0.1, 0.3, 1.0, torch.tensor([0.2, 0.5, 0.7, 0.05])])
def test_farthest_points(other, ratio):
    x, batch = clouds(0, 3, (50, 1, 10, 60))  # in float32, 50 * 0.3 is above 15
    assert_same(call, "fps", x, batch, ratio, False, other=other)
    assert_same(call, "fps", x, None, ratio, False, ptr=[0, 10, 20, 100, 121], other=other)


@slow
@OTHERS
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64])
def test_grids(other, dtype):
    x, size = (clouds(0, 3)[0] * 40 - 9).to(dtype), torch.tensor([3, 7.5, 2]).to(dtype)
    assert_same(call, "grid_cluster", x, size, other=other)
    assert_same(call, "grid_cluster", x, size, size - 9, size * 4, other=other)
    assert_same(call, "grid_cluster", x[:, 0], size[:1], other=other)


@slow
@OTHERS
@pytest.mark.parametrize("seed", range(3))
def test_graclus_and_uniform_walks_are_the_same_for_a_seed(other, seed):
    row, col = edges(seed)
    start = torch.arange(42).repeat(3)
    assert_same(call, "graclus_cluster", row, col, other=other)
    assert_same(call, "graclus_cluster", row, col, (row + col) % 5 - 1.0, 44, other=other)
    assert_same(call, "random_walk", row, col, start, 9, return_edge_indices=True, other=other)


@slow
@pytest.mark.parametrize(("p", "q"), [(0.25, 4), (4, 0.25), (4, 2), (0.2, 0.5)])
def test_biased_walks_are_as_likely(p, q):
    def shares(p, q):
        import torch_cluster

        row, col = torch.tensor([[0, 0, 0, 1, 1, 1, 2, 2, 3], [0, 1, 2, 0, 2, 3, 0, 1, 1]])
        walks = torch_cluster.random_walk(row, col, torch.arange(4).repeat(20_000), 2, p, q)
        return (walks @ torch.tensor([16, 4, 1])).bincount(minlength=64) / 20_000

    assert_same(shares, p, q, rtol=0, atol=0.02)


@slow
def test_biased_walks_are_the_same_on_every_device():
    assert_same(call, "random_walk", *edges(0), torch.arange(40), 5, 2, 3, other=on_mock_npu)


X, BATCH = torch.rand(4, 2), torch.tensor([0, 0, 1, 1])


@slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("knn", X, X, 2, BATCH[:3], BATCH),
        ("knn", X, X, 2, BATCH, None),
        ("knn", X[None], X[None], 2),
        ("knn_graph", X, 2, None, False, "sideways"),
        ("radius", X, X, 1.0, None, BATCH),
        ("nearest", X, X[:, :1]),
        ("nearest", X, X, BATCH.flip(0), BATCH),
        ("nearest", X, X, BATCH, BATCH * 2),
        ("fps", X, BATCH - 1),
        ("fps", X, BATCH, 0.5, False, 1),
        ("fps", X, BATCH, torch.ones(3)),
        ("fps", X, None, 0.5, False, None, torch.tensor([0, 9])),
        ("grid_cluster", X, torch.ones(3)),
        ("graclus_cluster", BATCH, 1 - BATCH, None, 1),
        ("graclus_cluster", BATCH, 1 - BATCH, torch.ones(3)),
        ("random_walk", BATCH - 1, BATCH, BATCH, 2),
    ],
    ids=lambda arguments: arguments[0],
)
def test_bad_arguments_raise_the_same_kind_of_error(arguments):
    assert_same_error(call, *arguments)


def test_what_the_real_one_silently_gets_wrong_is_refused():
    with pytest.raises(ValueError, match="not sorted"):
        torch_cluster.knn_graph(X, 1, BATCH.flip(0))
    with pytest.raises(ValueError, match="not sorted"):
        torch_cluster.random_walk(BATCH.flip(0), BATCH, BATCH, 1, coalesced=False)
    with pytest.raises(RuntimeError, match="start runs from 5"):
        torch_cluster.random_walk(BATCH, BATCH, BATCH + 5, 1, num_nodes=2)


def test_no_points_give_no_pairs():
    for x, y in [(X[:0], X), (X, X[:0]), (torch.tensor([]), X)]:
        assert torch_cluster.knn(x, y, 2).shape == torch_cluster.radius(x, y, 1).shape == (2, 0)
    assert torch_cluster.knn_graph(X[:0], 2, BATCH[:0]).shape == (2, 0)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("knn_graph", (X, 1, BATCH)),
        ("radius_graph", (X, 0.9, BATCH)),
        ("nearest", (X, X + 0.1, BATCH, BATCH)),
        ("fps", (X, BATCH, 0.5)),
        ("grid_cluster", (X, X[0])),
        ("graclus_cluster", (BATCH, 1 - BATCH)),
        ("random_walk", (BATCH, 1 - BATCH, BATCH, 3)),
    ],
)
def test_the_functions_are_torchscript(name, arguments):
    function = getattr(torch_cluster, name)
    assert torch.equal(ours(torchscript.script(function), *arguments), ours(function, *arguments))


def test_pyg_finds_that_batch_size_is_supported():
    assert "batch_size" in torch_cluster.knn.__doc__
    assert "batch_size" in inspect.signature(torch_cluster.knn).parameters
