"""UVA's equivalent, sparse embeddings and nearest neighbours: what libdgl has only for CUDA."""

import contextlib
import io
import itertools
import os
from collections import Counter

import pytest
import torch

from nbkit import NbkitError
from nbkit.hooks import notices
from support import mock_device
from support.dgl_cases import agree, need_counters, plain, seed
from support.dgl_worker import on_accelerators


@on_accelerators
@pytest.mark.parametrize("predicts", ["nodes", "edges"])
def test_a_uva_loader_gives_the_batches_of_a_plain_one_with_one_notice(
    dgl, programs, device, predicts
):
    def batches(where):
        uva = {"use_uva": True, "gpu_cache": {"node": {"x": 9}}} if where.type != "cpu" else {}
        graph = programs.labelled(programs.random_graph())
        sampler = dgl.dataloading.NeighborSampler([2, 2], prefetch_node_feats=["x"])
        if predicts == "edges":
            reverse = torch.arange(graph.num_edges()).flip(0).to(where)
            sampler = dgl.dataloading.as_edge_prediction_sampler(sampler, "reverse_id", reverse)
        seeds = torch.arange(30).to(where)
        return list(dgl.dataloading.DataLoader(graph, seeds, sampler, where, batch_size=15, **uva))

    os.environ.pop(notices.ANNOUNCED, None)
    with contextlib.redirect_stderr(io.StringIO()) as said:
        agree(dgl, device, batches)

    assert said.getvalue().count("nbkit: UVA") == 1


@on_accelerators
def test_a_pinned_graph_is_sampled_with_seeds_on_the_device(dgl, programs, device):
    def frontier(where):
        graph = programs.labelled(programs.random_graph())
        if where.type != "cpu":
            assert graph.pin_memory_().is_pinned()
        found = graph.sample_neighbors(torch.tensor([3, 1]).to(where), 2)
        rows = found.edges()[0]
        assert not graph.unpin_memory_().is_pinned()
        return found.edges(), found.edata[dgl.EID], graph.ndata["x"].to(where)[rows]

    agree(dgl, device, frontier)


@on_accelerators
def test_pinned_rows_and_the_gpu_cache_answer_on_the_device(dgl, device):
    table, rows = torch.arange(8.0).view(4, 2), torch.tensor([3, 1]).to(device)
    pin = dgl.utils.pin_memory_inplace(table)

    gathered = dgl.utils.gather_pinned_tensor_rows(table, rows)
    dgl.utils.scatter_pinned_tensor_rows(table, rows, -gathered)
    values, missing, keys = dgl.cuda.GPUCache(5, 2).query(rows)
    values[missing] = dgl.utils.gather_pinned_tensor_rows(table, keys)

    assert plain([gathered, values], device)[0].tolist() == [[6, 7], [2, 3]]
    assert values.tolist() == [[-6, -7], [-2, -3]]
    assert dgl.backend.is_pinned(table)
    pin.unpin_memory_()
    assert not dgl.backend.is_pinned(table)


@on_accelerators
def test_a_sampled_sage_step_makes_the_host_wait_for_nothing_and_sorts_no_destinations(
    dgl, programs, device
):
    need_counters(device)
    graph, counts = programs.labelled(programs.random_graph()), Counter()
    layers = torch.nn.ModuleList(dgl.nn.SAGEConv(12, n, "mean") for n in (12, 3)).to(device)
    sampler = dgl.dataloading.NeighborSampler([3, 3])

    def count(operator, args, kwargs):
        name = operator.overloadpacket.__name__
        counts["sorts"] += "sort" in name or "unique" in name
        counts["waits"] += name in ("nonzero", "bincount", "equal", "masked_select")

    for _ in range(2):  # the first step loads the kernels
        inputs, _, blocks = sampler.sample(graph, torch.arange(15))
        x = graph.ndata["x"][inputs].to(device)
        counts.clear(), mock_device.copies.clear()
        with mock_device.watching(count):
            first, second = (block.to(device) for block in blocks)
            uploads = mock_device.copies["uploads"]
            loss = layers[1](second, layers[0](first, x).relu()).sum()
            assert not counts["sorts"]
            loss.backward()

    assert uploads == 2  # one for each block; it is asynchronous, from pinned memory
    if device.type == "cuda":  # which groups the edges by source itself, for the backward pass
        del counts["sorts"]
    assert +counts + mock_device.copies == Counter(uploads=2)


