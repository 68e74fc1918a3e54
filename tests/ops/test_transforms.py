"""torch.func, forward-mode AD and tracers, against the operators written in plain torch."""

import gc
import io

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx

from nbkit import Graph, NbkitError, ops
from support import need, torchscript
from support import operators as obvious

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit:DeprecationWarning"
)

SRC, DST = [0, 1, 2, 2, 2, 0], [1, 1, 0, 1, 1, 3]
GRAPH, LENGTHS = Graph(SRC, DST, 3, 4), torch.tensor([2, 0, 4])
ARITHMETIC = ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
REDUCERS = ["sum", "mean", "max", "min"]
same = torch.testing.assert_close


def gspmm(op, reduce):
    def run(library, x, w):
        return library.gspmm(GRAPH, op, reduce, x, w).clamp(-9, 9)  # node 2 has no edge

    return pytest.param(run, (3, 2, 2), (6, 2, 1), id=f"gspmm-{op}-{reduce}")


def gsddmm(op, targets):
    def run(library, a, b):
        return (ops.gsddmm if library is ops else obvious.on_edges)(GRAPH, op, a, b, *targets)

    shapes = [(GRAPH.count(target), 2, 2) for target in targets]
    return pytest.param(run, *shapes, id=f"gsddmm-{op}-{targets}")


def edge_softmax(norm_by):
    def run(library, a, b):
        return library.edge_softmax(GRAPH, a * b, norm_by)

    return pytest.param(run, (6, 2), (6, 1), id=f"edge_softmax-{norm_by}")


def segment_reduce(reduce):
    def run(library, a, b):
        return library.segment_reduce(LENGTHS, a * b, reduce)

    return pytest.param(run, (6, 2), (6, 1), id=f"segment_reduce-{reduce}")


OPERATORS = [
    *(gspmm(op, "sum") for op in ARITHMETIC),
    *(gspmm(op, "max") for op in ARITHMETIC),
    *(gspmm("mul", "mean"), gspmm("copy_lhs", "min")),
    *(gsddmm(op, "uv") for op in [*ARITHMETIC, "dot"]),
    *(gsddmm("div", "ve"), gsddmm("dot", "eu")),
    *map(edge_softmax, ["dst", "src"]),
    *map(segment_reduce, REDUCERS),
]


def inputs(*shapes, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.rand(shape, generator=generator).add(0.5).to(dtype) for shape in shapes)


def energy(f):
    return lambda *xs: f(*xs).sin().sum()


def dual(f, a, b):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(a, a.cos()), b)).tangent


def trained_on_its_jacobian(f, a, b):
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    blocks = functional.jacobian(lambda *xs: f(*xs).sin(), (a, b), True, vectorize=True)
    loss = sum(block.square().sum() for block in blocks)
    return torch.autograd.grad(loss, (a, b), allow_unused=True, materialize_grads=True)


def batch(x, axis):
    return torch.stack([x, x.sqrt(), x.flip(0)], axis)


BOTH = (0, 1)
TRANSFORMS = {
    "grad": lambda f, a, b: func.grad(energy(f), BOTH)(a, b),
    "vmap": lambda f, a, b: func.vmap(f, (0, 2))(batch(a, 0), batch(b, 2)),
    "vmap of one": lambda f, a, b: func.vmap(f, (None, 0))(a, batch(b, 0)),
    "vmap of grad": lambda f, a, b: func.vmap(func.grad(lambda *xs: f(*xs).sum(), BOTH), (0, None))(
        batch(a, 0), b
    ),
    "grad of vmap": lambda f, a, b: func.grad(energy(func.vmap(f, (0, None))), BOTH)(
        batch(a, 0), b
    ),
    "vjp": lambda f, a, b: func.vjp(f, a, b)[1](f(a, b)),
    "jvp": lambda f, a, b: func.jvp(f, (a, b), (a.cos(), b.sin())),
    "dual numbers": lambda f, a, b: dual(lambda a, b: f(a, b) + a.sum(), a, b),
    "jacrev": lambda f, a, b: func.jacrev(f, BOTH)(a, b),
    "hessian": lambda f, a, b: func.hessian(energy(f), BOTH)(a, b),
    "jacfwd of jacfwd": lambda f, a, b: func.jacfwd(func.jacfwd(energy(f), BOTH), BOTH)(a, b),
    "jacrev of jacfwd": lambda f, a, b: func.jacrev(func.jacfwd(energy(f), BOTH), BOTH)(a, b),
    "vectorized hessian": lambda f, a, b: functional.hessian(energy(f), (a, b), vectorize=True),
    "vectorized jacobian": trained_on_its_jacobian,
}


@pytest.mark.versions
@pytest.mark.parametrize(("run", "first", "second"), OPERATORS)
def test_every_transform_of_every_operator(run, first, second):
    a, b = inputs(first, second)
    for name, transform in TRANSFORMS.items():
        got, wanted = (transform(lambda *xs, on=on: run(on, *xs), a, b) for on in (ops, obvious))
        same(got, wanted, msg=lambda text, name=name: f"{name}: {text}")


