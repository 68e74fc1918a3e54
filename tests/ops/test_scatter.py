"""Reductions by an index or by offsets, beside loops in Python, and their derivatives."""

import itertools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from nbkit.ops import scatter

INDEX, OFFSETS = torch.tensor([2, 0, 2, 2, 0]), torch.tensor([1, 1, 3, 4])


def maxima(values):
    index = scatter.along(INDEX, values.shape)
    start = values.new_full((4, *values.shape[1:]), -9)
    return scatter.scatter_extreme(values, index, 0, start, "max")[0]


def sums(values):
    return scatter.segment_sum(values, OFFSETS)


@pytest.fixture(params=["in order", "sorted"])
def route(request, monkeypatch):
    """The second is that of a vendor's plug-in."""
    if request.param == "sorted":
        monkeypatch.setattr("nbkit.backends.families.scatter.TORCHS_OWN", ())


@pytest.mark.versions
@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("varying", [(1, 7, 1), (2, 7, 1), (1, 7, 3), (2, 7, 3)])
def test_they_give_what_loops_give(dtype, varying):
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(-3, 4, (2, 7, 3), generator=generator).to(dtype)
    index = torch.randint(3, varying, generator=generator).expand_as(values)
    start = torch.randint(-3, 4, (2, 4, 3), generator=generator).to(dtype)
    least, places, product = start.clone(), torch.full(start.shape, 7), start.clone()
    for b, e, k in itertools.product(*map(range, values.shape)):
        to = b, index[b, e, k], k
        product[to] *= values[b, e, k]
        if values[b, e, k] < least[to]:
            least[to], places[to] = values[b, e, k], e
    runs = torch.stack([values[:, a:b].sum(1) for a, b in zip(OFFSETS, OFFSETS[1:])], 1)

    torch.testing.assert_close(
        scatter.scatter_extreme(values, index, 1, start, "min"), (least, places)
    )
    torch.testing.assert_close(scatter.scatter_product(values, index, 1, start), product)
    torch.testing.assert_close(scatter.segment_sum(values, OFFSETS.expand(varying[0], -1)), runs)


@pytest.mark.parametrize("function", [maxima, sums])
def test_derivatives_of_every_kind(function):
    values = torch.randn(3, 5, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    one = values[0].clone().requires_grad_()

    assert gradcheck(function, one, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda x: function(x) ** 2, one)
    torch.testing.assert_close(torch.vmap(function)(values), torch.stack([*map(function, values)]))
