"""Code written for DGL 0.5 to 0.9, and DGL's data sets beside today's networkx and NumPy."""

import contextlib
import importlib
import inspect
import json
import pickle
import re

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

from nbkit import NbkitError
from nbkit.dgl_bridge.version import WRITTEN_FOR
from nbkit.hooks import notices
from support.dgl_cases import plain


def triangle(dgl):
    graph = dgl.graph(([0, 0, 1], [1, 2, 2]))
    graph.ndata["x"], graph.edata["w"] = torch.tensor([1.0, 2, 4]), torch.tensor([10.0, 20, 30])
    return graph


def test_old_message_functions_work_with_one_notice(dgl, monkeypatch, capsys):
    monkeypatch.setenv(notices.ANNOUNCED, "")
    from dgl.function import copy_edge, copy_src, src_mul_edge

    graph, sums = triangle(dgl), []
    for message in (copy_src(src="x", out="m"), copy_edge("w", "m"), src_mul_edge("x", "w", "m")):
        graph.update_all(message, dgl.function.sum("m", "h"))
        sums.append(graph.ndata["h"].tolist())

    assert sums == [[0, 1, 3], [0, 10, 50], [0, 10, 80]]
    assert capsys.readouterr().err.count("is deprecated") == 1


def test_old_graph_methods_modules_and_keywords(dgl):
    from dgl.transform import add_self_loop

    graph = triangle(dgl)
    by_source = [[0, 1, 1], [0, 0, 1], [0, 0, 0]]

    assert graph.adjacency_matrix_scipy().toarray().tolist() == by_source
    assert graph.adj(scipy_fmt="coo").toarray().tolist() == by_source
    assert graph.adjacency_matrix().to_dense().tolist() == by_source
    assert graph.adj_sparse("csr")[0].tolist() == [0, 2, 3, 3]
    assert (graph.in_degree(2), graph.out_degree(2), graph.edge_id(1, 2)) == (2, 0, 2)
    assert (graph.has_node(3), graph.has_edge_between(0, 1)) == (False, True)
    assert graph.edge_subgraph([0], preserve_nodes=True).num_nodes() == 3
    assert not dgl.batch_hetero([graph, graph], node_attrs=None).ndata
    assert add_self_loop is dgl.add_self_loop
    assert dgl.transform.add_self_loop(graph).num_edges() == 6
    graph.add_edge(2, 0)
    assert graph.num_edges() == 4


OLD_MATRICES = [
    lambda graph, transpose: graph.adj(transpose).to_dense(),
    lambda graph, transpose: graph.adjacency_matrix(transpose=transpose).to_dense(),
    lambda graph, transpose: graph.adjacency_matrix_scipy(transpose).toarray(),
]


@pytest.mark.parametrize("matrix", OLD_MATRICES)
@pytest.mark.parametrize(("version", "by_source"), [("0.5.3", True), ("0.6", True), ("0.7", False)])
def test_transpose_means_what_it_meant_in_the_named_dgl(
    dgl, monkeypatch, matrix, version, by_source
):
    monkeypatch.setenv(WRITTEN_FOR, version)
    graph = dgl.graph(([0], [1]))

    assert matrix(graph, by_source).tolist() == [[0, 1], [0, 0]]
    assert matrix(graph, not by_source).tolist() == [[0, 0], [1, 0]]
    assert graph.adj().is_sparse
    assert graph.adj().to_dense().tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("matrix", OLD_MATRICES)
@pytest.mark.parametrize("transpose", [False, True])
def test_with_no_dgl_named_transpose_is_refused_unless_both_meanings_agree(dgl, matrix, transpose):
    assert matrix(dgl.graph(([0, 1], [1, 0])), transpose).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(NbkitError, match=r"(?s)transpose=.*--dgl-version"):
        matrix(dgl.graph(([0, 1, 1], [1, 0, 0])), transpose)


