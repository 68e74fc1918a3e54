"""DGL's neighbour sampling on nbkit's sampler, beside DGL's own where the sample is determined."""

import pickle
import threading
from collections import Counter

import pytest
import torch

from nbkit import NbkitError, dgl_bridge
from nbkit.dgl_bridge import unbridged
from support import mock_device
from support.dgl_cases import need_counters, plain, seed
from support.dgl_worker import on, on_accelerators

CPU = torch.device("cpu")


def typed_graph(dgl, idtype=torch.int64):
    rng, sizes = torch.manual_seed(0), {"a": 12, "b": 7, "c": 3}
    kinds = [("a", "r", "a"), ("b", "s", "a"), ("a", "t", "b"), ("c", "u", "b")]
    ends = {
        kind: tuple(torch.randint(sizes[end], (30,), generator=rng) for end in kind[::2])
        for kind in kinds
    }
    graph = dgl.heterograph(ends, sizes, idtype=idtype)
    graph.edges["r"].data["p"] = torch.arange(30.0) % 3
    graph.edges["s"].data["p"] = torch.arange(30.0) % 2
    for kind, size in sizes.items():
        graph.nodes[kind].data["x"] = torch.rand(size, 2, generator=rng)
    return graph


def edges_of(dgl, graph):
    """Each edge's id and ends, as the whole graph numbers them. The order is unspecified."""
    found = {}
    for kind in graph.canonical_etypes:
        src, dst = (ends.long() for ends in graph.edges(etype=kind))
        if graph.is_block:
            src = graph.srcnodes[kind[0]].data[dgl.NID][src]
            dst = graph.dstnodes[kind[2]].data[dgl.NID][dst]
        columns = plain([graph.edges[kind].data[dgl.EID], src, dst], graph.device)
        assert columns[0].dtype is graph.idtype
        found[kind] = sorted(zip(*(column.tolist() for column in columns)))
    return found, graph.ntypes, [graph.num_nodes(kind) for kind in graph.ntypes]


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    "options",
    [
        {"fanout": -1},
        {"fanout": 99, "edge_dir": "out"},
        {"fanout": {"r": -1, "s": 0, "t": 99, "u": -1}, "prob": "p"},
        {"fanout": -1, "replace": True, "exclude_edges": {("a", "r", "a"): range(15)}},
    ],
)
def test_a_determined_frontier_is_dgls(dgl, device, idtype, options):
    graph, nodes = typed_graph(dgl, idtype), {"a": [3, 1, 3], "b": [6, 0]}

    def sampled(graph):
        given = options.get("exclude_edges", {}).items()
        ids = {kind: torch.tensor(each, dtype=idtype).to(graph.device) for kind, each in given}
        return graph.sample_neighbors(nodes, **{**options, "exclude_edges": ids or None})

    with unbridged(), CPU:
        expected = edges_of(dgl, sampled(graph))
    frontier = sampled(graph.to(device))

    assert frontier.device == device
    assert edges_of(dgl, frontier) == expected
    assert torch.equal(frontier.nodes["a"].data["x"].cpu(), graph.nodes["a"].data["x"])


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("formats", [["coo"], ["csc"]])
def test_determined_blocks_are_dgls_and_give_its_layers_results(dgl, device, idtype, formats):
    graph = typed_graph(dgl, idtype)
    sampler = dgl.dataloading.NeighborSampler([-1, 99], prob="p", fused=False)
    layer = dgl.nn.HeteroGraphConv({kind: dgl.nn.SAGEConv(2, 2, "mean") for kind in graph.etypes})

    def results(graph):
        seeds = {"b": torch.tensor([6, 0], dtype=idtype).to(graph.device)}
        excluded = {("a", "t", "b"): torch.arange(9, dtype=idtype).to(graph.device)}
        inputs, outputs, blocks = sampler.sample(graph, seeds, excluded)
        assert outputs is seeds
        x = {kind: graph.nodes[kind].data["x"][ids.long()] for kind, ids in inputs.items()}
        for block in blocks:
            x = layer.to(graph.device)(block, x)
        return [edges_of(dgl, block) for block in blocks], x["b"].cpu()

    with unbridged(), CPU:
        expected = results(graph)
    actual = results(graph.formats(formats).to(device))

    assert actual[0] == expected[0]
    torch.testing.assert_close(actual[1], expected[1])


def test_a_block_serves_the_rest_of_dgl(dgl, programs, device):
    def uses(where):
        graph = programs.labelled(programs.random_graph()).to(where)
        block = dgl.dataloading.NeighborSampler([3]).sample(graph, torch.arange(9).to(where))[2][0]
        block.update_all(lambda e: {"m": e.src["x"]}, lambda n: {"y": n.mailbox["m"].sum(1)})
        narrow = block.int().to(where)
        return [
            block,
            pickle.loads(pickle.dumps(block)).to(where),
            block.cpu().to(where),
            narrow.edges(),
            narrow.out_degrees(),
            block.in_edges(torch.arange(2).to(where), "eid"),
            dgl.block_to_graph(block),
        ]

    seed(dgl)
    expected = plain(uses(CPU), CPU)
    seed(dgl)
    torch.testing.assert_close(plain(uses(device), device), expected)


