"""Where fusing could change a result, it does not. `compare` asserts that, and names the route."""

import pytest
import torch

from support.pyg import on_mock_npu, with_pyg

pytestmark = pytest.mark.slow  # importing PyG takes seconds

SUM, ATTENTION = "ops.gspmm", "ops.attention"


def own_layers():
    import math

    import torch.nn.functional as F
    from torch_geometric import utils
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import softmax

    from support.fusion import WIDTH, compare, inputs

    x, edges, attributes = inputs()

    class Own(MessagePassing):
        def __init__(self):
            super().__init__(node_dim=0)
            self.lin, self.gate = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1)
            self.scale, self.flag = torch.nn.Parameter(torch.randn(WIDTH)), True
            self.lin_weight = self.lin.weight
            self.act = torch.nn.ReLU(inplace=True)

        def forward(self, x):
            return self.propagate(edges, x=x, w=attributes * self.scale).flatten(1)

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    def attention(self, x_i, x_j, index, size_i):
        query, key = self.lin(x_i).view(-1, 2, 4), x_j.view(-1, 2, 4)
        weights = utils.softmax((query * key).sum(-1) / math.sqrt(4), index, num_nodes=size_i)
        return F.dropout(weights, 0.3, self.training).unsqueeze(-1) * key

    def biased(self, x_i, x_j, w, index):
        query, key = x_i.view(-1, 2, 4), x_j.view(-1, 2, 4)
        return softmax((query * key).sum(-1) + w[:, :2], index).unsqueeze(-1) * key

    def through_numpy(self, x_j, w):
        product = x_j * w.detach()
        w.detach().numpy()[:] = 0
        return product

    def augmented(self, x_j):
        product = x_j * 2
        x_j += 1
        return product * x_j

    def keeps(self, x_j):
        self.kept = x_j
        return x_j

    def reads_memory(tensor):  # as an extension does
        assert type(tensor) is torch.Tensor
        assert tensor.data_ptr()
        return tensor

    messages = {
        "gate": lambda self, x_j, w: self.gate(w).sigmoid() * self.lin(x_j).relu(),
        "weight for each feature": lambda self, x_j, w: w * x_j,
        "scales": lambda self, x_j: -2 * x_j * self.scale / 3,
        "matrix": lambda self, x_j: x_j @ self.lin_weight,
        "both ends": lambda self, x_i, x_j: x_i * x_j,
        "dropout": lambda self, x_j, w: F.dropout(x_j, 0.5) * F.dropout(w, 0.5),
        "difference": lambda self, x_i, x_j: torch.cat([x_i, 1 - x_j], -1)[:, 3:] ** 2,
        "attention": attention,
        "biased attention": biased,
        "Function": lambda self, x_j: Twice.apply(x_j),
        "extension": lambda self, x_j: reads_memory(x_j),
        "in place": lambda self, x_j, w: x_j.mul_(w.detach()),
        "NumPy": through_numpy,
        "augmented": augmented,
        "keeps": keeps,
        "inplace=": lambda self, x_j: x_j * 2 + F.relu(x_j, inplace=True),
        "True": lambda self, x_j: x_j * 2 + F.relu(x_j, True),
        "flag": lambda self, x_j: x_j * 2 + F.relu(x_j, self.flag),
        "module in place": lambda self, x_j: x_j * 2 + self.act(x_j),
    }
    routes = {}
    for name, message in messages.items():
        message.__name__ = "message"
        layer = type("Layer", (Own,), {"message": message, "__module__": "builtins"})()
        routes[name] = compare(layer, x, layer.parameters())
        if name in ("gate", "scales"):  # a NaN on a node without edges must reach no gradient
            compare(layer, x.index_fill(0, torch.tensor(len(x) - 1), math.nan), layer.parameters())
    return routes


