"""What must hold of the bridge on any device."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nbkit import NbkitError
from nbkit.dgl_bridge import unbridged
from support import mock_device
from support.dgl_cases import agree, need_counters, plain, seed
from support.dgl_worker import on_accelerators, with_dgls_kernels_too

PROGRAMS = "lightgcn gcn gat rgcn heterogeneous_sage user_defined_functions sampled_sage"
PROGRAMS += " link_prediction batched_gin"


@pytest.mark.versions
@pytest.mark.parametrize("name", PROGRAMS.split())
def test_a_program_has_the_losses_of_native_dgl(dgl, programs, device, name):
    def losses(where):
        found = list(getattr(programs, name)(where))
        assert len(set(found)) == programs.STEPS
        return found

    agree(dgl, device, losses)


def round_trip(graph):
    file = io.BytesIO()
    torch.save(graph, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


CALLS = {
    "degrees": lambda dgl, g: (g.in_degrees(), g.out_degrees(), g.in_degrees([3, 1])),
    "edges": lambda dgl, g: (g.edges(form="all"), g.in_edges([1, 2]), g.edge_ids([4], [4])),
    "subgraphs": lambda dgl, g: (g.subgraph([5, 1, 7]), dgl.edge_subgraph(g, [9, 2])),
    "khop": lambda dgl, g: dgl.khop_in_subgraph(g, [0], 2),
    "block": lambda dgl, g: dgl.to_block(dgl.in_subgraph(g, [1, 2])),
    "transforms": lambda dgl, g: (dgl.reverse(g), dgl.remove_self_loop(g), dgl.GCNNorm()(g)),
    "edit": lambda dgl, g: dgl.add_edges(dgl.remove_nodes(g, [0]), [1], [2]).in_degrees(),
    "unbatch": lambda dgl, g: dgl.unbatch(dgl.batch([g, dgl.reverse(g)])),
    "readout": lambda dgl, g: (
        dgl.softmax_nodes(b := dgl.batch([g, g]), "x"),
        dgl.max_nodes(b, "x"),
    ),
    "pickle": lambda dgl, g: (pickle.loads(pickle.dumps(g)), copy.deepcopy(g), round_trip(g)),
    "only csc": lambda dgl, g: dgl.ops.copy_u_sum(g.formats("csc"), g.ndata["x"]),
    "knn": lambda dgl, g: dgl.ops.copy_u_sum(  # the order of a node's neighbours is not promised
        dgl.knn_graph(g.ndata["x"], 3, algorithm="bruteforce"), g.ndata["x"]
    ),
}


@pytest.mark.versions
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_the_graph_api_answers_on_the_graphs_device(dgl, programs, device, name, idtype):
    def call(where):
        return CALLS[name](dgl, programs.labelled(programs.random_graph(idtype=idtype)).to(where))

    agree(dgl, device, call)


def test_heterographs_are_sliced_flattened_and_normalised_across_relations(dgl, programs, device):
    def call(where):
        graph = programs.shop().to(where)
        logits = {r: torch.randn(90, 2).to(where).requires_grad_() for r in graph.canonical_etypes}
        weights = dgl.ops.edge_softmax(graph, logits)
        weights["buyer", "buys", "good"].square().sum().backward()
        gradients = [part.grad for part in logits.values()]
        return graph[:, :, "good"], dgl.to_homogeneous(graph), weights, gradients

    agree(dgl, device, call)


@given(
    edges=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=12),
    message=st.sampled_from(["u_mul_e", "u_add_v", "e_sub_v", "u_dot_v", "v_div_e", "u_div_e"]),
    reduce=st.sampled_from(["sum", "mean", "max", "min"]),
    shapes=st.sampled_from([((), ()), ((3,), (3,)), ((2, 3), (1, 3)), ((3,), (2, 3))]),
)
def test_built_in_functions_and_their_gradients_are_dgls(
    dgl, device, edges, message, reduce, shapes
):
    def call(where):
        ends = torch.tensor(edges, dtype=torch.int64).view(-1, 2).unbind(1)
        block = dgl.create_block(ends, 4, 5).to(where)
        frames = {"u": block.srcdata, "e": block.edata, "v": block.dstdata}
        rows, operands = {"u": 4, "e": len(edges), "v": 5}, []
        for field, at, shape in zip("ab", message[::6], shapes):
            operands.append((torch.rand(rows[at], *shape) + 1).to(where).requires_grad_())
            frames[at][field] = operands[-1]
        block.update_all(
            getattr(dgl.function, message)("a", "b", "m"), getattr(dgl.function, reduce)("m", "h")
        )
        out = block.dstdata["h"]
        return out, torch.autograd.grad(out.sin().sum(), operands) if edges else ()

    agree(dgl, device, call)


def test_a_saved_graph_loads_in_native_dgl(dgl, programs, device, tmp_path):
    graph = programs.labelled(programs.random_graph())
    dgl.save_graphs(str(tmp_path / "graph.bin"), [graph.to(device)])

    with unbridged():
        (loaded,), _ = dgl.load_graphs(str(tmp_path / "graph.bin"))

    assert_close(plain(loaded, graph.device), plain(graph, graph.device))


def test_a_pickle_holds_nothing_of_nbkit(dgl, programs, device):
    graph = dgl.batch([programs.labelled(programs.random_graph()) for _ in "ab"]).to(device)
    dgl.ops.copy_u_sum(graph, graph.ndata["x"]), dgl.sum_nodes(graph, "x")

    assert b"nbkit" not in pickle.dumps(graph)


def test_what_is_cached_is_safe_from_the_caller_and_from_inference_mode(dgl, programs, device):
    def call(where):
        graph, types = programs.random_graph().to(where), torch.randint(2, (360,)).to(where)
        layer = dgl.nn.RelGraphConv(12, 12, 2).to(where)
        x = torch.randn(60, 12).to(where).requires_grad_()
        with torch.no_grad() if where.type != "cpu" else torch.inference_mode():
            layer(graph, x, types)
        graph.in_degrees().zero_()
        types.clamp_(max=0)
        layer(graph, x, types).square().mean().backward()
        return x.grad, graph.in_degrees()

    agree(dgl, device, call)


@with_dgls_kernels_too
def test_a_node_without_edges_gives_its_gradient_to_no_one(dgl, device):
    x = torch.tensor([1.0, 2.0, 3.0, 4.0], device=device, requires_grad=True)

    dgl.ops.copy_u_max(dgl.graph(([2], [1]), num_nodes=4).to(device), x).sum().backward()

    assert x.grad.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
@with_dgls_kernels_too
def test_an_empty_first_relation_does_not_silence_the_others(dgl, device, reduce):
    graph = dgl.heterograph({("n", "a", "n"): ([], []), ("n", "b", "n"): ([0, 1], [1, 0])})
    graph = graph.to(device)
    graph.ndata["x"] = torch.tensor([[-1.0], [2.0]], device=device)

    graph.update_all(dgl.function.copy_u("x", "m"), getattr(dgl.function, reduce)("m", "h"))
    graph.apply_edges(dgl.function.u_mul_v("x", "x", "p"))

    assert graph.ndata["h"].tolist() == [[2], [-1]]
    assert graph.edges["b"].data["p"].tolist() == [[-2], [-2]]


def test_autocast_runs_attention_in_the_lower_precision(dgl, programs, device):
    seed(dgl)
    graph, layer = programs.random_graph().to(device), dgl.nn.GATConv(12, 4, 2, bias=False)
    layer, x = layer.to(device), torch.randn(60, 12).to(device)

    with torch.autocast(device.type, dtype=torch.bfloat16):
        out = layer(graph, x)
    out.sum().backward()

    assert (out.dtype, layer.fc.weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_close(out.float().cpu(), layer(graph, x).cpu(), atol=0.1, rtol=0.05)


def test_adj_is_the_matrix_that_scipy_makes(dgl, device):
    src, dst, weights = [2, 0, 2, 0], [1, 3, 0, 1], [1.0, 2.0, 3.0, 4.0]
    expected = scipy.sparse.coo_matrix((weights, (src, dst)), (3, 4), dtype=np.float32)
    graph = dgl.heterograph({("user", "has", "item"): (src, dst)}).to(device)
    graph.edata["w"], x = torch.tensor(weights, device=device), torch.randn(4, 2)

    offsets, columns, places = graph.adj().csr()
    by_column = graph.adj().csc()

    parts = graph.edata["w"][places], columns, offsets
    rebuilt = scipy.sparse.csr_matrix(tuple(part.cpu().numpy() for part in parts), (3, 4))
    assert (rebuilt != expected).nnz == 0
    assert by_column[0].tolist() == expected.tocsc().indptr.tolist()
    assert graph.adj().to_dense().tolist() == expected.sign().toarray().tolist()
    assert_close((graph.adj() @ x.to(device)).cpu().numpy(), expected.sign() @ x.numpy())


def test_a_mistake_is_a_dgl_error_that_names_it(dgl, device):
    graph = dgl.graph(([0], [1])).to(device)

    with pytest.raises(dgl.DGLError, match="has 5 rows") as raised:
        dgl.ops.copy_u_sum(graph, torch.ones(5, 2, device=device))

    assert isinstance(raised.value, NbkitError)


@pytest.mark.parametrize("name", PROGRAMS.split()[:5])
@on_accelerators
def test_a_full_graph_step_copies_nothing(programs, device, name):
    need_counters(device)
    steps = getattr(programs, name)(device)
    next(steps)
    assert mock_device.copies["uploads"] > 0
    mock_device.copies.clear()

    next(steps)

    assert (mock_device.copies["uploads"], mock_device.copies["downloads"]) == (0, 0)


@on_accelerators
def test_a_device_may_be_named_and_left(dgl, device):
    graph = dgl.graph(([0], [1])).to(str(device))

    assert (graph.device, graph.cpu().edges()[0].device.type) == (device, "cpu")
    assert dgl.graph(tuple(torch.tensor([[0], [1]], device=device))).device == device
    with pytest.raises(dgl.DGLError, match=f"on cpu and the graph is on {device}"):
        dgl.ops.copy_u_sum(graph, torch.ones(2, device="cpu"))
    with pytest.raises(ValueError, match="num_workers must be 0"):
        dgl.dataloading.DataLoader(graph, graph.nodes(), None, num_workers=1)


@on_accelerators
def test_forked_workers_sample_for_the_device(dgl, programs, device):
    agree(dgl, device, lambda where: list(programs.sampled_sage(where, num_workers=1)))


@on_accelerators
def test_a_message_may_use_complex_numbers(dgl, programs, device):
    def correlate(edges):
        u, v = (torch.fft.rfft(ends["x"]) for ends in (edges.src, edges.dst))
        return {"m": torch.fft.irfft(u.conj() * v)}

    def update(where):
        graph = programs.labelled(programs.random_graph()).to(where)
        graph.update_all(correlate, dgl.function.sum("m", "h"))
        return graph.ndata["h"]

    agree(dgl, device, update)
