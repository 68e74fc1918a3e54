"""The samplers of pyg_lib and torch_cluster, beside the real builds and under PyG's loaders."""

import itertools

import pytest
import torch

from support.pyg import assert_same, assert_same_error, on_mock_npu, ours, with_pyg
from support.sampling import random_rows, typed_graph


def neighbors(*args, **options):
    import pyg_lib

    return pyg_lib.sampler.neighbor_sample(*args, **options)


def typed_neighbors(*args, **options):
    import pyg_lib

    return pyg_lib.sampler.hetero_neighbor_sample(*args, **options)


def test_only_the_new_nodes_of_a_hop_are_sampled_for_at_the_next():
    rowptr, col = torch.tensor([0, 2, 4, 5, 5]), torch.tensor([1, 2, 0, 3, 3])
    sample = ours(neighbors, rowptr, col, torch.tensor([0]), [-1, 5])
    assert [list(map(int, each)) for each in sample] == [
        [0, 0, 1, 1, 2],
        [1, 2, 0, 3, 3],
        [0, 1, 2, 3],
        [0, 1, 2, 3, 4],
        [1, 2, 1],
        [2, 3],
    ]


def test_a_repeated_seed_leaves_every_edge_a_true_one():
    rowptr, col = random_rows(0)
    row, column, nodes, edges, *_ = ours(neighbors, rowptr, col, torch.tensor([3, 3, 5]), [2, 2])
    assert torch.equal(nodes[column], col[edges])
    assert torch.equal(nodes[row], torch.searchsorted(rowptr, edges, right=True) - 1)


def test_edges_that_are_not_sorted_by_time_never_leak_the_future():
    graph = torch.tensor([0, 4]), torch.zeros(4, dtype=torch.int64), torch.tensor([0]), [-1]
    times = {"edge_time": torch.tensor([1, 9, 2, 3]), "seed_time": torch.tensor([5])}
    with pytest.raises(RuntimeError, match="not sorted by time"):
        ours(neighbors, *graph, **times, disjoint=True)


def determined_cases(seed):
    """Options under which a sample leaves nothing to chance."""
    rng = torch.manual_seed(seed)
    (rowptr, col), seeds = random_rows(seed), torch.randperm(20, generator=rng)[: seed % 4 + 1]
    seed_time = torch.randint(20, seeds.shape, generator=rng)
    for csc, disjoint in itertools.product([False, True], repeat=2):
        yield (rowptr, col, seeds, [-1, 99, 0]), {"csc": csc, "disjoint": disjoint}
    yield (rowptr.int(), col.int(), seeds.int(), [-1]), {"return_edge_id": False}
    yield (rowptr, col, seeds, []), {}
    yield (rowptr, col, seeds[:0], [2]), {}
    yield (rowptr, col, seeds, [99, -1]), {"edge_weight": (col % 2).float()}
    for strategy, fanouts in ("uniform", [-1, 99]), ("last", [2, 1]):
        graph = rowptr, col, seeds, fanouts
        options = {"disjoint": True, "temporal_strategy": strategy}
        yield graph, {**options, "node_time": torch.arange(20) // 2}
        yield graph, {**options, "node_time": torch.arange(20), "seed_time": seed_time}
        yield graph, {**options, "edge_time": col.clone(), "seed_time": seed_time}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_determined_sample_is_pyg_libs(seed):
    for args, options in determined_cases(seed):
        assert_same(neighbors, *args, **options)


@pytest.mark.slow
def test_a_random_sample_on_an_npu_is_the_cpus():
    for args, options in determined_cases(1):
        assert_same(neighbors, *args[:3], [2, 2], **options, other=on_mock_npu)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("csc", [False, True])
def test_a_determined_heterogeneous_sample_is_pyg_libs(seed, csc):
    rowptrs, cols = typed_graph(seed, csc)
    seeds = {"b": torch.tensor([4, 0]), "a": torch.tensor([7])}
    graph = rowptrs, cols, seeds, {kind: [-1, 0 if kind[1] == "r" else 99] for kind in cols}
    times = {"a": torch.arange(20), "b": torch.arange(9) * 2}
    seed_times = {"b": torch.tensor([3, 12]), "a": torch.tensor([8])}
    for options in (
        {},
        {"disjoint": True},
        {"disjoint": True, "node_time_dict": times},
        {"disjoint": True, "node_time_dict": {"a": times["a"]}, "seed_time_dict": seed_times},
        {"disjoint": True, "edge_time_dict": cols, "seed_time_dict": seed_times},
    ):
        assert_same(typed_neighbors, *graph, csc=csc, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"directed": False},
        {"temporal_strategy": "first"},
        {"node_time": torch.arange(20)},
        {"edge_time": torch.arange(80), "disjoint": True},
    ],
)
def test_what_pyg_lib_refuses_is_refused(options):
    assert_same_error(neighbors, *random_rows(0), torch.tensor([0]), [1], **options)


def counts_by_weight(replace):
    import pyg_lib

    weights, seeds = torch.tensor([0, 1, 3, 0, 6.0]), torch.zeros(3000, dtype=torch.int64)
    graph = torch.tensor([0, 5]), torch.zeros(5, dtype=torch.int64), seeds
    options = {"edge_weight": weights, "replace": replace, "disjoint": True}
    samples = [pyg_lib.sampler.neighbor_sample(*graph, [k], **options)[3] for k in (2, 4)]
    counts = [edges.bincount(minlength=5) / 3000 for edges in samples]
    return counts[0], counts[1][[1, 2, 4]], counts[1].sum()


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
def test_weights_have_the_effect_that_they_have_in_pyg_lib(replace):
    assert_same(counts_by_weight, replace, rtol=0, atol=0.08)


def induced(rowptr, col, nodes):
    import pyg_lib

    return [pyg_lib.sampler.subgraph(rowptr, col, nodes, ids) for ids in (True, False)]


@pytest.mark.slow
def test_a_subgraph_is_pyg_libs():
    assert_same(induced, *random_rows(0), torch.tensor([9, 2, 4, 17, 0, 11, 3]))


def owners_of_cluster_sample(rowptr, start, size):
    import torch_cluster

    edges = torch_cluster.neighbor_sampler(start, rowptr, size)
    return torch.searchsorted(rowptr, edges, right=True), len(edges.unique())


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.3, 0.5, 1, 2, 3.7])
def test_torch_clusters_sampler_takes_as_many_edges_of_each_node(size):
    assert_same(owners_of_cluster_sample, random_rows(0)[0], torch.arange(20).flip(0), size)


def loaded(workers):
    from torch_geometric.data import Data
    from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

    data = Data(x=torch.arange(50), edge_index=torch.randint(50, (2, 900)))
    seeds = torch.zeros(4, dtype=torch.int64)
    batches = list(NeighborLoader(data, [3, 3], seeds, batch_size=1, num_workers=workers))
    batches += LinkNeighborLoader(data, [2], batch_size=500, neg_sampling="binary")
    for batch in batches:
        assert torch.equal(batch.x[batch.edge_index], data.edge_index[:, batch.e_id])
    return len({tuple(batch.e_id.tolist()) for batch in batches})


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_pygs_loaders_give_true_edges_and_no_two_batches_alike(workers):
    assert with_pyg(loaded, workers) == 6