def test_arguments_keep_their_old_positions(dgl):
    graph, loading = dgl.add_self_loop(triangle(dgl), "_E"), dgl.dataloading
    _, attention = dgl.nn.GATConv(1, 2, 1)(graph, torch.ones(3, 1), True)
    samplers = [loading.NeighborSampler([1], *old) for old in ([True, True], ["in", None, True])]
    layer = dgl.nn.RelGraphConv(1, 1, 3, "basis", 2, True, None, True, True, 0.25)

    assert (graph.add_self_loop("_E").num_edges(), len(attention)) == (9, 6)
    assert [(s.replace, s.edge_dir, s.prob) for s in samplers] == [(True, "in", None)] * 2
    assert loading.MultiLayerFullNeighborSampler(2, True).fanouts == [-1, -1]
    assert [part.tolist() for part in graph.edge_ids([0], [2], None, True)] == [[0], [2], [1]]
    assert layer.dropout.p == 0.25


@pytest.mark.parametrize(
    ("version", "options", "regularizer"),
    [
        ("", {"num_bases": 3}, None),
        ("", {"num_bases": 2, "regularizer": None}, None),
        ("2.1", {"num_bases": 2}, None),
        ("", {"num_bases": 2, "low_mem": False}, "basis"),
        ("0.7", {"num_bases": 2}, "basis"),
        ("0.7", {"regularizer": "basis", "num_bases": -1}, None),
    ],
)
def test_relgraphconv_has_the_default_of_its_day(dgl, monkeypatch, version, options, regularizer):
    monkeypatch.setenv(WRITTEN_FOR, version)
    assert dgl.nn.RelGraphConv(1, 1, 3, **options).linear_r.regularizer == regularizer


def test_relgraphconvs_bases_are_not_ignored_in_silence(dgl, monkeypatch):
    monkeypatch.delenv(WRITTEN_FOR, raising=False)
    with pytest.raises(NbkitError, match=r"--dgl-version") as refusal:
        dgl.nn.RelGraphConv(1, 1, 3, num_bases=2)
    assert refusal.value.finding.code == "dgl-ambiguous"


@pytest.mark.parametrize("base", ["MultiLayerNeighborSampler", "MultiLayerFullNeighborSampler"])
@pytest.mark.parametrize("method", ["sample_frontier", "sample_blocks"])
def test_a_subclass_of_a_neighbor_sampler_chooses_its_own_edges(dgl, base, method):
    def sample_frontier(self, block_id, g, seed_nodes):
        frontier = parent.sample_frontier(self, block_id, g, seed_nodes)
        return dgl.edge_subgraph(frontier, frontier.edata["w"] < 25, preserve_nodes=True)

    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        return [dgl.to_block(sample_frontier(self, 0, g, seed_nodes), seed_nodes)]

    parent = getattr(dgl.dataloading, base)
    sampler = type("Past", (parent,), {method: locals()[method]})(1 if "Full" in base else [9])

    [(inputs, _, [block])] = dgl.dataloading.NodeDataLoader(triangle(dgl), [2], sampler)

    assert (inputs.tolist(), block.edata["w"].tolist()) == ([2, 0], [20])


def test_old_loaders_and_samplers(dgl, device):
    class Everyone(dgl.dataloading.BlockSampler):
        def __init__(self):
            super().__init__(2, return_eids=True)

        def sample_frontier(self, block_id, g, seed_nodes):
            return dgl.in_subgraph(g, seed_nodes)

    loading = dgl.dataloading
    samplers = [
        Everyone(),
        loading.MultiLayerNeighborSampler([None, None], return_eids=True),
        loading.MultiLayerFullNeighborSampler(n_layers=2, return_eids=True),
    ]
    for sampler in samplers:
        options = {"device": device, "batch_size": 1}
        nodes = loading.NodeDataLoader(triangle(dgl), np.array([2]), sampler, **options)
        negatives = loading.negative_sampler.Uniform(3)
        edges = loading.EdgeDataLoader(
            triangle(dgl), [2], sampler, exclude="self", negative_sampler=negatives, **options
        )

        ((inputs, outputs, blocks),) = nodes
        ((_, positive, negative, hiding),) = edges

        assert (sorted(inputs.tolist()), plain(outputs, device).tolist()) == ([0, 1, 2], [2])
        assert sorted(blocks[1].edata["w"].tolist()) == [20, 30]
        assert (positive.num_edges(), negative.num_edges()) == (1, 3)
        assert sorted(hiding[1].edata[dgl.EID].tolist()) == [0, 1]