_names = (f"embedding_{os.getpid()}_{n}" for n in itertools.count())  # of shared memory


@on_accelerators
@pytest.mark.parametrize("table_is_on_device", [False, True])
@pytest.mark.parametrize("name", ["SparseAdam", "SparseAdam with UVA", "SparseAdagrad"])
def test_a_node_embedding_trains_as_on_the_cpu(dgl, device, name, table_is_on_device):
    def train(where):
        start = torch.randn(10, 4)
        home = where if table_is_on_device else "cpu"
        embedding = dgl.nn.NodeEmbedding(10, 4, next(_names), lambda x: x.copy_(start), home)
        options = {"use_uva": True} if "UVA" in name and where.type != "cpu" else {}
        optimizer = getattr(dgl.optim, name.split()[0])([embedding], lr=0.1, **options)
        for ids in ([1, 2, 2], [7, 1]):
            optimizer.zero_grad()
            embedding(torch.tensor(ids).to(where), where).square().sum().backward()
            optimizer.step()
        assert not torch.equal(embedding.all_get_embedding(), start)
        return embedding.all_get_embedding().to(where)

    agree(dgl, device, train)


@pytest.mark.parametrize(
    ("ranges", "parts"),
    [(None, [[0, 3, 6], [1, 4], [2, 5]]), ([0, 2, 2, 7], [[0, 1], [], [2, 3, 4, 5, 6]])],
)
def test_a_partition_maps_rows_to_processes(dgl, device, ranges, parts):
    options = {"mode": "range", "part_ranges": torch.tensor(ranges).to(device)} if ranges else {}
    partition = dgl.partition.NDArrayPartition(7, 3, **options)

    rows = [partition.get_local_indices(part, device) for part in range(3)]
    order, counts = partition.generate_permutation(torch.arange(7).to(device))

    assert [part.tolist() for part in rows] == parts
    assert [partition.map_to_local(r).tolist() for r in rows] == [[*range(len(p))] for p in parts]
    assert [part.tolist() for part in order.split(counts.tolist())] == parts


@pytest.mark.parametrize(
    "algorithm", ["bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent"]
)
def test_every_knn_algorithm_finds_the_nearest_points(dgl, device, algorithm):
    seed(dgl)
    points = torch.randn(12, 3)
    expected = torch.cdist(points, points).topk(4, largest=False).indices
    expected = {(int(u), v) for v, row in enumerate(expected) for u in row}

    whole = dgl.knn_graph(points.to(device), 4, algorithm=algorithm)
    halves = dgl.segmented_knn_graph(points.repeat(2, 1).to(device), 4, [12, 12], algorithm)

    for graph in (whole, dgl.unbatch(halves)[1]):
        found = set(zip(*(ends.tolist() for ends in plain(graph.edges(), device))))
        assert len(found & expected) >= (44 if algorithm == "nn-descent" else 48)  # approximate


def test_farthest_points_are_found_on_a_device(dgl, device):
    points = torch.tensor([[[0.0], [1.0], [9.0], [4.0]]]).to(device)

    chosen = dgl.geometry.farthest_point_sampler(points, 3, start_idx=0)

    assert plain(chosen, device).tolist() == [[0, 2, 3]]


@pytest.mark.parametrize(
    "use", [lambda dgl: dgl.rand_graph(3, 2).pin_memory_(), lambda dgl: dgl.cuda.GPUCache(1, 1)]
)
def test_strict_refuses_to_stand_in_for_uva(dgl, monkeypatch, use):
    monkeypatch.setenv("NBKIT_STRICT", "1")
    with pytest.raises(NbkitError, match="UVA and the GPU cache"):
        use(dgl)
