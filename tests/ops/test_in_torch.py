"""The operators among torch's own machinery, and what they say to bad input."""

import gc
import re

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from nbkit import FallbackWarning, Graph, NbkitError, ops
from nbkit.backends import chooser, reference
from support import ROOT, need

SRC, DST = [0, 1, 2, 2, 2, 0], [1, 1, 0, 1, 1, 3]

compiling = pytest.mark.skipif(torch.__version__ < "2.2", reason="its compiler takes no Graph")


@pytest.fixture
def graph():
    need("c++")
    return Graph(SRC, DST, 3, 4)


def randn(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, dtype=dtype, generator=generator).requires_grad_()


def attention(graph, x, y, lengths):
    """Every operator, in one layer with two heads."""
    weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, y))
    out = ops.gspmm(graph, "mul", "mean", x, weights) + y
    out = out + ops.gspmm(graph, "add", "max", x, weights).clamp(min=-9)
    return ops.segment_reduce(lengths, out, "mean") + ops.segment_reduce(lengths, out, "min")


def with_gradients(function, *inputs):
    out = function(*inputs)
    return out, *torch.autograd.grad(out.square().sum(), inputs)


def test_second_derivatives(graph):
    x, y = randn(3, 2, 3, dtype=torch.float64), randn(4, 2, 3, dtype=torch.float64)
    lengths = torch.tensor([1, 0, 3])
    assert torch.autograd.gradgradcheck(lambda *a: attention(graph, *a, lengths), (x, y))


@compiling
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)]
)
def test_torch_compile_takes_the_whole_layer_and_then_other_graphs(graph, compiler):
    compiled = torch.compile(attention, fullgraph=True, backend=compiler)
    for each, lengths in ((graph, [1, 0, 3]), (Graph(SRC[::-1], DST, 3, 4), [2, 1, 1])):
        inputs, lengths = (randn(3, 2, 5), randn(4, 2, 5)), torch.tensor(lengths)
        torch.testing.assert_close(
            with_gradients(lambda *a: compiled(each, *a, lengths), *inputs),  # noqa: B023
            with_gradients(lambda *a: attention(each, *a, lengths), *inputs),  # noqa: B023
        )


@compiling
@pytest.mark.slow
def test_a_compiled_layer_takes_graphs_of_any_size_and_outlives_them():
    need("c++")
    layer = torch.compile(
        lambda graph, x: ops.gspmm(graph, "copy_lhs", "mean", x),
        fullgraph=True,
        backend="aot_eager",
    )
    for nodes in range(2, 14):  # more than torch would compile one by one
        x = randn(nodes, 3)
        out = layer(Graph(range(nodes), [0] * nodes), x)
        gc.collect()
        out.sum().backward()
        torch.testing.assert_close(x.grad, torch.full_like(x, 1 / nodes))


def test_under_autocast_mixed_operands_take_its_type(graph):
    x, w, linear = randn(3, 8), randn(6), torch.nn.Linear(8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        out = ops.gspmm(graph, "mul", "sum", linear(x), ops.edge_softmax(graph, w))
    exact = ops.gspmm(graph, "mul", "sum", linear(x), ops.edge_softmax(graph, w))
    assert out.dtype is torch.bfloat16
    torch.testing.assert_close(out.float(), exact, rtol=0.03, atol=0.03)
    gradients = (torch.autograd.grad(each.sum(), (x, w)) for each in (out, exact))
    torch.testing.assert_close(*gradients, rtol=0.1, atol=0.1)


def test_a_graph_first_used_for_inference_can_then_be_trained_on(graph):
    x, y, lengths = randn(3, 2, 5), randn(4, 2, 5), torch.tensor([1, 0, 3])
    with torch.inference_mode():
        expected = attention(graph, x, y, lengths)
        assert torch.equal(attention(graph, x, y, lengths.clone()), expected)
    assert torch.equal(with_gradients(lambda *a: attention(graph, *a, lengths), x, y)[0], expected)


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest, self.operators = 0, set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_flatten(result)[0] if isinstance(leaf, torch.Tensor)]
        self.largest = max([self.largest, *(t.untyped_storage().nbytes() for t in tensors)])
        self.operators.add(operator.overloadpacket.__name__)
        return result


