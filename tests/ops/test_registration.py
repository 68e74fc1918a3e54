"""An operator of three tensors and two outputs that takes no graph, and those of old traces."""

import pytest
import torch
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from nbkit import Graph, ops
from nbkit.ops.registration import operator

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")


class Rules:
    """NumPy computes it, so torch learns of it only through these rules."""

    @staticmethod
    def compute(a, b, c, scale):
        a, b, c = (each.detach().numpy() for each in (a, b, c))
        return torch.from_numpy(a * b * scale), torch.from_numpy(b + c)

    @staticmethod
    def shapes(a, b, c, scale):
        return torch.empty_like(a), torch.empty_like(a)

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(*inputs[:2])
        ctx.scale = inputs[3]

    @staticmethod
    def backward(ctx, g, h):
        a, b = ctx.saved_tensors
        return g * b * ctx.scale, g * a * ctx.scale + h, h, None

    @staticmethod
    def jvp(ctx, a, b, c, product, total, da, db, dc):
        return (da * b + a * db) * ctx.scale, db + dc


example = operator("example(Tensor a, Tensor b, Tensor c, float scale) -> (Tensor, Tensor)", Rules)


def ours(*tensors):
    return torch.mul(*example(*tensors, 2.0)).sin().sum()


def plain(a, b, c):
    return (2 * a * b * (b + c)).sin().sum()


ALL = (0, 1, 2)
TRANSFORMS = {
    "hessian": lambda f, *xs: func.hessian(f, ALL)(*xs),
    "vmap": lambda f, a, b, c: func.vmap(f, (None, None, 2))(a, b, torch.stack([b, c], 2)),
    "vectorized": lambda f, *xs: torch.autograd.functional.hessian(f, xs, vectorize=True),
    "traced": lambda f, *xs: func.grad(make_fx(f, tracing_mode="fake")(*xs), ALL)(*xs[::-1]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_operator_without_a_graph(name):
    tensors = torch.rand(3, 4, 2, generator=torch.Generator().manual_seed(0)).double().unbind()
    assert_close(TRANSFORMS[name](ours, *tensors), TRANSFORMS[name](plain, *tensors))


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_the_operators_that_traces_of_the_first_release_name(reduce):
    graph, old = Graph([0, 1, 2, 2], [1, 1, 0, 2]), torch.ops.nbkit
    handle = graph.key.clone(), 3, 3, 4
    x = torch.arange(12.0).view(3, 2, 2).double().cos().requires_grad_()

    weights = old.softmax(*handle, "v", old.combine(*handle, "dot", x, "u", x, "v")[:, :, 0])
    got, _ = old.aggregate(*handle, "v", "mul", reduce, x, "u", weights, False)

    weights = ops.edge_softmax(graph, ops.gsddmm(graph, "dot", x, x))
    wanted = ops.gspmm(graph, "mul", reduce, x, weights)
    assert_close(*((out, torch.autograd.grad(out.sum(), x)) for out in (got, wanted)))
    assert old.degrees(*handle, "v").tolist() == [1, 2, 1]
