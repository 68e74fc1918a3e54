"""The typed matrix product, against a copy of its matrix for each row in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from nbkit import NbkitError, ops
from support import torchscript

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*torch.jit:DeprecationWarning"
)
TYPES = torch.tensor([3, 0, 0, 3, 0, 1, 0, 0, 0, 3, 0])


def plain(x, weights, types):
    return (x[:, :, None] * weights[types]).sum(1)


def operands(rows, count, inner, outer):
    generator = torch.Generator().manual_seed(rows)
    shapes = (rows, inner), (count, inner, outer)
    return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def with_gradients(product, x, weights, types):
    leaves = x.clone().requires_grad_(), weights.clone().requires_grad_()
    out = product(*leaves, types)
    return out, *torch.autograd.grad(out.sin().sum(), leaves)


def check(device, lengths, inner, outer):
    types = torch.repeat_interleave(torch.tensor(lengths))
    types = types[torch.randperm(len(types), generator=torch.Generator().manual_seed(0))]
    x, weights = operands(len(types), len(lengths), inner, outer)
    wanted = with_gradients(plain, x, weights, types)
    for given_types in (types.int(), types.to(device)):
        got = with_gradients(ops.typed_matmul, x.to(device), weights.to(device), given_types)
        assert_close(got, wanted, check_device=False)


CASES = st.lists(st.sampled_from([0, 1, 2, 7, 8, 60]), min_size=1), *[st.integers(0, 12)] * 2


@given(*CASES)
def test_values_and_gradients(lengths, inner, outer):
    check("cpu", lengths, inner, outer)


@given(*CASES)
def test_values_and_gradients_on_a_gpu(gpu, lengths, inner, outer):
    check(gpu, lengths, inner, outer)


TRANSFORMS = {
    "hessian": lambda f, *inputs: func.hessian(f, (0, 1))(*inputs),
    "jacrev of jacrev": lambda f, *inputs: func.jacrev(func.jacrev(f, (0, 1)), (0, 1))(*inputs),
    "vmap": lambda f, x, w, types: func.vmap(f, (None, 0, None))(
        x, torch.stack([w, w.cos()]), types
    ),
    "vectorized": lambda f, x, w, types: torch.autograd.functional.hessian(
        lambda x, w: f(x, w, types), (x, w), vectorize=True
    ),
    "jit": lambda f, x, w, types: torchscript.trace(f, (x, w, types))(x, w, types.flip(0) % 3),
    "make_fx": lambda f, x, w, types: make_fx(func.grad(f, 1), tracing_mode="fake")(x, w, types)(
        x, w, types.flip(0) % 3
    ),
    "compile": lambda f, *inputs: with_gradients(
        torch.compile(f, fullgraph=True, backend="aot_eager"), *inputs
    ),
}


@pytest.mark.versions
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] if n == "compile" else []) for n in TRANSFORMS],
)
def test_transforms(name):
    def run(product):
        return TRANSFORMS[name](lambda *a: product(*a).sin().sum(), *operands(11, 4, 3, 2), TYPES)

    assert_close(run(ops.typed_matmul), run(plain))


def test_types_written_through_numpy_are_followed_and_backward_keeps_its_own():
    (x, weights), memory = operands(11, 4, 3, 2), TYPES.numpy().copy()
    types = torch.from_numpy(memory)
    before = ops.typed_matmul(x.requires_grad_(), weights, types)
    np.random.default_rng(0).shuffle(memory)
    assert_close(ops.typed_matmul(x, weights, types), plain(x, weights, types))
    assert_close(torch.autograd.grad(before.sum(), x)[0], weights[TYPES].sum(2))


def test_an_infinity_stays_in_its_own_row_and_type():
    x, weights = operands(11, 4, 3, 2)
    x[-1] = torch.inf
    answers = (with_gradients(f, x, weights, TYPES) for f in (ops.typed_matmul, plain))
    assert_close(*([each.isfinite() for each in answer] for answer in answers))


def test_autocast_lowers_it_as_it_does_a_matrix_product():
    x, weights = (each.float() for each in operands(11, 4, 3, 2))
    with torch.autocast("cpu", torch.bfloat16):
        out = ops.typed_matmul(x, weights, TYPES)
    assert_close(out, plain(x, weights, TYPES).bfloat16(), rtol=0.05, atol=0.05)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, w, t: (x, w, t + 1), "The types run from 1 to 4"),
        (lambda x, w, t: (x, w, t - 1), "from 0 to 3"),
        (lambda x, w, t: (x, w, t[1:]), "each of the 11 rows"),
        (lambda x, w, t: (x, w, t.float()), "types is torch.float32"),
        (lambda x, w, t: (x, w.mT, t), "in_features, out_features"),
        (lambda x, w, t: (x, w.float(), t), "weights is torch.float32"),
    ],
)
def test_bad_input_is_named(change, words):
    with pytest.raises(NbkitError, match=words):
        ops.typed_matmul(*change(*operands(11, 4, 3, 2), TYPES))
