"""Random walks against the transition probabilities of the node2vec paper."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from nbkit.errors import ArgumentError
from nbkit.ops.walks import Bias, random_walks

# A triangle 0-1-2 with a tail 1-3-4, a self-loop on 0, a dead end 5, and rows out of order.
ROWPTR, COL = (
    torch.tensor([0, 3, 7, 9, 11, 12, 12]),
    torch.tensor([2, 1, 0, 3, 0, 2, 5, 1, 0, 4, 1, 3]),
)
EDGES = sp.csr_matrix((np.ones(12), COL, ROWPTR), shape=(6, 6)).toarray()


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (2, 3), (1e6, 1)])
def test_steps_have_node2vecs_probabilities(p, q):
    torch.manual_seed(0)
    nodes, _ = random_walks(ROWPTR, COL, torch.arange(5).repeat(3000), 3, Bias.node2vec(p, q))
    counts = np.zeros((6, 6, 6))
    np.add.at(counts, tuple(nodes.unfold(1, 3, 1).reshape(-1, 3).T.numpy()), 1)

    for before, here in zip(*EDGES[:, :5].nonzero()):
        weights = np.where(EDGES[:, before], 1, 1 / q)
        weights[before] = 1 / p
        weights *= EDGES[here]
        seen = counts[before, here]
        assert np.abs(seen / seen.sum() - weights / weights.sum()).max() < 2 / seen.sum() ** 0.5


@pytest.mark.parametrize("bias", [Bias(), Bias.node2vec(2, 0.5)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_edges_join_the_nodes_and_a_dead_end_holds_the_walk(bias, dtype):
    graph = ROWPTR.to(dtype), COL.to(dtype)
    nodes, edges = random_walks(*graph, torch.arange(6, dtype=dtype).repeat(9), 7, bias)
    here, there, moved = nodes[:, :-1], nodes[:, 1:], edges >= 0

    assert nodes.dtype == edges.dtype == dtype
    assert torch.equal(moved, here != 5)
    assert torch.equal(there, torch.where(moved, COL[edges], 5).to(dtype))
    assert ((ROWPTR[here] <= edges) & (edges < ROWPTR[here + 1]))[moved].all()


def test_no_edges_no_walks_and_no_steps():
    starts = torch.tensor([1, 0])
    assert random_walks(ROWPTR * 0, COL[:0], starts, 1)[0].tolist() == [[1, 1], [0, 0]]
    assert random_walks(ROWPTR, COL, starts[:0], 2)[0].shape == (0, 3)
    assert random_walks(ROWPTR, COL, starts, 0)[0].tolist() == [[1], [0]]


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize(
    ("rowptr", "col", "start", "cause"),
    [
        ([0, 1], [0], 1, "start runs from 1"),
        ([0, 1], [0], -1, "start runs from -1"),
        ([0, 1], [1], 0, "col runs from 1"),
        ([0, 1], [-1], 0, "col runs from -1"),
        ([5, 6], [0], 0, "rowptr does not rise"),
        ([0, 1], [0.0], 0, "vector of int64"),
    ],
)
def test_a_bad_index_is_named(rowptr, col, start, cause, length):
    with pytest.raises(ArgumentError, match=cause):
        random_walks(*map(torch.tensor, (rowptr, col, [start])), length)


@pytest.mark.parametrize("p", [0, -1, float("inf"), float("nan")])
def test_p_and_q_are_positive(p):
    with pytest.raises(ArgumentError, match="positive"):
        Bias.node2vec(p, 1)
