"""Each sample is checked against the DGL graph that GraphBolt's was made from."""

import importlib
from collections import Counter
from functools import partial

import pytest
import torch

from nbkit.errors import NbkitError
from support import mock_device
from support.dgl_worker import MOCK_NPU, on

BUYS, BOUGHT, FOLLOWS = "user:buys:item", "item:bought-by:user", "user:follows:user"


def graphbolt():
    return importlib.import_module("dgl.graphbolt")


def random_edges(num_src, num_dst, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randint(n, (count,), generator=generator) for n in (num_src, num_dst))


def plain(dgl):
    g = dgl.graph(random_edges(30, 28, 150), num_nodes=30)
    return g, graphbolt().from_dglgraph(g, is_homogeneous=True, include_original_edge_id=True)


def typed(dgl):
    buys = random_edges(12, 9, 50)
    edges = {BUYS: buys, BOUGHT: buys[::-1], FOLLOWS: random_edges(12, 12, 30, seed=1)}
    g = dgl.heterograph({tuple(name.split(":")): ends for name, ends in edges.items()})
    return g, graphbolt().from_dglgraph(g, include_original_edge_id=True)


def batches_of(seeds, batch_size=8, **options):
    gb = graphbolt()
    if isinstance(seeds, dict):
        items = gb.HeteroItemSet({kind: gb.ItemSet(ids, "seeds") for kind, ids in seeds.items()})
    else:
        items = gb.ItemSet(seeds, names="seeds")
    return gb.ItemSampler(items, batch_size, **options)


def numbered(*keys):
    """A store in which row i of each feature is i."""
    gb = graphbolt()
    rows = torch.arange(200.0)[:, None]
    return gb.BasicFeatureStore({(*key, "id"): gb.TorchBasedFeature(rows) for key in keys})


def of_type(ids, kind):
    return (ids[kind] if isinstance(ids, dict) else ids).cpu().long()


def true_edges(dgl, g, batch):
    """Each block's edges by type, as original pairs, once they are found to be the graph's."""
    layers = []
    for block, subgraph in zip(batch.blocks, batch.sampled_subgraphs):
        layers.append({})
        for etype in g.canonical_etypes:
            u, v = (ends.cpu().long() for ends in block.edges(etype=etype))
            src = of_type(subgraph.original_row_node_ids, etype[0])[u].tolist()
            dst = of_type(subgraph.original_column_node_ids, etype[2])[v].tolist()
            ids = block.edges[etype].data[dgl.EID].cpu()
            assert [ends[ids].tolist() for ends in g.edges(etype=etype)] == [src, dst]
            layers[-1][":".join(etype)] = list(zip(src, dst))
    return layers


@pytest.mark.parametrize("route", ["copy last", "copy first", "graph on the device"])
def test_two_full_layers_give_what_the_whole_graph_gives(dgl, device, route):
    gb, (g, graph), store = graphbolt(), plain(dgl), numbered(("node", None), ("edge", None))
    step = dgl.ops.u_mul_e_sum
    x, w = torch.arange(30.0)[:, None], torch.arange(150.0)[:, None]
    expected = step(g, step(g, x, w), w)
    if route == "graph on the device":
        graph, store = graph.to(device), store.to(device)
    pipe = batches_of(30, shuffle=True)
    pipe = pipe if route == "copy last" else pipe.copy_to(device)
    pipe = pipe.sample_neighbor(graph, [-1, -1]).fetch_feature(store, ["id"], ["id"])
    seen = []

    for batch in gb.DataLoader(pipe.copy_to(device) if route == "copy last" else pipe):
        h = batch.node_features["id"]
        for block, features in zip(batch.blocks, batch.edge_features):
            h = step(block, h, features["id"])
        assert h.device.type == batch.seeds.device.type == torch.device(device).type
        torch.testing.assert_close(h.cpu(), expected[batch.seeds.cpu()])
        seen += batch.seeds.tolist()

    assert sorted(seen) == list(range(30)) != seen


@pytest.mark.parametrize("deduplicate", [True, False])
def test_a_node_has_its_fanout_or_all_its_edges(dgl, deduplicate):
    g, graph = plain(dgl)

    for batch in batches_of(30).sample_neighbor(graph, [2, 4], deduplicate=deduplicate):
        true_edges(dgl, g, batch)
        for block, subgraph, most in zip(batch.blocks, batch.sampled_subgraphs, [2, 4]):
            degrees = g.in_degrees(subgraph.original_column_node_ids).clamp(max=most)
            assert block.in_degrees().tolist() == degrees.tolist()
        assert (len(batch.input_nodes.unique()) == len(batch.input_nodes)) == deduplicate