@pytest.mark.parametrize("back_end", ["reference", "native"])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("op", ["copy_lhs", "add", "mul", "div"])
def test_neither_pass_of_gspmm_holds_edges_by_features(monkeypatch, back_end, op, reduce):
    need("c++")
    if back_end == "reference":
        monkeypatch.setattr(chooser, "backend_for", lambda *a: a[1](a[0], a[2]))
        monkeypatch.setattr(reference, "VALUES_AT_ONCE", 2**13)
    graph = Graph(*torch.randint(40, (2, 5000), generator=torch.Generator().manual_seed(0)), 40)
    x, w = randn(40, 2, 32), randn(5000, 2, 1)
    with Watch() as watch:
        ops.gspmm(graph, op, reduce, x, w).sum().backward()
    assert watch.largest < 5000 * 64 * 4 / 10


def test_after_a_first_run_nothing_reads_a_value_back_as_capture_requires(graph):
    x, y, lengths = randn(3, 2, 5), randn(4, 2, 5), torch.tensor([1, 0, 3])
    with_gradients(lambda *a: attention(graph, *a, lengths), x, y)
    with Watch() as watch:
        with_gradients(lambda *a: attention(graph, *a, lengths), x, y)
    waiting = {"_local_scalar_dense", "nonzero", "bincount", "repeat_interleave", "sort"}
    assert "new_empty" in watch.operators
    assert not watch.operators & waiting


@compiling
@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="it came with torch 2.8")
def test_inductor_keeps_the_operators_out_of_its_cuda_graphs(graph):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    verdicts = {}

    def inspect(module, _):
        ours = [node for node in module.graph.nodes if str(node.target).startswith("nbkit")]
        verdicts.update({node.target: is_cudagraph_unsafe_fx_node(node) for node in ours})
        return make_boxed_func(module)

    layer = torch.compile(attention, fullgraph=True, backend=aot_autograd(fw_compiler=inspect))
    layer(graph, randn(3, 2, 5), randn(4, 2, 5), torch.tensor([1, 0, 3])).sum().backward()
    assert list(verdicts.values()) == [True] * 5


def test_reduce_overhead_mode_on_a_gpu(gpu):
    need_real_gpu()
    graph, lengths = Graph(SRC, DST, 3, 4, device=gpu), torch.tensor([1, 0, 3], device=gpu)
    compiled = torch.compile(attention, mode="reduce-overhead")
    for step in range(4):  # warm up, record, replay
        inputs = [(randn(n, 2, 8).detach() + step).to(gpu).requires_grad_() for n in (3, 4)]
        torch.testing.assert_close(
            with_gradients(lambda *a: compiled(graph, *a, lengths), *inputs),
            with_gradients(lambda *a: attention(graph, *a, lengths), *inputs),
        )


def need_real_gpu():
    if getattr(torch.cuda, "is_mock", False):
        pytest.skip("a mock device cannot capture CUDA graphs")


def test_under_a_default_device_everything_follows_it(gpu):
    lengths, inputs = torch.tensor([1, 0, 3]), (randn(3, 2, 4), randn(4, 2, 4))
    expected = with_gradients(
        lambda *a: attention(Graph(SRC, DST, 3, 4, device="cpu"), *a, lengths), *inputs
    )
    inputs = [each.detach().to(gpu).requires_grad_() for each in inputs]
    with gpu:
        graph = Graph(SRC, DST, 3, 4)
        for each in (lengths, lengths.to(gpu)):
            got = with_gradients(lambda *a, each=each: attention(graph, *a, each), *inputs)
            torch.testing.assert_close(got, expected, check_device=False)
        assert Graph(lengths, lengths).device.type == "cpu"


def test_a_cuda_graph_captured_on_another_stream_replays_with_new_values(gpu):
    need_real_gpu()
    graph, lengths = Graph(SRC, DST, 3, 4, device="cuda"), torch.tensor([1, 0, 3], device="cuda")
    x, y = (randn(n, 2, 8).detach().cuda().requires_grad_() for n in (3, 4))

    def step():
        return [t.detach() for t in with_gradients(lambda *a: attention(graph, *a, lengths), x, y)]

    captured, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        answers = step()
    x.detach().mul_(2)
    captured.replay()
    torch.testing.assert_close(answers, step())


def test_changed_lengths_are_read_again():
    lengths, values = torch.tensor([1, 2]), torch.ones(3, dtype=torch.float64)
    assert ops.segment_reduce(lengths, values).tolist() == [1, 2]
    lengths.copy_(lengths.flip(0))
    assert ops.segment_reduce(lengths, values).tolist() == [2, 1]


def test_lengths_on_a_gpu_are_read_again_after_a_write_through_data(gpu):
    lengths, values = torch.tensor([1, 2], device=gpu), torch.ones(3, device=gpu)
    assert ops.segment_reduce(lengths, values).tolist() == [1, 2]
    lengths.data.copy_(lengths.flip(0))
    assert ops.segment_reduce(lengths, values).tolist() == [2, 1]


