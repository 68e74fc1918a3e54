"""torch_sparse's samplers, beside the real build and under PyG's loaders."""

import pytest
import torch

from support.pyg import assert_same, on_mock_npu, ours, with_pyg
from support.sampling import EDGE_TYPES, random_rows, typed_graph


def call(name, *args):
    import torch_sparse  # noqa: F401

    return getattr(torch.ops.torch_sparse, name)(*args)


def methods(rowptr, col, nodes):
    from torch_sparse import SparseTensor

    matrix = SparseTensor(rowptr=rowptr, col=col, value=col / 2, sparse_sizes=(20, 20))
    parts = matrix.sample_adj(nodes, -1), matrix.saint_subgraph(nodes.sort().values)
    return [(part.coo(), part.sizes(), ids) for part, ids in parts]


def drawn_columns(rowptr, col, nodes):
    from torch_sparse import SparseTensor

    matrix = SparseTensor(rowptr=rowptr, col=col, sparse_sizes=(20, 20))
    return matrix.sample(3), matrix.sample(2, nodes)


def by_name(values):
    return {"__".join(kind): value for kind, value in values.items()}


def determined_calls(seed):
    """Calls that leave nothing to chance. One seed node is repeated."""
    (rowptr, col), nodes = random_rows(seed), torch.tensor([4, 11, 4, 2])
    yield "sample_adj", rowptr, col, nodes, -1, False
    yield "saint_subgraph", nodes[1:], rowptr, col, col
    yield "relabel", col, nodes
    yield "relabel", col, nodes[:0]
    colptrs, rows = map(by_name, typed_graph(seed))
    seeds, fanouts = {"a": nodes}, {name: [-1, 99] for name in rows}
    typed = ["a", "b"], EDGE_TYPES, colptrs, rows, seeds, fanouts
    for flag in (False, True):
        yield "relabel_one_hop", rowptr, col, col / 2 if flag else None, nodes, flag
        yield "neighbor_sample", rowptr, col, nodes, [-1, 99], False, flag
        yield "ego_k_hop_sample_adj", rowptr, col, nodes, 1 + flag, 99, flag
        yield "hetero_neighbor_sample", *typed, 2, False, flag
    for times in ({"a": torch.arange(20)}, {"a": torch.arange(20) % 7, "b": torch.arange(9)}):
        yield "hetero_temporal_neighbor_sample", *typed, times, 2, False, True


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_determined_sample_is_torch_sparses(seed):
    for args in determined_calls(seed):
        assert_same(call, *args)
    for case in (methods, drawn_columns):
        assert_same(case, *random_rows(seed, entries=200), torch.tensor([4, 11, 2]))


@pytest.mark.slow
def test_an_npu_gives_the_cpus_samples():
    for args in determined_calls(0):
        assert_same(call, *args, other=on_mock_npu)
    assert_same(hgt_frequencies, *map(by_name, typed_graph(0)), 2, other=on_mock_npu)


def hgt_frequencies(colptrs, rows, times):
    """How often each node and each edge is in a sample."""
    import torch_sparse  # noqa: F401

    like = next(iter(rows.values()))
    seeds, counts = {"a": torch.arange(3).to(like)}, {"a": [2, 2], "b": [1, 2]}
    seen = {name: torch.zeros(40) for name in ["a", "b", *rows]}
    for _ in range(times):
        nodes, _, _, edges = torch.ops.torch_sparse.hgt_sample(colptrs, rows, seeds, counts, 2)
        for name, ids in {**nodes, **edges}.items():
            seen[name][ids.cpu()] += 1 / times
    return {name: each.to(like.device) for name, each in seen.items()}


@pytest.mark.slow
def test_hgt_samples_each_node_and_edge_as_often_as_torch_sparse():
    assert_same(hgt_frequencies, *map(by_name, typed_graph(0)), 800, rtol=0, atol=0.09)


def test_hgt_gives_the_true_ids_of_a_large_neighborhoods_edges():
    colptrs, rows = {"a__to__b": torch.tensor([0, 200])}, {"a__to__b": torch.arange(200).flip(0)}
    counts = {"a": [40], "b": [9]}
    nodes, row, _, edges = ours(
        call, "hgt_sample", colptrs, rows, {"b": torch.tensor([0])}, counts, 1
    )
    assert len(nodes["a"].unique()) == 40
    assert len(edges["a__to__b"]) > 0
    assert torch.equal(nodes["a"][row["a__to__b"]], 199 - edges["a__to__b"])


@pytest.mark.parametrize("replace", [False, True])
def test_an_ego_graph_has_all_of_a_small_neighborhood_and_part_of_a_large_one(replace):
    rowptr, col = torch.tensor([0, 3, *[40] * 39]), torch.tensor([4, 2, 3, *range(3, 40)])
    args = rowptr, col, torch.tensor([1, 0]), 1, 3, replace
    _, _, nodes, _, ptr, seeds = ours(call, "ego_k_hop_sample_adj", *args)
    assert 2 <= ptr[1] <= 4
    assert nodes[ptr[1] :].tolist() == [0, 2, 3, 4]
    assert nodes[seeds].tolist() == [1, 0]


def scripted(rowptr, col):
    import torch_sparse

    matrix, nodes = torch_sparse.SparseTensor(rowptr=rowptr, col=col), torch.arange(3)
    part, _ = torch.jit.script(torch_sparse.sample_adj)(matrix, nodes, 2)
    induced, _ = torch.jit.script(torch_sparse.saint_subgraph)(matrix, nodes)
    return part.nnz(), induced.sizes(), list(torch.jit.script(torch_sparse.sample)(matrix, 2).shape)


@pytest.mark.slow
def test_the_functions_are_torchscript():
    assert with_pyg(scripted, *random_rows(0, entries=200)) == (6, [3, 3], [20, 2])


def loaded():
    from torch_geometric import loader
    from torch_geometric.data import Data

    ends = torch.randint(50, (2, 400))
    data = Data(x=torch.arange(50), edge_index=ends, edge_attr=torch.arange(400))
    loaders = [
        loader.NeighborLoader(data, [3], batch_size=9, subgraph_type="induced"),
        loader.ShaDowKHopSampler(data, depth=2, num_neighbors=3, batch_size=9),
        loader.GraphSAINTRandomWalkSampler(data, batch_size=4, walk_length=2, log=False),
        loader.HGTLoader(data.to_heterogeneous(), [5, 5], input_nodes="0", batch_size=9),
    ]
    batches = [next(iter(each)) for each in loaders]
    batches[-1] = batches[-1].to_homogeneous()
    return [
        b.num_edges > 0 and torch.equal(b.x[b.edge_index], ends[:, b.edge_attr]) for b in batches
    ]


@pytest.mark.slow
def test_pygs_loaders_give_true_edges():
    assert with_pyg(loaded) == [True] * 4
