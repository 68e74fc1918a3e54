"""What is particular to the CPU, and turning the bridge off."""

import sys

import pytest
import scipy.sparse
import torch

import nbkit
from nbkit import NbkitError
from nbkit.bench.layers import time_layers
from nbkit.commands import run
from nbkit.dgl_bridge import unbridged
from nbkit.ops.graph_cache import PATIENCE


def is_ours(out):
    """Whether one of nbkit's operators is behind this result."""
    nodes = [out.grad_fn]
    for node in nodes:
        nodes += [earlier for earlier, _ in node.next_functions if earlier]
    return any("nbkit" in str(getattr(node, "_forward_cls", "")) for node in nodes)


def test_a_cpu_graph_moves_to_our_kernels_when_that_pays(dgl, routing):
    small, large = dgl.rand_graph(50, 200), dgl.rand_graph(1000, 20_000)
    x, weights = torch.ones(1000, 64, requires_grad=True), torch.ones(20_000, 1)

    calls = [is_ours(dgl.ops.copy_u_sum(small, x[:50])) for _ in range(PATIENCE + 1)]

    assert calls == [False] * PATIENCE + [True]
    assert is_ours(dgl.ops.u_mul_e_sum(large[large.etypes[0]], x, weights))  # as in update_all
    assert is_ours(dgl.ops.edge_softmax(large, weights * x[0, 0]))
    assert not is_ours(dgl.ops.u_mul_e_sum(large, x.double(), weights.double()))
    with unbridged():
        assert not is_ours(dgl.ops.u_mul_e_sum(large, x, weights))


def test_turning_it_off_gives_dgl_all_its_own_code_back(dgl, programs):
    def patched():
        modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "dgl"]
        modules = [m for m in modules if vars(m).get("__file__")]  # the others are old names
        owners = [*modules, *(v for m in modules for v in vars(m).values() if isinstance(v, type))]
        values = (getattr(v, "fget", v) for owner in owners for v in vars(owner).values())
        codes = (v.__code__ for v in values if type(v) is type(patched))
        ours = [code for code in codes if code.co_filename.startswith(nbkit.__path__[0])]
        return [
            code
            for code in ours
            if not code.co_filename.endswith(("graphbolt/__init__.py", "sparse.py"))
        ]

    nbkit.disable_dgl()
    try:
        assert patched() == []
    finally:
        nbkit.enable_dgl()
    assert len(patched()) > 30


@pytest.mark.parametrize(
    ("part", "use"),
    [
        ("DistDGL", lambda dgl: dgl.distributed.initialize("hosts.txt")),
        ("DistDGL", lambda dgl: dgl.distributed.DistGraph("graph")),
    ],
)
def test_what_is_not_covered_is_refused_by_name(dgl, part, use):
    with pytest.raises(NbkitError, match=f"does not cover {part}"):
        use(dgl)


def test_every_patch_is_listed_with_its_purpose(dgl):
    rows = run("%accel", ["patches"], show=str)["patches"]["DGL"]

    assert ("dgl.heterograph.DGLGraph", "update_all") in [(r["owner"], r["name"]) for r in rows]
    assert all(row["purpose"].endswith(".") and len(row["purpose"]) < 100 for row in rows)


def test_the_layers_race_agrees_and_leaves_the_bridge_on(dgl, routing):
    adjacency = scipy.sparse.random(40, 40, density=0.2, format="csr", random_state=0)

    name, timings = next(time_layers(adjacency, 8, torch.device("cpu"), rounds=1))

    assert (name, [timing.name for timing in timings]) == ("GATConv", ["nbkit", "dgl"])
    assert 0 < timings[1].error < 1e-5  # other kernels, and so other rounding
    assert dgl.rand_graph(3, 2).adj().nnz == 2
