"""DGL's attention layers reach `ops.attention`, and give what they give with no bridge."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from nbkit import ops
from support.dgl_cases import agree

NODES, EDGES, WIDTH = 30, 200, 6
LAYERS = ["GATConv", "GATv2Conv", "DotGatConv"]
CPU = torch.device("cpu")


@pytest.fixture
def fusing(routing):
    with routing.always_ours():
        yield


@contextmanager
def fused(times):
    with mock.patch.object(ops, "attention", wraps=ops.attention) as spy:
        yield
    assert spy.call_count == times


def graph_of(dgl, kind="square"):
    """Node 0 has no incoming edge."""
    src, dst = torch.randint(NODES, (EDGES,)), torch.randint(1, NODES // 2, (EDGES,))
    if kind == "block":
        return dgl.create_block((src, dst), NODES, NODES // 2)
    if kind == "bipartite":
        return dgl.heterograph({("a", "r", "b"): (src, dst)}, {"a": NODES, "b": NODES // 2})
    return dgl.graph((src, dst), num_nodes=NODES, idtype=torch.int32)


def layer_of(dgl, name, inputs=WIDTH, **options):
    options = {} if name == "DotGatConv" else options
    return getattr(dgl.nn, name)(inputs, 5, 3, allow_zero_in_degree=True, **options)


def answers(layer, graph, x, *more, **options):
    """The results, every gradient, and the next random number."""
    leaves = [each.requires_grad_() for each in (x if isinstance(x, tuple) else [x])]
    leaves += [*layer.parameters(), *(each for each in more if each.requires_grad)]
    results = layer(graph, x, *more, **options)
    results = results if isinstance(results, tuple) else (results,)
    assert [*graph.edata, *graph.dstdata] == []
    gradients = torch.autograd.grad(sum(each.float().sin().sum() for each in results), leaves)
    return [*results, *gradients, torch.rand(()).to(graph.device)]


@pytest.mark.parametrize("kind", ["square", "block", "bipartite"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_fused_on_each_kind_of_graph(dgl, fusing, name, kind):
    def compute(device):
        graph, x, inputs = graph_of(dgl, kind), torch.randn(NODES, WIDTH), WIDTH
        if kind == "bipartite":
            x, inputs = (x, torch.randn(NODES // 2, 4)), (WIDTH, 4)
        options = {"feat_drop": 0.2, "attn_drop": 0.4, "negative_slope": 0.1, "residual": True}
        return answers(layer_of(dgl, name, inputs, **options), graph, x)

    with fused(1):
        agree(dgl, CPU, compute)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_on_each_device(dgl, device, name):
    def compute(device):
        graph, x = graph_of(dgl).to(device), torch.randn(NODES, WIDTH).to(device)
        return answers(layer_of(dgl, name).to(device), graph, x)

    from nbkit.dgl_bridge.message_passing.routing import always_ours  # it imports DGL

    with always_ours(), fused(int(device.type in ("cpu", "cuda"))):
        agree(dgl, device, compute)


def with_edge_weights(dgl, layer, graph, x):
    return answers(layer, graph, x, torch.rand(EDGES, requires_grad=True))


def with_integer_weights(dgl, layer, graph, x):
    return answers(layer, graph, x, torch.randint(3, (EDGES,)))


def in_evaluation(dgl, layer, graph, x):
    return answers(layer.eval(), graph, x)


def edited_in_place(dgl, layer, graph, x):
    layer.activation = nn.ELU(inplace=True)
    return answers(layer, graph, x)


def subclassed(dgl, layer, graph, x):
    class Mine(type(layer)):
        def forward(self, graph, x):
            assert isinstance(graph, dgl.DGLGraph)
            return super().forward(graph=graph, feat=x).mean(1)

    layer.__class__ = Mine
    return answers(layer, graph, x)


def returning_attention(dgl, layer, graph, x):
    return answers(layer, graph, x, get_attention=True)


def hooked(dgl, layer, graph, x):
    seen = []
    layer.attn_drop.register_forward_hook(lambda module, inputs, out: seen.append(out))
    return answers(layer, graph, x), seen


def hooked_globally(dgl, layer, graph, x):
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call[2])):
        return answers(layer, graph, x), seen


def with_another_nonlinearity(dgl, layer, graph, x):
    layer.leaky_relu = nn.Tanh()
    return answers(layer, graph, x)


def with_another_axis(dgl, layer, graph, x):
    return answers(layer, graph, torch.randn(NODES, 2, WIDTH))


def with_a_computed_vector(dgl, layer, graph, x):
    nn.utils.parametrize.register_parametrization(layer, "attn", nn.Dropout(0.5))
    return answers(layer, graph, x)


def in_float64(dgl, layer, graph, x):
    return answers(layer.double(), graph, x.double())


BOTH = LAYERS[:2]
USES = [
    (with_edge_weights, ["GATConv"], 1),
    (in_evaluation, BOTH, 1),
    (edited_in_place, BOTH, 1),
    (subclassed, LAYERS, 1),
    (with_integer_weights, ["GATConv"], 0),
    (returning_attention, LAYERS, 0),
    (hooked, BOTH, 0),
    (hooked_globally, BOTH, 0),
    (with_another_nonlinearity, BOTH, 0),
    (with_another_axis, ["GATConv"], 0),
    (with_a_computed_vector, ["GATv2Conv"], 0),
    (in_float64, LAYERS, 0),
]


@pytest.mark.parametrize(
    ("use", "name", "times"), [(use, name, times) for use, names, times in USES for name in names]
)
def test_fusing_changes_no_result(dgl, fusing, use, name, times):
    def compute(device):
        layer = layer_of(dgl, name, attn_drop=0.3, bias=use is not edited_in_place)
        return use(dgl, layer, graph_of(dgl), torch.randn(NODES, WIDTH))

    with fused(times):
        agree(dgl, CPU, compute)


@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives_are_the_unfused_layers(dgl, fusing, name):
    """DGL's own lack a term, so the answer comes from the bridge's separate kernels."""
    torch.manual_seed(0)
    layer, graph = layer_of(dgl, name), graph_of(dgl)
    x = torch.randn(NODES, WIDTH, requires_grad=True)

    def second(out):
        (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    with fused(1):
        both = second(layer(graph, x)), second(layer(graph, x, get_attention=True)[0])
    assert_close(*both, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_autocast_keeps_the_dtype_and_the_dropout(dgl, device, name):
    from nbkit.dgl_bridge.message_passing.routing import always_ours

    torch.manual_seed(0)
    layer, graph = layer_of(dgl, name, attn_drop=0.5).to(device), graph_of(dgl).to(device)
    x, outs = torch.randn(NODES, WIDTH).to(device) / 4, []
    for unfused in (False, True):
        torch.manual_seed(0)
        with always_ours(), torch.autocast(device.type, torch.bfloat16):
            out = layer(graph, x, get_attention=unfused)
        outs.append((out[0] if unfused else out).cpu())
    assert_close(*outs, rtol=0.03, atol=0.03)


def test_dgls_own_check_of_the_degrees_stays(dgl, fusing):
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        dgl.nn.GATv2Conv(WIDTH, 5, 3)(graph_of(dgl), torch.randn(NODES, WIDTH))


def test_a_small_graph_is_fused_once_it_has_stayed(dgl, routing, monkeypatch, capsys):
    monkeypatch.setenv("NBKIT_EXPLAIN", "1")
    monkeypatch.setattr("nbkit.explain._explained", set())
    layer, graph, x = layer_of(dgl, "GATv2Conv"), graph_of(dgl), torch.randn(NODES, WIDTH)
    with fused(0):
        layer(graph, x)
    for _ in range(20):
        layer(graph, x)
    said = "".join(capsys.readouterr())
    assert "GATv2Conv runs on separate kernels: this graph is new" in said
    assert "GATv2Conv runs on ops.attention" in said


@pytest.mark.parametrize("get_attention", [False, True])
@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_a_checkpoint_recomputes_with_the_same_kernels(dgl, routing, earlier_calls, get_attention):
    """A graph changes kernels after some uses, which must not fall between the two passes."""
    layer, graph = layer_of(dgl, "GATv2Conv"), graph_of(dgl)
    x = torch.randn(NODES, WIDTH, requires_grad=True)

    def loss(x):
        return layer(graph, x, get_attention)[0].sin().sum()

    for _ in range(earlier_calls):
        loss(x)
    steps = [torch.autograd.grad(checkpoint(loss, x, use_reentrant=False), x) for _ in range(9)]
    assert_close(steps, [torch.autograd.grad(loss(x), x)] * 9)


def test_a_gpu_fuses_only_large_messages(dgl, routing, monkeypatch):
    monkeypatch.setattr(routing, "backend_for", mock.Mock())
    index, gpu = graph_of(dgl)._graph, torch.device("cuda")
    width = 100 * 10**6 // (4 * EDGES)
    assert "100 MB" in routing.reason_not_to_fuse(index, "gat", width, torch.float32, gpu)
    assert routing.reason_not_to_fuse(index, "gat", width + 1, torch.float32, gpu) is None
