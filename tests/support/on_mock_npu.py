"""What the Ascend tests run in a subprocess: `python -m support.on_mock_npu NAME...`."""

import itertools
import json
import os
import sys

import pytest
import scipy.sparse as sp
import torch

import nbkit
from nbkit import ops
from nbkit.backends import chooser
from nbkit.backends.families import Edgewise, Extreme, Sum
from support import mock_device, mock_npu
from support import operators as obvious

NPU = mock_npu.device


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


def every_operator_and_gradient():
    generator = torch.Generator().manual_seed(0)
    graph = nbkit.Graph(*torch.randint(5, (2, 23), generator=generator), 6, 7)
    on_card = graph.to(NPU)

    def answers(call, module, graph, inputs):
        inputs = [tensor.requires_grad_() for tensor in inputs]
        out = call(module, graph, *inputs)
        pull = torch.arange(out.numel()).view(out.shape).remainder(3).to(out)
        gradients = torch.autograd.grad(out, inputs, pull, allow_unused=True)
        return [t.detach().cpu().double() for t in (out, *gradients) if t is not None]

    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 0.08)):
        for number, (call, shapes) in enumerate(calls(graph)):
            inputs = [(torch.rand(shape, generator=generator) + 1).to(dtype) for shape in shapes]
            expected = answers(call, obvious, graph, [tensor.double() for tensor in inputs])
            actual = answers(call, ops, on_card, [tensor.to(NPU) for tensor in inputs])
            torch.testing.assert_close(
                actual, expected, rtol=tolerance, atol=tolerance, msg=f"call {number}, {dtype}"
            )
    return [chooser.backend_for(NPU, f, torch.float32).name for f in (Sum, Extreme, Edgewise)]


def other_ways_to_train():
    ways = [
        {"loss": "softmax", "sampling": "interaction"},
        {"loss": "softmax", "sampling": "user"},
        {"sampling": "interaction", "patience": 1},
        {"layer": 0},
    ]
    data = sp.random(40, 30, 0.3, format="csr", random_state=0)
    options = {"recdim": 5, "batch": 100, "epochs": 1, "knn": False, "progress": False}
    options["refit"] = False
    for way in ways:
        actual, expected = (nbkit.train(data, device=on, **options, **way) for on in ("npu", "cpu"))
        torch.testing.assert_close(actual.item_vectors, expected.item_vectors, atol=2e-4, rtol=0)
        assert actual.metrics == pytest.approx(expected.metrics, abs=2e-3), way
    return len(ways)


def a_batch_larger_than_the_chip():
    data = sp.random(400, 300, 0.9, format="csr", random_state=0)
    options = {"recdim": 2, "batch": 100_000, "epochs": 1, "negatives": 4, "progress": False}
    data = nbkit.load_dataset(data, split="none")
    runs = (nbkit.train(data, device=on, loss="softmax", **options) for on in ("npu", "cpu"))
    return [model.epochs[0]["loss"] for model in runs]


def online_compilation():
    torch.npu.is_jit_compile_false = lambda: False
    with pytest.raises(nbkit.NbkitError, match="set_compile_mode") as caught:  # NBKIT_STRICT
        chooser.backend_for(NPU)
    del torch.npu.is_jit_compile_false
    return caught.value.finding.code


def copies_when_warm():
    graph = nbkit.Graph([0, 1, 1, 2], [1, 0, 2, 2], device=NPU)
    x = torch.ones(3, 2, 4, device=NPU, requires_grad=True)
    for _ in range(2):
        mock_device.copies.clear()
        weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, x))
        ops.gspmm(
            graph, "copy_lhs", "max", ops.gspmm(graph, "mul", "sum", x, weights)
        ).sum().backward()
    return sum(mock_device.copies.values())


def who_does_what():
    graph = nbkit.Graph([0, 1, 1], [1, 0, 1], device=NPU)
    x = torch.tensor([[1.0, 2], [3, 1]], device=NPU)
    jobs = {
        "sum": (lambda: ops.gspmm(graph, "copy_lhs", "sum", x), [3, 1, 4, 3]),
        "max": (lambda: ops.gspmm(graph, "copy_lhs", "max", x), [3, 1, 3, 2]),
        "dot": (lambda: ops.gsddmm(graph, "dot", x, x), [5, 5, 10]),
        "softmax": (lambda: ops.edge_softmax(graph, x.new_zeros(3)), [0.5, 1, 0.5]),
    }
    names = {}
    for job, (run, expected) in jobs.items():
        chooser._chosen.clear()
        assert run().flatten().tolist() == expected
        (names[job],) = (operators.name for operators in chooser._chosen.values())
    return names


def a_race():
    os.environ["NBKIT_ASCEND"] = "auto"
    graph, x = nbkit.Graph([0, 1], [1, 0], device=NPU), torch.tensor([1.0, 2], device=NPU)
    return [ops.gspmm(graph, "copy_lhs", "sum", x).tolist() for _ in range(2)]


def refusals():
    x, index = torch.ones(3, 2, device=NPU), torch.zeros(3, dtype=torch.int64, device=NPU)
    attempts = {
        "scatter_reduce": lambda: x.scatter_reduce(0, index[:, None], x, "amax"),
        "index_fill": lambda: x.index_fill(0, index, 0),
        "float64": lambda: x.double(),
        "integer topk": lambda: index.topk(1),
        "empty bags": lambda: torch.nn.functional.embedding_bag(index[:0], x, index, mode="sum"),
    }
    for attempt in attempts.values():
        with pytest.raises(mock_npu.NotOnTheNpu):
            attempt()
    return len(attempts)


if __name__ == "__main__":
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
