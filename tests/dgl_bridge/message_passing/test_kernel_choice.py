"""Whose kernel runs never changes a result beyond rounding, up to the second derivative.

The right answers come from plain torch in float64.
"""

import itertools
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from nbkit import ops
from support import torchscript
from support.dgl_worker import on, with_dgls_kernels_too

# Node 5 has no edges at all, and two edges are parallel.
SRC, DST, NODES = [0, 1, 2, 3, 4, 0, 0, 2, 4], [1, 1, 1, 2, 2, 3, 3, 0, 4], 6
LENGTHS = [2, 0, 4, 3]
ROWS = {"u": NODES, "v": NODES, "e": len(SRC)}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}
REDUCE = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


def at_edges(x, target):
    return {"u": lambda: x[SRC], "v": lambda: x[DST], "e": lambda: x}[target]()


def by_group(values, groups, count, reduce):
    members = [[e for e, group in enumerate(groups) if group == n] for n in range(count)]
    return torch.stack([REDUCE[reduce](values[m], 0) if m else values[0] * 0 for m in members])


def softmax(logits, groups):
    return logits.exp() / by_group(logits.exp(), groups, NODES, "sum")[groups]


def operators():
    """Each one's name, its operands' targets, and itself in DGL and in plain torch."""
    for reduce, at in itertools.product(REDUCE, "ue"):
        yield (
            name := f"copy_{at}_{reduce}",
            at,
            lambda dgl, g, x, name=name: getattr(dgl.ops, name)(g, x).nan_to_num(0, 0, 0),
            lambda x, at=at, reduce=reduce: by_group(at_edges(x, at), DST, NODES, reduce),
        )
    for reduce, op in itertools.product(REDUCE, BINARY):
        yield (
            name := f"u_{op}_e_{reduce}",
            "ue",
            lambda dgl, g, x, w, name=name: getattr(dgl.ops, name)(g, x, w).nan_to_num(0, 0, 0),
            lambda x, w, op=op, reduce=reduce: by_group(BINARY[op](x[SRC], w), DST, NODES, reduce),
        )
    on_edges = {**BINARY, "dot": lambda a, b: (a * b).sum(-1, keepdim=True)}
    for op, (a, b) in itertools.product(on_edges, itertools.permutations("uev", 2)):
        yield (
            name := f"{a}_{op}_{b}",
            a + b,
            lambda dgl, g, x, y, name=name: getattr(dgl.ops, name)(g, x, y),
            lambda x, y, f=on_edges[op], a=a, b=b: f(at_edges(x, a), at_edges(y, b)),
        )
    for at in "uv":
        yield (
            name := f"copy_{at}",
            at,
            lambda dgl, g, x, name=name: getattr(dgl.ops, name)(g, x),
            lambda x, at=at: at_edges(x, at),
        )
    for end, groups in (("dst", DST), ("src", SRC)):
        yield (
            f"edge_softmax_{end}",
            "e",
            lambda dgl, g, x, end=end: dgl.ops.edge_softmax(g, x, norm_by=end),
            lambda x, groups=groups: softmax(x, groups),
        )
    segments = [n for n, length in enumerate(LENGTHS) for _ in range(length)]
    for reduce in REDUCE:
        yield (
            f"segment_{reduce}",
            "e",
            lambda dgl, g, x, r=reduce: dgl.ops.segment_reduce(
                torch.tensor(LENGTHS).to(x.device), x, r
            ),
            lambda x, reduce=reduce: by_group(x, segments, len(LENGTHS), reduce),
        )
    yield (
        "segment_softmax",
        "e",
        lambda dgl, g, x: dgl.ops.segment_softmax(torch.tensor(LENGTHS).to(x.device), x),
        lambda x: softmax(x, segments),
    )
    yield (
        "gather_mm",
        "eu",
        lambda dgl, g, x, w: dgl.ops.gather_mm(x[:, 0], w.mT, idx_b=g.edges()[0]),
        lambda x, w: (w[SRC] @ x[:, 0, :, None])[..., 0],
    )
    yield (
        "segment_mm",
        "eu",
        lambda dgl, g, x, w: dgl.ops.segment_mm(x[:, 0], w[:4].mT, torch.tensor(LENGTHS)),
        lambda x, w: (w[segments] @ x[:, 0, :, None])[..., 0],
    )


OPERATORS = {name: rest for name, *rest in operators()}


def operands_for(targets):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(ROWS[at], 2, 3, generator=generator) + 1 for at in targets]


def derivatives(function, operands):
    """The result, a loss's gradient, and the gradient of that gradient's size."""
    operands = [operand.clone().requires_grad_() for operand in operands]
    out = function(*operands)
    weights = torch.arange(out.numel()).view(out.shape).cos().to(out)
    first = torch.autograd.grad((out * weights).sin().sum(), operands, create_graph=True)
    second = torch.autograd.grad(sum(part.square().sum() for part in first), operands)
    return [part.detach().cpu().double() for part in (out, *first, *second)]


@with_dgls_kernels_too
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_and_its_two_derivatives(dgl, device, name):
    targets, in_dgl, in_torch = OPERATORS[name]
    operands = operands_for(targets)
    expected = derivatives(in_torch, [operand.double() for operand in operands])

    for dtype in (torch.float32, torch.float64)[: 2 if device.type == "cpu" else 1]:
        graph = dgl.graph((SRC, DST), num_nodes=NODES).to(device)
        found = derivatives(
            lambda *x, graph=graph: in_dgl(dgl, graph, *x), [x.to(device, dtype) for x in operands]
        )
        assert_close(found, expected, rtol=2e-3, atol=2e-4)