@pytest.mark.parametrize("regularizer", [None, "basis"])
@pytest.mark.parametrize("self_loop", [False, True])
def test_relgraphconv_takes_node_ids_as_one_hot_features(dgl, device, regularizer, self_loop):
    graph = triangle(dgl).to(device)
    options = {"self_loop": self_loop, "layer_norm": True, "activation": torch.tanh}
    layer = dgl.nn.RelGraphConv(5, 4, 3, regularizer, 2, **options).to(device)
    ids, types = torch.tensor([4, 0, 2]).to(device), torch.tensor([1, 2, 2]).to(device)

    def results(features, types):
        hidden = layer(graph, features, types, graph.edata["w"][:, None])
        return plain([hidden, *torch.autograd.grad(hidden[:, 0].sum(), layer.parameters())], device)

    expected = results(torch.eye(5).to(device)[ids], types)
    torch.testing.assert_close(results(ids, types), expected)
    torch.testing.assert_close(results(ids, [0, 1, 2]), expected)  # the edges of each type


def test_relgraphconv_refuses_node_ids_that_it_cannot_look_up(dgl):
    graph, types = triangle(dgl), torch.tensor([0, 0, 1])

    with pytest.raises(ValueError, match="bdd"):
        dgl.nn.RelGraphConv(4, 4, 2, "bdd", 2)(graph, torch.arange(3), types)
    with pytest.raises(IndexError):
        dgl.nn.RelGraphConv(4, 4, 2, self_loop=False)(graph, torch.tensor([4, 0, 0]), types)


@pytest.mark.parametrize(
    ("code", "kind", "replacement"),
    [
        ("dgl.bipartite", AttributeError, "dgl.heterograph"),
        ("from dgl import bipartite", ImportError, "dgl.heterograph"),
        ("from dgl.contrib.data import load_data", ImportError, "dgl.data"),
        ("dgl.rand_graph(2, 1).recv", AttributeError, "send_and_recv"),
    ],
)
def test_a_name_with_no_equivalent_says_what_replaced_it(dgl, code, kind, replacement):
    with pytest.raises(kind, match=f"(?s)was removed from DGL.*{replacement}"):
        exec(code, {"dgl": dgl})


def test_the_table_hides_nothing_that_dgl_has(dgl):
    legacy = importlib.import_module("nbkit.dgl_bridge.legacy.restore")
    from nbkit.dgl_bridge import unbridged

    with unbridged():
        names = [(path, name) for path, names in legacy.NAMES.items() for name in names]
        there = [name for path, name in names if hasattr(legacy._find(path), name)]

    assert set(there) <= {"transform"}  # a submodule, once it has been imported
    assert not hasattr(dgl, "never_there")


def test_the_citation_sets_have_their_old_attributes(dgl, tmp_path):
    (raw := tmp_path / "cora_v2").mkdir()
    x, y = sp.csr_matrix(np.ones((520, 3), np.float32)), np.eye(2)[np.arange(520) % 2]
    ring = {n: [(n + 1) % 520] for n in range(520)}
    parts = {"x": x[:8], "y": y[:8], "allx": x[:510], "ally": y[:510], "tx": x[510:], "ty": y[510:]}
    for name, part in {**parts, "graph": ring}.items():
        (raw / f"ind.cora_v2.{name}").write_bytes(pickle.dumps(part))
    (raw / "ind.cora_v2.test.index").write_text("\n".join(map(str, range(510, 520))))

    class Cora(dgl.data.CoraGraphDataset):
        raw_path = str(raw)

    data = Cora(raw_dir=str(tmp_path), verbose=False)

    assert (data.features.shape, data.labels[:3].tolist()) == ((520, 3), [0, 1, 0])
    assert [mask.sum() for mask in (data.train_mask, data.val_mask, data.test_mask)] == [8, 500, 10]
    data.graph.add_edge(0, 0)
    assert dgl.from_networkx(data.graph).num_edges() == 2 * 520 + 1