def test_a_users_layer_is_fused_only_if_its_message_is_arithmetic():
    routes = with_pyg(own_layers)

    edits = "its message may do more than arithmetic (it may edit a tensor in place)"
    assert routes == {
        **dict.fromkeys(["gate", "weight for each feature", "scales", "both ends"], SUM),
        **dict.fromkeys(["dropout", "difference"], "its message needs their values on each edge"),
        "matrix": SUM,
        "attention": ATTENTION,
        "biased attention": SUM,
        "Function": "its message may do more than arithmetic (it uses .apply)",
        "extension": "its message may do more than arithmetic (it uses reads_memory)",
        "in place": "its message may do more than arithmetic (it uses .mul_)",
        "NumPy": "its message may do more than arithmetic (it uses .detach)",
        "keeps": "its message may do more than arithmetic (it assigns self.kept)",
        **dict.fromkeys(["augmented", "inplace=", "True", "flag"], edits),
        "module in place": "its message may do more than arithmetic (it uses self.act)",
    }


def extremes(reduce, seed):
    from torch_geometric.nn import SimpleConv

    from support.fusion import compare_layer, inputs

    torch.manual_seed(seed)
    x = inputs()[0].round()
    odd = torch.tensor([torch.nan, torch.inf, -torch.inf])[torch.randint(3, x.shape)]
    cases = x, x.relu(), -x.relu(), torch.where(torch.rand(x.shape) < 0.1, odd, x), x - torch.inf
    return {compare_layer(SimpleConv(reduce), x=each) for each in cases}


@pytest.mark.parametrize(("reduce", "seed"), [("max", 0), ("min", 1), ("mean", 2)])
def test_ties_nan_and_infinities_are_as_in_torch(reduce, seed):
    assert with_pyg(extremes, reduce, seed) == {SUM}


def attention_layer(name):
    from torch_geometric import nn

    from support.fusion import WIDTH, compare, compare_layer, inputs

    x, edges, attributes = inputs()

    def make(**options):
        return getattr(nn, name)(WIDTH, 4, heads=2, **options)

    def weights(x):
        out, (_, alpha) = layer(x, edges, return_attention_weights=True)
        assert type(alpha) is torch.Tensor
        return torch.cat([out.flatten(), alpha.flatten()])

    def second_derivative(x):
        return torch.autograd.grad(layer(x, edges).square().sum(), x, create_graph=True)[0]

    layer, nan = make(), x.index_fill(0, torch.tensor(0), torch.nan)
    compare(weights, x, layer.parameters())
    compare_layer(make(edge_dim=WIDTH, dropout=0.5), attributes)
    compare_layer(make(aggr="mean"))
    compare_layer(make(aggr="max"))
    compare(torch.autocast("cpu", torch.bfloat16)(lambda x: layer(x, edges)), x, tolerance=0.1)
    return {
        compare_layer(make(dropout=0.5)),
        compare_layer(make(dropout=0.5, concat=False).eval()),
        compare_layer(make(flow="target_to_source")),
        compare(lambda x: layer((x, x[:-2]), edges), x, layer.parameters()),
        compare(lambda x: layer(x, edges), nan),
        compare(second_derivative, x, layer.parameters(), tolerance=1e-3),
    }


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_keeps_its_weights_dropout_and_derivatives(name):
    assert with_pyg(attention_layer, name) == {ATTENTION}


