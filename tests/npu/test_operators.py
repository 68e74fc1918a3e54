"""nbkit.ops on torch_npu's operators, against the obvious float64 answer."""

import itertools

import pytest
import torch
from mock_values import copies

import nbkit
from nbkit import ops
from nbkit.backends import chooser
from nbkit.backends.families import Sum
from support import operators as obvious


def calls(graph):
    """Every public operator: its name, its arguments, and the shapes of its tensors."""
    u, v, e = graph.num_src, graph.num_dst, graph.num_edges
    arithmetic = ("add", "sub", "mul", "div", "copy_lhs", "copy_rhs")
    for op, reduce in itertools.product(arithmetic, ("sum", "mean", "max", "min")):
        for heads in (1, 2):
            yield (
                lambda m, g, x, w, op=op, reduce=reduce: m.gspmm(g, op, reduce, x, w),
                [(u, heads, 3), (e, heads, 1)],
            )
    count = {"u": u, "v": v, "e": e}
    for op, (a, b) in itertools.product((*arithmetic, "dot"), ("uv", "ev", "ue")):
        yield (
            lambda m, g, x, y, op=op, a=a, b=b: (m.gsddmm if m is ops else m.on_edges)(
                g, op, x, y, a, b
            ),
            [(count[a], 2, 3), (count[b], 2, 3)],
        )
    for end in ("dst", "src"):
        yield lambda m, g, x, end=end: m.edge_softmax(g, x, end), [(e, 2)]
    for reduce in ("sum", "mean", "max", "min"):
        yield (
            lambda m, g, x, reduce=reduce: m.segment_reduce(
                torch.tensor([2, 0, 5], device=x.device), x, reduce
            ),
            [(7, 3)],
        )


def answers(call, module, graph, inputs):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    out = call(module, graph, *inputs)
    pull = torch.arange(out.numel()).view(out.shape).remainder(3).to(out)
    gradients = torch.autograd.grad(out, inputs, pull, allow_unused=True)
    return [t.detach().cpu().double() for t in (out, *gradients) if t is not None]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.08)]
)
def test_every_operator_and_gradient(npu, dtype, tolerance):
    generator = torch.Generator().manual_seed(0)
    graph = nbkit.Graph(*torch.randint(5, (2, 23), generator=generator), 6, 7)
    on_npu = graph.to(npu)

    for number, (call, shapes) in enumerate(calls(graph)):
        inputs = [(torch.rand(shape, generator=generator) + 1).to(dtype) for shape in shapes]
        expected = answers(call, obvious, graph, [tensor.double() for tensor in inputs])
        actual = answers(call, ops, on_npu, [tensor.to(npu) for tensor in inputs])
        torch.testing.assert_close(
            actual, expected, rtol=tolerance, atol=tolerance, msg=f"call {number}"
        )

    assert chooser.backend_for(npu, Sum, dtype).name == "vendor-npu"


def test_a_second_call_copies_nothing(npu):
    graph = nbkit.Graph([0, 1, 1, 2], [1, 0, 2, 2], device=npu)
    x = torch.ones(3, 2, 4, device=npu, requires_grad=True)

    for _ in range(2):
        copies.clear()
        weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, x))
        summed = ops.gspmm(graph, "mul", "sum", x, weights)
        ops.gspmm(graph, "copy_lhs", "max", summed).sum().backward()

    assert not copies