def test_ppi_reads_the_files_of_an_older_networkx(dgl, tmp_path):
    (raw := tmp_path / "ppi").mkdir()
    graph = {"directed": True, "multigraph": False, "nodes": [{"id": n} for n in range(3)]}
    (raw / "test_graph.json").write_text(
        json.dumps({**graph, "links": [{"source": 0, "target": 1}]})
    )
    arrays = {"labels": np.ones((3, 121)), "feats": np.ones((3, 50)), "graph_id": [23, 23, 24]}
    for name, array in arrays.items():
        np.save(raw / f"test_{name}.npy", array)

    class Ppi(dgl.data.PPIDataset):
        raw_path = save_path = str(raw)

    data = Ppi("test", raw_dir=str(tmp_path))

    assert ([graph.num_edges() for graph in data], data.features.shape) == ([1, 0], (3, 50))


def test_graphs_come_from_todays_networkx_and_scipy(dgl):
    two_sides = nx.DiGraph()
    two_sides.add_nodes_from([(0, {"bipartite": 0}), (1, {"bipartite": 1})])
    two_sides.add_edge(0, 1, id=np.array([0]))

    path = dgl.from_scipy(nx.to_scipy_sparse_array(nx.path_graph(3)))
    pair = dgl.bipartite_from_networkx(two_sides, "u", "e", "v", edge_id_attr_name="id")

    assert (path.in_degrees().tolist(), pair.num_edges()) == ([1, 2, 1], 1)


def test_subgraphx_runs_on_todays_numpy(dgl):
    class Sum(torch.nn.Module):
        def forward(self, graph, x):
            return torch.stack([x.sum(), -x.sum()])[None]

    graph = dgl.to_bidirected(dgl.graph(([0, 1, 2], [1, 2, 3])))
    explainer = dgl.nn.SubgraphX(Sum(), num_hops=1, num_rollouts=2, node_min=2, shapley_steps=2)

    assert len(explainer.explain_graph(graph, torch.ones(4, 1), target_class=0)) == 2


def test_every_old_name_of_a_module_works_or_names_its_replacement(dgl):
    legacy = importlib.import_module("nbkit.dgl_bridge.legacy.restore")
    rows = [(f"import {module}", old) for module, old in legacy.MODULES.items()]
    for path, names in legacy.NAMES.items():
        if inspect.ismodule(legacy._find(path)):
            rows += [(f"from {path} import {name}", old) for name, old in names.items()]

    for code, old in rows:
        refused = pytest.raises(ImportError, match=re.escape(old.now))
        with contextlib.nullcontext() if old.get else refused:
            exec(code, {})


def test_names_keep_working_from_the_modules_that_defined_them(dgl):
    from dgl.function.message import copy_src
    from dgl.geometry.pytorch import FarthestPointSampler
    from dgl.sparse import _gspmm

    graph, x = dgl.graph(([0, 1], [1, 1])), torch.tensor([[1.0], [2.0]])
    graph.ndata["x"] = x
    graph.apply_edges(copy_src("x", "m"), inplace=False)
    points = torch.tensor([[[0.0], [1.0], [9.0]]])

    assert graph.edata["m"].tolist() == [[1], [2]]
    assert _gspmm(graph._graph, "copy_lhs", "sum", x, None)[0].tolist() == [[0], [3]]
    assert FarthestPointSampler(2)(points, start_idx=0).tolist() == [[0, 2]]
    assert dgl.in_subgraph(g=graph, nodes=[1]).num_edges() == 2