@pytest.mark.parametrize("fanout", [[3], [1, 2, 0]])
def test_a_heterograph_has_one_fanout_in_all_or_one_for_each_type(dgl, device, fanout):
    (g, graph), store = typed(dgl), numbered(("node", "item"))
    pipe = batches_of({"user": 12, "item": 9}).copy_to(device)
    pipe = pipe.sample_neighbor(graph, [torch.tensor(fanout)] * 2)

    for batch in graphbolt().DataLoader(pipe.fetch_feature(store, {"item": ["id"]})):
        last = true_edges(dgl, g, batch)[-1]
        assert (
            batch.node_features["item", "id"][:, 0].tolist() == batch.input_nodes["item"].tolist()
        )
        for ntype, ids in batch.seeds.items():
            into = [etype for etype in graph.edge_type_to_id if etype.endswith(ntype)]
            for node in ids.tolist():
                found = [Counter(v for _, v in last[etype])[node] for etype in into]
                degrees = [g.in_degrees(node, etype.split(":")[1]) for etype in into]
                if len(fanout) == 1:
                    assert sum(found) == min(sum(degrees), 3)
                else:
                    limits = [fanout[graph.edge_type_to_id[etype]] for etype in into]
                    assert found == list(map(min, degrees, limits))


def test_weights_follow_their_edges(dgl):
    g, _ = plain(dgl)
    g.edata["p"] = (g.edges()[0] % 2).float()
    graph = graphbolt().from_dglgraph(g, is_homogeneous=True)

    sources = graph.sample_neighbors(torch.arange(30), [3], probs_name="p").sampled_csc.indices

    assert len(sources) > 30
    assert (sources % 2 == 1).all()


@pytest.mark.parametrize("has_types", [False, True])
def test_link_prediction_hides_exactly_its_seeds_and_their_reverses(dgl, device, has_types):
    gb, (g, graph) = graphbolt(), (typed if has_types else plain)(dgl)
    kind, reverse = (BUYS, BOUGHT) if has_types else ("_N:_E:_N",) * 2
    positive = torch.stack(g.edges(etype=kind.split(":")[1]), dim=1)[:5]
    pipe = batches_of({kind: positive} if has_types else positive).copy_to(device)
    pipe = pipe.sample_uniform_negative(graph, 2).sample_neighbor(graph, [-1])
    pipe = pipe.transform(lambda batch: batch)  # so that the exclusion is done on the device

    (batch,) = gb.DataLoader(pipe.exclude_seed_edges(True, {BUYS: BOUGHT}))

    seeds, (subgraph,) = of_type(batch.seeds, kind), batch.sampled_subgraphs
    assert seeds[:5].tolist() == positive.tolist()
    assert seeds[:, 0].tolist() == positive[of_type(batch.indexes, kind), 0].tolist()
    assert of_type(batch.labels, kind).tolist() == [1] * 5 + [0] * 10
    for end, ntype in enumerate(kind.split(":")[::2]):
        nodes = of_type(subgraph.original_column_node_ids, ntype)
        assert nodes[of_type(batch.compacted_seeds, kind)[:, end]].equal(seeds[:, end])
    hidden = {(kind, u, v) for u, v in seeds.tolist()} | {
        (reverse, v, u) for u, v in seeds.tolist()
    }
    for name, pairs in true_edges(dgl, g, batch)[0].items():
        _, relation, ntype = name.split(":")
        src, dst = g.in_edges(of_type(subgraph.original_column_node_ids, ntype), etype=relation)
        expected = [pair for pair in zip(src.tolist(), dst.tolist()) if (name, *pair) not in hidden]
        assert sorted(pairs) == sorted(expected)


@on(MOCK_NPU)
@pytest.mark.parametrize("in_a_loader", [True, False])
def test_no_batch_is_read_back_from_the_device(dgl, device, in_a_loader):
    gb, (g, graph) = graphbolt(), plain(dgl)
    if in_a_loader:
        pipe = batches_of(torch.stack(g.edges(), dim=1)[:16]).copy_to(device)
        pipe = pipe.sample_uniform_negative(graph, 1).sample_neighbor(graph, [2, 2])
        pipe = pipe.transform(partial(gb.exclude_seed_edges, include_reverse_edges=True))
    else:
        pipe = batches_of(16).copy_to(device).sample_neighbor(graph, [2, 2])
    pipe = pipe.fetch_feature(numbered(("node", None)), ["id"])
    mock_device.copies.clear()

    blocks = [batch.blocks[0] for batch in (gb.DataLoader(pipe) if in_a_loader else pipe)]

    assert [block.device.type for block in blocks] == ["npu", "npu"]
    assert {*mock_device.copies} == {"uploads"}


