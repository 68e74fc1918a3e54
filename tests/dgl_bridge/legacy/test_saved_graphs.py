"""Graphs that DGL pickled, through `pickle.load` and through torch's restricted `torch.load`."""

import io
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbkit.hooks import older_torch, registry

PICKLES = Path(__file__).with_name("pickles")
graphs = runpy.run_path(PICKLES / "write.py")["graphs"]
weights_only = pytest.mark.skipif(torch.__version__ < (2, 6), reason="it is not yet the default")


@pytest.fixture(autouse=True, scope="module")
def _restored():
    with registry.enabled(older_torch.TORCH):
        yield


def contents(g):
    def features(frames):
        return [{name: frame[name].tolist() for name in frame} for frame in frames]

    as_coo = g.formats("coo")
    return {
        "kind": (type(g), g.idtype, g.device, g.ntypes, g.srctypes, g.canonical_etypes),
        "nodes": [g._graph.num_nodes(n) for n in range(len(g.ntypes))],
        "edges": [[ids.tolist() for ids in as_coo.edges(etype=e)] for e in g.canonical_etypes],
        "batch": [g.batch_num_edges(e).tolist() for e in g.canonical_etypes],
        "features": features([*g._node_frames, *g._edge_frames]),
    }


@pytest.mark.parametrize("release", ["0.5.3", "0.6.1", "0.9.1"])
def test_graphs_that_an_old_dgl_pickled_load_and_compute(dgl, release):
    loaded = pickle.loads((PICKLES / f"dgl-{release}.pkl").read_bytes())

    for name, expected in graphs(dgl).items():
        assert contents(loaded[name]) == contents(expected), name
    second = dgl.unbatch(loaded["batch"])[1]
    assert dgl.ops.copy_u_sum(second, second.ndata["x"])[:, 0].tolist() == [6, 6, 2, 0, 0]


def reloaded(value, edit=None):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=not edit)  # a zip file has checksums
    return torch.load(io.BytesIO((edit or bytes)(file.getvalue())))


@weights_only
def test_torch_load_reads_graphs_with_weights_only_on(dgl):
    saved = graphs(dgl)
    saved["plain"] = dgl.add_nodes(saved["plain"], 1)  # which gives its features an initializer
    saved["plain"].label = torch.tensor([7])
    saved["unsorted types"] = dgl.to_heterogeneous(
        dgl.to_homogeneous(saved["typed"]), ["z", "a"], ["y", "b"]
    )

    loaded = reloaded(saved)
    old = reloaded(saved["plain"], lambda data: data.replace(b"\nDGLGraph", b"\nDGLHeteroGraph"))

    for name, expected in saved.items():
        assert contents(loaded[name]) == contents(expected), name
    assert (contents(old), old.label.item()) == (contents(saved["plain"]), 7)


@weights_only
@given(
    edges=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=8),
    form=st.sampled_from(["coo", "csr"]),
    idtype=st.sampled_from([torch.int32, torch.int64]),
    users=st.integers(4, 6),
)
def test_any_format_keeps_its_edge_ids(dgl, edges, form, idtype, users):
    src, dst = torch.tensor(edges, dtype=idtype).view(-1, 2).T.contiguous()
    relations = {("user", "buys", "item"): (src, dst), ("item", "like", "item"): (dst, src)}
    graph = dgl.heterograph(relations, {"user": users, "item": 4, "shop": 0}).formats(form)

    assert contents(reloaded(graph)) == contents(pickle.loads(pickle.dumps(graph)))


@weights_only
@pytest.mark.parametrize("node", [5000, -1])
def test_an_edge_out_of_range_is_refused_before_dgl_sees_it(dgl, node):
    right, wrong = (n.to_bytes(8, "little", signed=True) for n in (4321, node))

    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        reloaded(dgl.graph(([4321], [0])), lambda data: data.replace(right, wrong))


@weights_only
def test_getattr_is_allowed_for_nothing_else(dgl):
    class ReadsAnAttribute:
        def __reduce__(self):
            return getattr, (dgl.rand_graph(2, 1), "to")

    with pytest.raises(pickle.UnpicklingError, match="getattr was not an allowed global"):
        reloaded(ReadsAnAttribute())