def test_an_unused_operand_may_be_left_out(graph):
    assert ops.gspmm(graph, "copy_rhs", "sum", rhs=W).tolist() == [1, 4, 0, 1]
    assert ops.gsddmm(graph, "copy_rhs", rhs=torch.arange(4.0)).tolist() == DST


def test_without_a_compiler_the_operators_still_answer_and_say_so(monkeypatch):
    monkeypatch.setattr(chooser, "_chosen", {})
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(FallbackWarning, match="slower reference"):
        out = ops.gspmm(Graph(SRC, DST), "copy_lhs", "sum", torch.ones(4))
    assert out.tolist() == [1, 4, 0, 1]


def test_the_manuals_gcn_layer_is_the_papers():
    need("c++")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/operators.md").read_text(), re.S):
        exec(code, names)
    adjacency = torch.eye(3).index_put(tuple(names["edge_index"]), torch.tensor(1.0))
    norm = adjacency.sum(0).rsqrt().diag()
    expected = norm @ adjacency @ norm @ names["conv"].lin(names["features"])
    torch.testing.assert_close(names["hidden"], expected)


X, W = torch.ones(3, 4), torch.ones(6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: Graph([0, 3], [0, 0], 3), "names node 3, but num_src is 3"),
        (lambda g: Graph([0], [5], 3, 4), "names node 5, but num_dst is 4"),
        (lambda g: Graph([0], [-1]), "names node -1"),
        (lambda g: Graph([2**32], [0]), "cannot have 4294967297 nodes"),
        (lambda g: Graph([0], [0], 1.5), "cannot have 1.5 nodes"),
        (lambda g: Graph([0, 1], [0]), "src has 2 entries and dst has 1"),
        (lambda g: Graph([0.5], [0]), "src holds float64"),
        (lambda g: Graph([0], torch.tensor([True])), "dst holds torch.bool"),
        (lambda g: Graph(["a"], ["b"]), "integers"),
        (lambda g: Graph([[0, 1]], [[0, 1]]), "not a dense vector"),
        (lambda g: Graph.from_scipy(np.eye(2)), "not a scipy sparse matrix"),
        (lambda g: Graph.from_torch(X), "not a sparse torch matrix"),
        (lambda g: Graph.from_dgl(g), "not a DGL graph"),
        (lambda g: ops.gspmm(X, "mul", "sum", X, W), "The graph is a Tensor"),
        (lambda g: ops.gspmm(g, "dot", "sum", X, W), "op cannot be 'dot'"),
        (lambda g: ops.gspmm(g, "mul", "prod", X, W), "sum, mean, max, min"),
        (lambda g: ops.gspmm(g, "mul", "sum", X), "rhs is missing"),
        (lambda g: ops.gspmm(g, "mul", "sum", X[:2], W), "one for each source node"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, W[:5]), "one for each edge"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, torch.ones(6, 3)), "do not broadcast"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, W.half()), "Cast one of them"),
        (lambda g: ops.gspmm(g, "mul", "sum", X.long(), W), "lhs is torch.int64"),
        (lambda g: ops.gspmm(g, "mul", "sum", X.numpy(), W), "lhs is a ndarray"),
        (lambda g: ops.gspmm(g, "mul", "sum", X.to_sparse(), W), "lhs is sparse"),
        (lambda g: ops.gspmm(g, "mul", "sum", X.to("meta"), W), "on meta and the graph is on cpu"),
        (lambda g: ops.gsddmm(g, "dot", X, X), "one for each destination node"),
        (lambda g: ops.gsddmm(g, "dot", X, torch.ones(4, 1)), "last axes of one length"),
        (lambda g: ops.gsddmm(g, "add", X, X, "u", "w"), "rhs_target cannot be 'w'"),
        (lambda g: ops.edge_softmax(g, W, "both"), "dst, src"),
        (lambda g: ops.edge_softmax(g, W[0]), "at least one axis"),
        (lambda g: ops.segment_reduce(torch.tensor([2, 2]), X), "add up to 4, for 3 rows"),
        (lambda g: ops.segment_reduce(torch.tensor([4, -1]), X), "lengths of 0 or more"),
        (lambda g: ops.segment_reduce([1, 2], X), "lengths is a list"),
    ],
)
def test_bad_input_is_named_before_any_kernel_runs(call, words):
    with pytest.raises(NbkitError, match=words) as caught:
        call(Graph(SRC, DST, 3, 4))
    assert isinstance(caught.value, ValueError)