def test_a_zero_divisor_at_a_node_without_edges_spoils_no_derivative():
    a, b = inputs((6, 2), (4, 2))
    b[2] = 0
    for transform in TRANSFORMS.values():
        runs = (
            lambda *xs, f=f: f(GRAPH, "div", *xs, "e", "v") for f in (ops.gsddmm, obvious.on_edges)
        )
        same(*(transform(run, a, b) for run in runs))


def layer(x, w, library=ops, graph=GRAPH):
    """Every operator."""
    gsddmm = ops.gsddmm if library is ops else obvious.on_edges
    weights = library.edge_softmax(graph, gsddmm(graph, "dot", x, x, "u", "u") * w)
    out = library.gspmm(graph, "mul", "mean", x, weights)
    out = out + library.gspmm(graph, "mul", "max", x, weights).clamp(min=-9)
    return library.segment_reduce(torch.tensor([1, 0, 3]), out, "mean")


def plain(x, w):
    return layer(x.double(), w.double(), obvious).to(x.dtype)


def features(seed=0):
    need("c++")
    return inputs((3, 2, 2), (6, 2, 1), seed=seed, dtype=torch.float32)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_compiled_kernels_on_a_graph_made_inside_the_transform(name):
    made = []

    def on_a_new_graph(x, w):
        src, dst = torch.tensor(SRC) + 0, torch.tensor(DST) + 0
        made.append(
            Graph.trusted(src, dst, 3, 4, "cpu") if len(name) % 2 else Graph(src, dst, 3, 4)
        )
        return layer(x, w, graph=made[0])

    x, w = features()
    same(TRANSFORMS[name](on_a_new_graph, x, w), TRANSFORMS[name](plain, x, w))
    same(layer(x, w, graph=made[0]), plain(x, w))


def test_vmap_refuses_a_batch_of_graphs():
    with pytest.raises(NbkitError, match="vmap cannot map over node ids or segment lengths"):
        func.vmap(ops.segment_reduce)(torch.tensor([[1, 2], [2, 1]]), torch.ones(2, 3))


def saved_and_loaded(f, example):
    file = io.BytesIO()
    torchscript.save(torchscript.trace(f, example), file)
    return torchscript.load(io.BytesIO(file.getvalue()))


@pytest.mark.versions
@pytest.mark.parametrize(
    "trace",
    [torchscript.trace, saved_and_loaded, lambda f, example: make_fx(f)(*example)],
    ids=["jit", "jit saved", "make_fx"],
)
def test_a_traced_layer_computes_on_new_inputs_after_its_graph_has_gone(trace):
    graph = [Graph(SRC, DST, 3, 4)]
    traced = trace(lambda x, w: layer(x, w, graph=graph[0]), features())
    graph.clear()
    gc.collect()
    for seed in (1, 2, 3):  # TorchScript optimises after profiling
        xs = [each.requires_grad_() for each in features(seed)]
        same(traced(*xs), plain(*xs))
        same(*(torch.autograd.grad(energy(f)(*xs), xs) for f in (traced, plain)))
    same(dual(traced, *features()), dual(plain, *features()))


@pytest.mark.versions
def test_a_trace_follows_edges_and_lengths_that_are_its_inputs():
    def f(edges, lengths, x):
        return ops.segment_reduce(lengths, ops.gspmm(Graph(*edges, 3), "copy_lhs", "sum", x))

    x = torch.tensor([1.0, 10, 100], dtype=torch.float64)
    traced = torchscript.trace(f, (torch.tensor([[0, 1], [1, 2]]), torch.tensor([1, 2]), x))
    assert traced(torch.tensor([[2, 2], [0, 1]]), torch.tensor([2, 1]), x).tolist() == [200, 0]


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_linearize():
    x, w = features()
    _, linear = func.linearize(lambda x: layer(x, w), x)
    same(linear(x.cos()), dual(plain, x, w))


@pytest.mark.parametrize("traced", [False, True])
def test_lengths_changed_behind_torchs_back_are_followed_and_backward_keeps_its_own(traced):
    memory, values = np.array([1, 3]), torch.tensor([1.0, 2, 3, 4], dtype=torch.float64)
    lengths = torch.from_numpy(memory)
    run = lambda lengths, values: ops.segment_reduce(lengths, values)  # noqa: E731
    run = torchscript.trace(run, (lengths, values)) if traced else run
    before = run(lengths, values.requires_grad_())
    memory[:] = [3, 1]
    assert run(lengths, values).tolist() == [6, 4]
    before.backward(torch.tensor([1, 10]))
    assert values.grad.tolist() == [1, 10, 10, 10]
    lengths.data[0] = 4
    with pytest.raises(RuntimeError if traced else NbkitError):
        run(lengths, values)
