import pytest
import torch

from nbkit.backends.pages import zero_matrices


@pytest.mark.parametrize(("rows", "width"), [(0, 4), (5, 3), (70_001, 9)])
def test_matrices_are_zero_aligned_and_apart(rows, width):
    matrices = zero_matrices(3, rows, width, torch.device("cpu"))
    for number, matrix in enumerate(matrices):
        assert matrix.shape == (rows, width)
        assert matrix.data_ptr() % 64 == 0
        matrix += number

    assert [matrix.sum() for matrix in matrices] == [n * rows * width for n in range(3)]
