"""pyg_lib's operators and METIS, and PyG's own functions and layers on them."""

import pytest
import scipy.sparse as sp
import torch

from nbkit.pyg_bridge.standins import pyg_lib, torch_cluster, torch_spline_conv
from support import torchscript
from support.pyg import assert_same, ours, with_pyg

X = torch.rand(30, 3, generator=torch.Generator().manual_seed(0))
PTR, BATCH = torch.tensor([0, 10, 30]), torch.tensor([0] * 10 + [1] * 20)
RING = torch.arange(30), torch.arange(30).roll(1)
SPLINE = X, torch.tensor([3, 3, 3]), torch.tensor([1, 0, 1], dtype=torch.uint8)


@pytest.mark.parametrize(
    ("name", "arguments", "same_as"),
    [
        ("knn", (X, -X), (X, -X, 1)),
        ("knn", (X, -X, 3, PTR, PTR, True), (X, -X, 3, BATCH, BATCH, True)),
        ("radius", (X, X / 2), (X, X / 2, 1.0)),
        ("radius", (X, X, 0.5, PTR, PTR, 3, 1, True), (X, X, 0.5, BATCH, BATCH, 3, 1, 2, True)),
        ("nearest", (X, X / 2, PTR, PTR), (X, X / 2, BATCH, BATCH)),
        ("fps", (X, PTR), (X, BATCH)),
        ("grid_cluster", (X, X[0]), (X, X[0])),
        ("graclus_cluster", (torch.arange(31), RING[1], X[:, 0]), (*RING, X[:, 0])),
        ("spline_basis", SPLINE, (*SPLINE, 1)),
    ],
)
@pytest.mark.versions
def test_an_op_is_torchscript_and_equals_the_one_it_replaced(name, arguments, same_as):
    older = getattr(torch_cluster, name, None) or getattr(torch_spline_conv, name)
    scripted = torchscript.script(getattr(pyg_lib.ops, name))
    torch.testing.assert_close(ours(scripted, *arguments), ours(older, *same_as))


def test_what_only_speeds_pyg_up_is_absent_and_says_so():
    for name in ("segment_matmul", "grouped_matmul", "softmax_csr", "index_sort"):
        with pytest.raises(AttributeError, match=f"stand-in .* ops.{name}"):
            getattr(pyg_lib.ops, name)


def test_a_bad_argument_is_a_runtime_error():
    with pytest.raises(RuntimeError, match=r"ratio is 1\.5"):
        pyg_lib.ops.fps(X, PTR, 1.5)


@pytest.mark.slow
@pytest.mark.parametrize("recursive", [False, True])
def test_metis_cuts_as_few_edges_as_the_real_build(recursive):
    def cut_and_largest_part(rowptr, col, recursive):
        import pyg_lib

        parts = pyg_lib.partition.metis(rowptr, col, 5, recursive=recursive)
        cut = parts.repeat_interleave(rowptr.diff()) != parts[col]
        return float(cut.sum()), float(parts.bincount().max())

    graph = sp.triu(sp.random(300, 300, 0.03, random_state=0), 1)
    graph = (graph + graph.T).tocsr()
    arrays = (torch.from_numpy(a).long() for a in (graph.indptr, graph.indices))
    assert_same(cut_and_largest_part, *arrays, recursive, rtol=0.05, atol=0)


@pytest.mark.slow
def test_pygs_point_functions_run_on_the_stand_ins():
    def case(x, batch):
        from torch_geometric import nn

        kept = nn.fps(x, batch, 0.3, random_start=False)
        return [
            kept,
            nn.knn_graph(x, 3, batch),
            nn.radius(x, x[kept], 0.4, batch, batch[kept]),
            nn.nearest(x, x[kept], batch, batch[kept]),
            nn.voxel_grid(x, 0.5),
        ]

    kept = torch_cluster.fps(X, BATCH, 0.3, random_start=False)
    expected = [
        kept,
        torch_cluster.knn_graph(X, 3, BATCH),
        torch_cluster.radius(X, X[kept], 0.4, BATCH, BATCH[kept]),
        torch_cluster.nearest(X, X[kept], BATCH, BATCH[kept]),
        torch_cluster.grid_cluster(X, torch.full((3,), 0.5)),
    ]
    torch.testing.assert_close(with_pyg(case, X, BATCH), expected)


@pytest.mark.slow
@pytest.mark.versions
def test_pygs_layers_and_loaders_that_need_a_companion_work():
    def case(x, batch):
        from torch_geometric import data, loader, nn, utils

        edges = utils.to_undirected(nn.knn_graph(x, 3, batch))
        walker = nn.Node2Vec(edges, 4, walk_length=4, context_size=2, p=0.5, q=2)
        models = [
            (nn.SplineConv(3, 2, dim=3, kernel_size=3), lambda m: m(x, edges, x[edges[0]])),
            (nn.DynamicEdgeConv(torch.nn.Linear(6, 2), 3), lambda m: m(x, batch)),
            (walker, lambda m: m.loss(*m.sample(torch.arange(30)))),
        ]
        for model, output in models:
            output(model).sum().backward()
        parts = loader.ClusterData(data.Data(x, edges), 2, log=False)
        learned = [all(p.grad.any() for p in model.parameters()) for model, _ in models]
        return learned, sum(part.num_nodes for part in parts), nn.graclus(edges).bincount().max()

    assert with_pyg(case, X, BATCH) == ([True] * 3, 30, 2)


@pytest.mark.slow
def test_torch_compile_leaves_a_search_to_run_as_it_is():
    def case(x):
        from torch_geometric.nn import knn_graph

        def spread(x):
            source, target = knn_graph(2 * x, 3)
            return (x[source] - x[target]).square().sum()

        return torch.compile(spread, backend="eager")(x), spread(x)

    torch.testing.assert_close(*with_pyg(case, torch.cat([X + n for n in range(9)])))
