"""The stand-in for torch_spline_conv, beside the real build and on the mock NPU."""

import pytest
import torch

from nbkit.pyg_bridge.standins.torch_spline_conv import spline_conv
from support import torchscript
from support.pyg import assert_same, assert_same_error, on_mock_npu, real


def arguments(degree, coordinates):
    generator = torch.Generator().manual_seed(degree)
    sizes, is_open = torch.tensor([5, 4, 6])[:coordinates], torch.tensor([1, 0, 1])[:coordinates]
    shapes = [(9, 3), (30, coordinates), (int(sizes.prod()), 3, 2), (3, 2), (2,)]
    x, pseudo, weight, root, bias = (torch.rand(s, generator=generator) for s in shapes)
    pseudo[0], pseudo[1] = 0, 1
    for tensor in (x, pseudo, weight, root, bias):
        tensor.requires_grad_()
    edges = torch.randint(8, (2, 30), generator=generator)
    return [x, edges, pseudo, weight, sizes, is_open.byte(), degree, degree != 2, root, bias]


def with_gradients(*args):
    from torch_spline_conv import spline_basis, spline_conv

    out = spline_conv(*args)
    inputs = [arg for arg in args if getattr(arg, "requires_grad", False)]
    return out, spline_basis(args[2], *args[4:7]), torch.autograd.grad(out.pow(2).mean(), inputs)


@pytest.mark.slow
@pytest.mark.parametrize("other", [real, on_mock_npu], ids=["real", "npu"])
@pytest.mark.parametrize("coordinates", [1, 3])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_values_and_gradients(other, degree, coordinates):
    assert_same(with_gradients, *arguments(degree, coordinates), other=other)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "value"),
    [
        (0, torch.ones(9, 4)),
        (1, torch.tensor([[9], [0]]).repeat(1, 30)),
        (4, torch.tensor([5])),
        (6, 4),
    ],
)
def test_bad_arguments_raise_the_same_kind_of_error(place, value):
    given = arguments(1, 2)
    given[place] = value
    assert_same_error(with_gradients, *given)


def test_it_is_torchscript_with_the_same_gradient():
    given = arguments(2, 2)
    actual, expected = (
        torch.autograd.grad(convolve(*given).square().sum(), given[2:4])
        for convolve in (torchscript.script(spline_conv), spline_conv)
    )
    torch.testing.assert_close(actual, expected)
