"""The graph cache: never stale, found by content, and bounded."""

import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.ops import graph_cache
from nbkit.ops.graph_cache import graph_of_edges, snapshot, sorting_pays


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setattr(graph_cache, "_recent", ())


def graph_of(*tensors, nodes=9):
    return graph_of_edges(snapshot(*tensors), nodes, nodes)


def ring(edges, shift=1):
    return torch.stack([torch.arange(edges), torch.arange(edges).roll(shift)]) % 9


def test_a_new_tensor_with_equal_contents_finds_the_same_graph():
    assert graph_of(ring(5)) is graph_of(ring(5))
    assert graph_of(*ring(5)) is graph_of(*ring(5))
    assert graph_of(ring(5)) is not graph_of(ring(5, shift=2))
    assert graph_of(ring(5), nodes=20).num_dst == 20


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(0, 2)), max_size=20))
def test_no_write_through_numpy_gives_a_stale_graph(writes):
    arrays = np.zeros((3, 2, 4), np.int64)
    tensors = [torch.from_numpy(array) for array in arrays]
    for which, edge, node in writes:
        arrays[which, edge % 2, edge] = node
        for tensor in tensors:
            assert torch.equal(torch.stack(graph_of(tensor).edges()), tensor)


def test_many_live_tensors_of_one_shape_each_keep_their_graph():
    tensors = [ring(9, shift) for shift in range(9)]
    graphs = [graph_of(*each) for each in tensors]
    assert [graph_of(*each) for each in tensors] == graphs


@pytest.mark.parametrize(("are_kept", "survivors"), [(False, 2), (True, 8)])
def test_the_cache_is_bounded_in_bytes(monkeypatch, are_kept, survivors):
    monkeypatch.setenv("NBKIT_GRAPH_CACHE_MB", "1")
    tensors = (ring(10_000 + more) for more in range(20))  # 0.4 MB each, with the graph
    tensors = list(tensors) if are_kept else tensors
    graphs = [weakref.ref(graph_of(each)) for each in tensors]
    assert [each() is not None for each in graphs[::-1]] == [n < survivors for n in range(20)]


def test_a_graph_over_the_limit_stays_as_long_as_its_tensor(monkeypatch):
    monkeypatch.setenv("NBKIT_GRAPH_CACHE_MB", "0")
    edge_index = ring(5)
    graph = weakref.ref(graph_of(*edge_index))
    assert graph() is graph_of(*edge_index)
    del edge_index
    assert graph() is None


def test_batches_that_never_return_do_not_fill_the_cache():
    graphs = [weakref.ref(graph_of(ring(edges))) for edges in range(40)]
    assert sum(each() is not None for each in graphs) == 16


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("NBKIT_GRAPH_CACHE_MB", "1GB")
    with pytest.raises(NbkitError, match="NBKIT_GRAPH_CACHE_MB is '1GB'"):
        snapshot(ring(3))


def test_sorting_pays_for_one_large_saving_or_for_a_graph_that_stays():
    answers = [sorting_pays(snapshot(ring(5)), 5, 0) for _ in range(graph_cache.PATIENCE + 1)]
    assert answers == [False] * graph_cache.PATIENCE + [True]
    assert [sorting_pays(snapshot(ring(6)), 6, saved) for saved in (0, 1e9, 0)] == [0, 1, 1]
