"""Splines against SciPy's, and their derivatives against finite differences."""

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from nbkit.errors import ArgumentError
from nbkit.ops.splines import spline_basis, spline_weighting

SIZES, IS_OPEN = torch.tensor([5, 4]), torch.tensor([1, 0], dtype=torch.uint8)


def random(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.rand(shape, dtype=torch.float64, generator=generator).requires_grad_()


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_basis_is_a_product_of_b_splines(degree):
    pseudo = torch.cat([random(20, 2).detach(), torch.eye(2)])

    def along(axis, size, intervals):
        knots = np.arange(-degree, intervals + degree + 1.0)
        matrix = BSpline.design_matrix(pseudo[:, axis].numpy() * intervals, knots, degree)
        return matrix @ np.eye(size)[np.arange(matrix.shape[1]) % size]  # a closed one wraps

    expected = along(1, 4, 4)[:, :, None] * along(0, 5, 5 - degree)[:, None]

    basis, index = spline_basis(pseudo, SIZES, IS_OPEN, degree)

    dense = basis.new_zeros(22, 20).scatter_add(1, index, basis)
    np.testing.assert_allclose(dense, expected.reshape(22, 20), atol=1e-12)


def test_weighting_blends_matrices_in_their_own_precision():
    x, weight, basis = random(9, 3).float(), random(6, 3, 2).float(), random(9, 4).float()
    index = (basis * 5).long()  # one kernel goes unused, and some are used twice in a row
    with torch.autocast("cpu"):
        actual = spline_weighting(x, weight, basis, index)
    torch.testing.assert_close(actual, torch.einsum("es,ei,esio->eo", basis, x, weight[index]))


def test_first_and_second_derivatives():
    def convolve(x, weight, pseudo):
        return spline_weighting(x, weight, *spline_basis(pseudo, SIZES, IS_OPEN, 2))

    inputs = random(3, 2), random(20, 2, 2), random(3, 2)
    assert torch.autograd.gradcheck(convolve, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(convolve, inputs, fast_mode=True)


def test_no_edges_give_no_rows_and_a_zero_gradient():
    weight = random(20, 3, 2)
    out = spline_weighting(random(0, 3), weight, *spline_basis(random(0, 2), SIZES, IS_OPEN))
    out.sum().backward()
    assert out.shape == (0, 2)
    assert not weight.grad.any()


def test_pseudo_coordinates_below_zero_are_refused_not_read_out_of_bounds():
    basis = spline_basis(-torch.ones(1, 2) / 2, SIZES, IS_OPEN)
    with pytest.raises(ArgumentError, match=r"weight_index runs from -.*\n.*\[0, 1\]"):
        spline_weighting(random(1, 3), random(20, 3, 2), *basis)


def test_another_degree_is_refused_by_name():
    with pytest.raises(ArgumentError, match="degree 4"):
        spline_basis(random(1, 2), SIZES, IS_OPEN, 4)