@on("gpu")
def test_a_step_on_a_gpus_graph_copies_nothing_and_reads_once_a_hop(dgl, programs, device):
    need_counters(device)
    graph = programs.labelled(programs.random_graph()).to(device)
    layers = torch.nn.ModuleList(dgl.nn.SAGEConv(12, n, "mean") for n in (12, 12, 3)).to(device)
    sampler = dgl.dataloading.NeighborSampler([3, 3, 3])
    loader = dgl.dataloading.DataLoader(graph, torch.arange(30).to(device), sampler, batch_size=15)
    batches, waits = iter(loader), []

    def watch(operator, args, kwargs):
        if operator.overloadpacket.__name__ in ("nonzero", "bincount", "equal", "masked_select"):
            waits.append(operator)

    for _ in range(2):  # the first step uploads the graph and loads the kernels
        mock_device.copies.clear(), waits.clear()
        with mock_device.watching(watch):
            blocks = next(batches)[2]
            x = blocks[0].srcdata["x"]
            for layer, block in zip(layers, blocks):
                x = layer(block.int().to(device), x)
            x.sum().backward()

    assert (mock_device.copies, waits) == (Counter(reads=3), [])


def samples(dgl, device=CPU, draws=0, **options):
    """Two epochs in which every batch has the same seed node."""
    star = dgl.graph((torch.arange(1, 200), torch.zeros(199, dtype=torch.int64)))
    sampler, found = dgl.dataloading.NeighborSampler([4]), []
    loader = dgl.dataloading.DataLoader(star, [0] * 4, sampler, device, **options)
    for _ in range(2):
        for inputs, _, _ in loader:
            found.append(tuple(inputs.tolist()))
            torch.rand(draws)
    return found


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity", "ignore:This DataLoader will")
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seeder", ["dgl.seed", "torch.manual_seed"])
def test_either_seed_fixes_the_samples_and_no_two_batches_are_alike(
    dgl, native, monkeypatch, seeder, workers
):
    monkeypatch.setattr(dgl_bridge.sampling.seeds, "_seeded", None)
    reseed, found = dgl.seed if seeder == "dgl.seed" else torch.manual_seed, []
    for number in (1, 1, 2):
        reseed(number)
        found.append(samples(dgl, num_workers=workers))
    assert found[0] == found[1]
    assert len({*found[0], *found[2]}) == 16


@on_accelerators
@pytest.mark.parametrize("options", [{}, {"use_uva": True}, {"use_prefetch_thread": False}])
def test_a_thread_samples_the_hosts_graph_during_the_step(dgl, device, options):
    class Watched(dgl.dataloading.NeighborSampler):
        def sample(self, *args):
            threads.append(threading.current_thread())
            if len(threads) == 2:
                has_begun_the_next.set()
            return super().sample(*args)

    threads, has_begun_the_next = [], threading.Event()
    graph, sampler = dgl.rand_graph(9, 50), Watched([2])
    batches = iter(dgl.dataloading.DataLoader(graph, [0, 1], sampler, device, **options))

    assert next(batches)[2][0].device == device
    if "use_prefetch_thread" in options:
        assert threads == [threading.current_thread()]
    else:
        assert has_begun_the_next.wait(60)
    assert len(list(batches)) == 1


@on_accelerators
def test_the_threads_samples_are_those_of_the_cpu_whatever_the_step_draws(dgl, device):
    seed(dgl)
    expected = samples(dgl)
    seed(dgl)
    assert samples(dgl, device, draws=5) == expected


@on_accelerators
def test_dgls_seed_fixes_the_negative_edges_that_libdgl_draws(dgl, device):
    graph, negatives = dgl.rand_graph(99, 50), dgl.dataloading.negative_sampler.GlobalUniform(1)
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler([2]), negative_sampler=negatives
    )
    loader, found = (
        dgl.dataloading.DataLoader(graph, range(50), sampler, device, batch_size=25, use_uva=True),
        [],
    )
    for number in (1, 1, 2):
        dgl.seed(number)
        found.append([batch[2].ndata[dgl.NID].tolist() for batch in loader])
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    ("nodes", "fanout", "cause"), [([9], 2, "there are 9 nodes"), ([0], -3, "cannot be -3")]
)
def test_bad_seeds_and_fanouts_are_named(dgl, device, nodes, fanout, cause):
    graph = dgl.rand_graph(9, 50).to(device)
    with pytest.raises(NbkitError, match=cause):
        dgl.dataloading.NeighborSampler([fanout]).sample(graph, nodes)
