import importlib.util
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from nbkit.errors import ArgumentError, NbkitError
from nbkit.ops.partition import metis
from support import unavailable

CLIQUES = np.kron(np.ones((8, 8), int), np.eye(3, dtype=int))  # node n is in clique n % 3


@pytest.fixture(autouse=True)
def _pymetis():
    if importlib.util.find_spec("pymetis") is None:
        unavailable("pymetis is not installed")


def arrays(dense):
    graph = sp.csr_matrix(dense)
    return [torch.from_numpy(a).long() for a in (graph.indptr, graph.indices, graph.data)]


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("dense", [CLIQUES, np.tril(CLIQUES), 1 + 99 * CLIQUES])
def test_it_finds_the_cliques_despite_loops_and_one_way_edges(dense, recursive):
    rowptr, col, weight = arrays(dense)
    parts = metis(rowptr, col, 3, edge_weight=weight, recursive=recursive).view(8, 3)
    assert (parts == parts[0]).all()
    assert sorted(parts[0].tolist()) == [0, 1, 2]


def test_a_heavy_node_gets_a_part_to_itself():
    weight = torch.tensor([5, 1, 1, 1, 1, 1])
    parts = metis(*arrays(np.eye(6, k=1))[:2], 2, weight, recursive=True)
    assert (parts[1:] == 1 - parts[0]).all()


def test_a_graph_with_no_edges_is_split_evenly():
    parts = metis(*arrays(np.zeros((6, 6)))[:2], 2, recursive=True)
    assert parts.bincount().tolist() == [3, 3]


def test_bad_input_never_reaches_metis():
    rowptr, col, weight = arrays(CLIQUES)
    with pytest.raises(ArgumentError, match="col runs"):
        metis(rowptr, col + 1, 2)
    with pytest.raises(ArgumentError, match="edge_weight must be"):
        metis(rowptr, col, 2, edge_weight=weight / 2)


def test_without_pymetis_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(NbkitError, match="pip install pymetis"):
        metis(*arrays(CLIQUES)[:2], 2)
