"""Making, storing and moving a Graph."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from nbkit import Graph, NbkitError, ops
from nbkit.csr import HEAVY_DEGREE
from support import ROOT, mock_device

SRC, DST = [0, 1, 2, 2, 2, 0], [1, 1, 0, 1, 1, 3]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_each_source_gives_the_graph_that_multiplies_as_its_matrix_does():
    matrix = sp.random(5, 7, 0.4, "csr", random_state=0)
    dense, x = torch.from_numpy(matrix.toarray()), torch.arange(15.0).view(5, 3).double()
    sparse = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()]
    made = [(Graph.from_torch(each), each.values()) for each in sparse]
    for each in (matrix, matrix.tocsc(), matrix.tocoo()):
        made.append((Graph.from_scipy(each), torch.from_numpy(each.data)))
    for graph, weights in made:
        torch.testing.assert_close(ops.gspmm(graph, "mul", "sum", x, weights), dense.T @ x)


def test_a_graph_is_not_changed_through_its_arguments_or_its_edges():
    src = torch.tensor(SRC, dtype=torch.int32)
    graph = Graph(src, np.array(DST, np.uint8))
    src[0] = graph.edges()[0][1] = 10**6
    for each in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert [ends.tolist() for ends in each.edges()] == [SRC, DST]
        assert repr(each) == "Graph(num_src=4, num_dst=4, num_edges=6, device='cpu')"


def test_degrees_are_copies():
    graph = Graph(SRC, DST, 3, 4)
    graph.in_degrees().zero_()
    assert (graph.in_degrees().tolist(), graph.out_degrees().tolist()) == ([1, 4, 0, 1], [2, 1, 3])


def test_a_pickle_of_the_first_release_opens():
    graph = pickle.loads((ROOT / "tests/formats/graph-1.pickle").read_bytes())
    assert [ends.tolist() for ends in graph.edges()] == [SRC, DST]
    assert repr(graph) == "Graph(num_src=3, num_dst=5, num_edges=6, device='cpu')"


def test_a_pickle_of_a_later_release_is_refused():
    restore, (*state, version) = Graph(SRC, DST).__reduce__()
    with pytest.raises(NbkitError, match="A newer nbkit"):
        restore(*state, version + 1)


@pytest.mark.parametrize("hub", [None, 0, HEAVY_DEGREE + 1])
def test_a_trusted_graph_is_one_upload_and_then_never_waits_or_sorts(gpu, hub):
    src, dst = (torch.tensor([] if hub is None else ends + [2] * hub).long() for ends in (SRC, DST))
    x = torch.arange(12.0).view(3, 4).div(9).to(gpu).requires_grad_()

    def step(graph):
        weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, x, "u", "u"))
        out = ops.gspmm(graph, "mul", "mean", x, weights)
        out = out + ops.gspmm(graph, "copy_lhs", "max", x).clamp(min=0)
        return out, *torch.autograd.grad(out.square().sum(), x), graph.out_degrees()

    expected, operators = step(Graph(src, dst, 3, 4, device=gpu)), set()
    mock_device.copies.clear()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with mock_device.watching(lambda operator, *_: operators.add(operator.overloadpacket)):
            graph = Graph.trusted(src, dst, 3, 4, gpu)
            got = step(graph)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    if getattr(torch.cuda, "is_mock", False):
        assert mock_device.copies == {"uploads": 1}
        assert torch.ops.aten.sort not in operators
    torch.testing.assert_close(got, expected)
    assert graph.rows("v").schedule[1] == bool(hub)
    assert [ends.tolist() for ends in graph.to("cpu").edges()] == [src.tolist(), dst.tolist()]


@pytest.mark.slow
@pytest.mark.skipif(not mock_device.AVAILABLE, reason="this torch has no device made in Python")
def test_a_trusted_graph_on_a_device_that_keeps_int64_in_32_bits():
    program = f"""
import torch
from nbkit import Graph
from support.mock_gcu import device
rows = Graph.trusted(torch.tensor({SRC}), torch.tensor({DST}), 3, 4, device).rows("v")
print(rows.offsets.tolist(), rows.degrees.tolist())
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT / "tests", text=True
    )
    assert printed.strip() == "[0, 1, 5, 5, 6] [1, 4, 0, 1]"