@with_dgls_kernels_too
def test_dividing_by_a_sum_over_edges_is_safe_at_a_node_without_any(dgl, device):
    graph = dgl.graph(([0, 2], [1, 1])).to(device)
    total = torch.tensor([0.0, 2.0, 0.0], device=device, requires_grad=True)

    dgl.ops.e_div_v(graph, torch.ones(2, device=device), total).sum().backward()

    assert total.grad.tolist() == [0, -0.5, 0]


@on("cpu-as-routed")
@pytest.mark.parametrize("name", ["copy_u_sum", "u_mul_e_max", "edge_softmax_dst", "segment_sum"])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*deprecated")
def test_transforms_that_dgls_kernels_lack_work_from_the_first_call(dgl, device, name):
    targets, in_dgl, in_torch = OPERATORS[name]
    x, *others = operands_for(targets)
    tangent = x.flip(0)

    def on_a_new_graph():
        graph = dgl.graph((SRC, DST), num_nodes=NODES)
        return lambda x: in_dgl(dgl, graph, x, *others)

    def plain(x):
        return in_torch(x, *others)

    with forward_ad.dual_level():
        pushed = forward_ad.unpack_dual(on_a_new_graph()(forward_ad.make_dual(x, tangent))).tangent
    assert_close(pushed, torch.func.jvp(plain, (x,), (tangent,))[1])
    function = on_a_new_graph()
    assert_close(torch.func.jacrev(function)(x), torch.func.jacrev(plain)(x))
    assert_close(torch.func.vmap(function)(torch.stack([x, tangent]))[1], plain(tangent))
    assert_close(torchscript.trace(on_a_new_graph(), x, check_trace=False)(tangent), plain(tangent))


@with_dgls_kernels_too
def test_a_maximum_skips_nan_and_a_softmax_masks_minus_infinity(dgl, device):
    graph = dgl.graph(([0, 1, 2], [2, 2, 2])).to(device)
    x = torch.tensor([1.0, torch.nan, 0.5], device=device)
    logits = torch.tensor([0.0, -torch.inf, 0.0], device=device)

    assert dgl.ops.copy_u_max(graph, x).tolist() == [-torch.inf, -torch.inf, 1]
    assert dgl.ops.edge_softmax(graph, logits).tolist() == [0.5, 0, 0.5]


def awkward_uses(function, operands):
    """Results and gradients, by the ways that DGL's own kernels and their gradients cannot take."""
    leaves = [x.movedim(0, -1).contiguous().movedim(-1, 0).requires_grad_() for x in operands]
    out = function(*leaves).mul_(2)
    pulls = torch.arange(2 * out.numel()).view(2, *out.shape).cos().to(out)
    batched = torch.autograd.grad(out, leaves, pulls, retain_graph=True, is_grads_batched=True)
    return out, *batched, *torch.autograd.grad(out.sum(), leaves)


@on("cpu-as-routed")
@pytest.mark.parametrize("shape", [(), (2, 3), (0,), "no edges"], ids=str)
def test_nothing_raises_only_because_dgls_kernel_was_chosen(dgl, routing, device, shape):
    edges, shape = (0, (2,)) if shape == "no edges" else (len(SRC), shape)
    generator, lengths = torch.Generator().manual_seed(0), torch.tensor([0, edges, 0])
    names = "copy_u_sum copy_e_max u_mul_e_sum u_mul_e_max u_sub_e_min u_add_v e_mul_v u_dot_v"
    calls = [(OPERATORS[name][0], getattr(dgl.ops, name)) for name in names.split()]
    calls.append(("e", lambda graph, x: dgl.ops.edge_softmax(graph, x) + 0))  # it saves its result
    for targets, call in calls:
        sizes = [edges if at == "e" else NODES for at in targets]
        operands = [torch.rand(size, *shape, generator=generator) for size in sizes]
        graph = dgl.graph((SRC[:edges], DST[:edges]), num_nodes=NODES)
        found = awkward_uses(partial(call, graph), operands)
        with routing.always_ours():
            assert_close(found, awkward_uses(partial(call, graph), operands))
    for reduce in REDUCE:
        runs = (
            partial(dgl.ops.segment_reduce, lengths, reducer=reduce),
            partial(ops.segment_reduce, lengths, reduce=reduce),
        )
        values = torch.rand(edges, *shape, generator=generator)
        assert_close(*(awkward_uses(run, [values]) for run in runs))


@on("cpu-as-routed")
def test_explain_says_when_dgls_kernel_takes_a_call(dgl, device, monkeypatch, capsys):
    monkeypatch.setenv("NBKIT_EXPLAIN", "1")
    monkeypatch.setattr("nbkit.explain._explained", set())
    for _ in range(2):
        dgl.ops.copy_u_sum(dgl.graph((SRC, DST)), torch.ones(5))
    (line,) = capsys.readouterr().err.splitlines()
    assert "gspmm (copy_lhs, cpu) runs on DGL's own kernel: this graph is new" in line


@pytest.mark.parametrize("layer", ["RelGraphConv", "HGTConv"])
def test_a_relational_layer_takes_as_many_launches_for_any_number_of_relations(dgl, device, layer):
    def launches(relations):
        graph, x = dgl.rand_graph(20, 400).to(device), torch.ones(20, 32, device=device)
        types = (torch.arange(400) % relations).to(device)
        if layer == "HGTConv":
            conv, types = dgl.nn.HGTConv(32, 16, 2, 2, relations), (types[:20] & 1, types)
        else:
            conv, types = dgl.nn.RelGraphConv(32, 16, relations), (types,)
        conv.to(device)(graph, x, *types).sum().backward()
        with Counting() as counted:
            conv(graph, x, *types).sum().backward()
        assert "equal" not in counted.names or device.type == "cpu"  # it would wait
        return len(counted.names)

    assert launches(3) == launches(30)


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))