def observers():
    from torch_geometric import nn
    from torch_geometric.explain.algorithm.utils import set_masks

    from support.fusion import EDGES, WIDTH, compare, compare_layer, inputs

    x, edges, _ = inputs()

    def only_tensors(*seen):
        assert "Deferred" not in repr(seen)

    class Collects(nn.SimpleConv):
        def forward(self, x, edge_index):
            return self._collect({"x_j"}, edge_index, [None, None], {"x": x})["x_j"].clone()

    class Propagates(nn.GATConv):
        def propagate(self, edge_index, **given):
            only_tensors(given)
            return nn.MessagePassing.propagate(self, edge_index, **given)

    Propagates.propagate.__module__ = "builtins"  # PyG reads it, and a worker's code has none

    class Aggregates(nn.SimpleConv):
        def aggregate(self, inputs, index, ptr, dim_size):
            only_tensors(inputs)
            return inputs

    class Updates(nn.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def update(self, inputs, x_j):
            only_tensors(x_j)
            return inputs

    routes = []
    for step in ("propagate", "message", "aggregate", "edge_update"):
        for kind in ("hook", "pre_hook"):
            layer = nn.GATv2Conv(WIDTH, WIDTH)
            getattr(layer, f"register_{step}_forward_{kind}")(only_tensors)
            routes.append(compare_layer(layer))
    layer = nn.SAGEConv(WIDTH, WIDTH)
    layer.aggr_module.register_forward_hook(only_tensors)
    routes += map(compare_layer, [layer, Collects(), Aggregates(), Updates()])
    with torch.nn.modules.module.register_module_forward_hook(only_tensors):
        routes.append(compare_layer(nn.SAGEConv(WIDTH, WIDTH)))
    layer, mask = nn.GCNConv(WIDTH, WIDTH), torch.nn.Parameter(torch.randn(EDGES))
    set_masks(layer, mask, edges)
    routes.append(compare(lambda x: layer(x, edges), x, [mask]))
    return routes, compare_layer(Propagates(WIDTH, WIDTH))


def test_hooks_explainers_and_subclasses_see_real_tensors():
    routes, own_propagate = with_pyg(observers)

    assert not {SUM, ATTENTION} & set(routes)
    assert own_propagate == SUM


def surroundings():
    from torch.utils.checkpoint import checkpoint
    from torch_geometric import nn

    from support.fusion import EDGES, WIDTH, compare, compare_layer, inputs

    x, edges, _ = inputs()
    gcn, plain, most = nn.GCNConv(WIDTH, WIDTH), nn.SimpleConv(), nn.SimpleConv("max")
    weights = torch.nn.Parameter(torch.rand(EDGES))

    def edges_edited(x):
        edited = edges.clone()
        plain(x, edited)
        edited.numpy()[0, :50] = 0
        return plain(x, edited)

    def features_edited(x):
        h = x * 1
        out = plain(h, edges, weights) + most(h, edges)
        h.detach().numpy()[:] = 7
        return out + h.add_(1)

    def twice(x):
        out = (gcn(x, edges, weights) + most(x, edges)).square().sum()
        return torch.autograd.grad(out, x, create_graph=True)[0]

    lower = torch.autocast("cpu", torch.bfloat16)
    return {
        compare(edges_edited, x),
        compare(features_edited, x, [weights]),
        compare(lambda x: plain(x, edges, weights).mul_(2), x, [weights]),
        compare(twice, x, [weights], tolerance=1e-3),
        compare(lower(lambda x: gcn(x, edges)), x, tolerance=0.05),
        compare(lambda x: x + torch.inference_mode()(gcn)(x, edges).clone(), x),
        compare(lambda x: checkpoint(gcn, x, edges, use_reentrant=False), x, gcn.parameters()),
        compare(lambda x: plain(x, edges.t().contiguous().t()), x),
        compare_layer(nn.SAGEConv(WIDTH, WIDTH, decomposed_layers=1, flow="target_to_source")),
        compare_layer(nn.GCNConv(WIDTH, WIDTH, decomposed_layers=2)),
    }


def test_edits_autocast_and_second_derivatives_stay_fused_and_right():
    assert with_pyg(surroundings) == {SUM}


def compilers():
    from torch_geometric import index, nn

    from support.fusion import WIDTH, compare, inputs

    x, edges, _ = inputs()
    layer = nn.GATConv(WIDTH, WIDTH)
    sage = nn.SAGEConv(WIDTH, WIDTH)
    runs = [
        lambda x: torch.jit.script(nn.AGNNConv())(x, edges),
        lambda x: x[torch.jit.script(index.index2ptr)(edges[0, :9].sort()[0])],
        lambda x: torch.jit.trace(sage, (x, edges), check_trace=False)(x, edges),
        lambda x: torch.compile(layer, backend="eager")(x, edges),
        lambda x: torch.vmap(lambda h: sage(h, edges))(torch.stack([x, -x])),
    ]
    return [compare(run, x) for run in runs]


def test_scripts_traces_and_transforms_agree():
    *_, compiled, mapped = with_pyg(compilers)  # in the newest torch, scripts and traces are eager

    assert (compiled, mapped) == ("no gather", "a transform or a dispatch mode is active")


def out_of_range(row, node):
    from torch_geometric import nn

    from support.fusion import fused, inputs

    x, edges, _ = inputs()
    edges[row, 5] = node

    def failure():
        try:
            nn.SimpleConv()(x, edges)
        except Exception as raised:
            return repr(raised)

    expected = failure()
    with fused():
        return failure(), expected


@pytest.mark.parametrize("node", [-1, 24])
@pytest.mark.parametrize("row", [0, 1])
def test_a_node_out_of_range_raises_pygs_error(row, node):
    actual, expected = with_pyg(out_of_range, row, node)

    assert expected is not None
    assert actual == expected


def maxima(x, index, enabled):
    from torch_geometric import nn, utils

    from support.fusion import fused, inputs

    with fused() if enabled else torch.enable_grad():
        outs = [
            nn.global_max_pool(x, index, 6),
            utils.scatter(x.t(), index, -1, reduce="min"),
            utils.softmax(x, index),
            nn.SimpleConv("max")(x, inputs(x.device)[1]),
        ]
        counts = utils.scatter(index - 2, index, dim_size=6, reduce="max")
    return outs, counts, [torch.autograd.grad(out.square().sum(), x)[0] for out in outs]


def test_maxima_and_softmax_stay_on_an_npu():
    """The mock NPU refuses `scatter_reduce`, which torch_npu computes on the host."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-2, 3, (24, 3), generator=generator).float()
    x[0, 0], x[:, 1] = torch.nan, x[:, 1] + 5
    given = x.requires_grad_(), torch.randint(5, (24,), generator=generator)

    expected = with_pyg(maxima, *given, False)

    torch.testing.assert_close(on_mock_npu(maxima, *given, True), expected, equal_nan=True)


def offsets(index, enabled):
    from torch_geometric import index as indexes
    from torch_geometric import nn

    from support.fusion import fused

    points = torch.arange(3.0 * len(index), device=index.device).view(-1, 3).square()
    cases = (index, None), (index, 9), (index.int(), 9), (index[:0], None), (index[:0], 2)
    with fused() if enabled else torch.enable_grad():
        found = [indexes.index2ptr(*case) for case in cases]
        return found, nn.knn_graph(points, 2, index)


def test_the_offsets_of_a_batch_stay_on_an_npu():
    """The mock NPU refuses `_convert_indices_from_coo_to_csr`, for the same reason."""
    index = torch.randint(1, 4, (24,), generator=torch.Generator().manual_seed(0)).sort()[0] * 2

    torch.testing.assert_close(on_mock_npu(offsets, index, True), with_pyg(offsets, index, False))


def lazy_layer(x, edges):
    from torch_geometric import nn

    layer = nn.SAGEConv(-1, 4).to(x.device)
    layer(x, edges).sum().backward()
    return layer.lin_r.weight.grad


def test_a_layer_of_unknown_width_can_move_to_the_mock_npu():
    x, edges = torch.arange(6.0).view(3, 2), torch.tensor([[0, 1], [1, 2]])

    torch.testing.assert_close(on_mock_npu(lazy_layer, x, edges), x.sum(0).expand(4, 2))


def on_a_device(x, edges, is_fused):
    from torch_geometric import nn

    from support.fusion import WIDTH, fused

    kinds = nn.GCNConv, nn.SAGEConv, nn.GATConv, nn.GATv2Conv, nn.TransformerConv
    layers = [*(kind(WIDTH, WIDTH) for kind in kinds), nn.SimpleConv("max")]
    with fused() if is_fused else torch.enable_grad() as said:
        outs = [layer.to(x.device)(x, edges) for layer in layers]
    gradients = [torch.autograd.grad(out.square().sum(), x)[0] for out in outs]
    return [outs, gradients], said and [kernel for _, kernel, _ in said]


def test_fused_layers_on_an_npu_agree_with_pyg_on_the_cpu():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(24, 8, generator=generator).requires_grad_()
    edges = torch.randint(21, (2, 150), generator=generator)

    actual, routes = on_mock_npu(on_a_device, x, edges, True)

    assert routes == [SUM, SUM, ATTENTION, ATTENTION, ATTENTION, SUM]
    expected, _ = with_pyg(on_a_device, x, edges, False)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