@on(MOCK_NPU)
def test_a_graph_made_on_an_npu_is_downloaded_once(dgl, device):
    indptr, indices = torch.arange(31, device=device), torch.arange(30, device=device).flip(0)
    weights = {"p": torch.ones(30, device=device)}
    graph = graphbolt().fused_csc_sampling_graph(indptr, indices, edge_attributes=weights)
    mock_device.copies.clear()

    batches = list(batches_of(30, 1).sample_neighbor(graph, [1], prob_name="p"))

    assert mock_device.copies["downloads"] == 3
    assert [batch.input_nodes.tolist() for batch in batches] == [[i, 29 - i] for i in range(30)]


def test_workers_change_no_batch_and_see_updated_features(dgl):
    gb, (_, graph) = graphbolt(), plain(dgl)

    def two_epochs(**options):
        gb.seed(3)
        store = numbered(("node", None))
        pipe = batches_of(30, shuffle=True).sample_neighbor(graph, [2]).fetch_feature(store, ["id"])
        loader = gb.DataLoader(pipe, **options)
        first = [batch.node_features["id"][:, 0].tolist() for batch in loader]
        store.update("node", None, "id", store.read("node", None, "id") + 1000)
        return first, [(batch.node_features["id"][:, 0] - 1000).tolist() for batch in loader]

    first, second = two_epochs()

    assert first != second
    assert two_epochs(num_workers=2) == (first, second)


def test_items_are_cut_across_types(dgl):
    gb, names = graphbolt(), ("seeds", "labels")
    sets = {
        kind: gb.ItemSet((torch.arange(n), -torch.arange(n)), names)
        for kind, n in zip("ab", (3, 4))
    }

    batches = list(gb.ItemSampler(gb.HeteroItemSet(sets), 2, drop_last=True))

    labels = [{kind: ids.tolist() for kind, ids in batch.labels.items()} for batch in batches]
    assert labels == [{"a": [0, -1]}, {"a": [-2], "b": [0]}, {"b": [-1, -2]}]


def test_a_layer_is_given_to_pyg_as_to_dgl(dgl):
    (batch,) = batches_of(5).sample_neighbor(plain(dgl)[1], [2])

    (x, x_dst), edge_index, size = batch.sampled_subgraphs[0].to_pyg(batch.input_nodes)

    assert edge_index.equal(torch.stack(batch.blocks[0].edges()).long())
    assert (x_dst.tolist(), size) == ([0, 1, 2, 3, 4], (len(x), 5))


def test_caches_and_pinning_have_one_notice(dgl, capsys, monkeypatch):
    gb, store = graphbolt(), numbered(("node", None))
    monkeypatch.setenv("NBKIT_DGL_ANNOUNCED", "")
    store["node", None, "id"] = gb.gpu_cached_feature(store["node", None, "id"], 1024)
    pipe = batches_of(4).sample_neighbor(plain(dgl)[1].pin_memory_(), [2], asynchronous=True)

    (batch,) = pipe.fetch_feature(store.pin_memory_(), ["id"])

    assert batch.node_features["id"][:, 0].tolist() == batch.input_nodes.tolist()
    assert "".join(capsys.readouterr()).count("The results are equivalent") == 1


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda gb, g: gb.DistributedItemSampler([], 2), "distributed sampling, so .*ItemSampler"),
        (lambda gb, g: batches_of(3).sample_neighbor(g, [1], cooperative=True), "distributed"),
        (lambda gb, g: batches_of(3).sample_layer_neighbor(g, [1]), "layer sampling"),
        (lambda gb, g: g.temporal_sample_neighbors(), "temporal sampling"),
        (lambda gb, g: gb.impl.GPUGraphCache(), "internals"),
        (lambda gb, g: [*gb.DataLoader(batches_of(3).sample_neighbor(g, [1]), 1)], "node types"),
        (lambda gb, g: gb.ItemSampler(torch.arange(3), 2), "ItemSet"),
        (lambda gb, g: [*batches_of(3).sample_neighbor(g, [1])], "has node types"),
        (lambda gb, g: [*batches_of({"shop": 3}).sample_neighbor(g, [1])], "no node type 'shop'"),
        (lambda gb, g: [*batches_of({"item": 10}, 10).sample_neighbor(g, [1])], "'item' seeds"),
        (lambda gb, g: [*batches_of({"item": 3}).sample_neighbor(g, [[1, 2]])], "2 fan-outs"),
        (lambda gb, g: [*batches_of({"item": 3}).sample_uniform_negative(g, 1)], "needs edges"),
    ],
)
def test_a_refusal_names_its_cause(dgl, use, cause):
    with pytest.raises(NbkitError, match=cause):
        use(graphbolt(), typed(dgl)[1])
