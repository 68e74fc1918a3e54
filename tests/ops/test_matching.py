"""Graclus on its kernel and in rounds, against a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.errors import ArgumentError
from nbkit.ops import matching
from nbkit.ops.matching import graclus
from support import need

ROWS = st.lists(st.tuples(st.integers(0, 11), st.integers(-1, 2)), max_size=6)


@pytest.fixture(params=["kernel", "rounds"])
def route(request, monkeypatch):
    if request.param == "kernel":
        need("c++")
    else:
        monkeypatch.setattr(matching, "backend_for", lambda device, family: family(device))


@given(st.lists(ROWS, min_size=12, max_size=12), st.booleans())
def test_it_equals_taking_turns_even_with_loops_ties_and_one_way_edges(route, rows, weighted):
    torch.manual_seed(0)
    expected = {}
    for node in torch.randperm(12).tolist():
        if node not in expected:
            free = [(other, weight) for other, weight in rows[node] if other not in expected]
            if weighted:
                choices = [other for other, w in sorted(free, key=lambda e: e[1]) if w >= 0][::-1]
            else:
                choices = [other for other, _ in free if other != node]
            partner = [*choices, node][0]
            expected[node] = expected[partner] = min(node, partner)
    rowptr = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
    col, weight = torch.tensor([e for row in rows for e in row], dtype=torch.int64).view(-1, 2).T

    torch.manual_seed(0)
    clusters = graclus(rowptr, col, weight if weighted else None)

    assert dict(enumerate(clusters.tolist())) == expected


@pytest.mark.parametrize(
    ("rowptr", "col", "weight", "cause"),
    [([0, 2], [0], [1], "rowptr"), ([0, 1], [1], [1], "col runs"), ([0, 1], [0], [1, 1], "weight")],
)
def test_a_bad_graph_is_named(rowptr, col, weight, cause):
    with pytest.raises(ArgumentError, match=cause):
        graclus(*map(torch.tensor, (rowptr, col, weight)))
