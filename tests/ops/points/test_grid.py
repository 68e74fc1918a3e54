import numpy as np
import pytest
import torch

from nbkit.errors import ArgumentError
from nbkit.ops.points import grid_cells


def test_cells_are_numbered_fastest_along_the_first_coordinate():
    places = np.random.default_rng(0).integers([4, 5, 6], size=(50, 3))
    size, start = torch.tensor([1.0, 2, 4]), torch.tensor([-3.0, 0, 7])
    points = start + (torch.from_numpy(places) + 0.5) * size

    cells = grid_cells(points, size, start, start + torch.tensor([3.5, 4.5, 5.5]) * size)

    assert cells.tolist() == np.ravel_multi_index(places.T, (4, 5, 6), order="F").tolist()


@pytest.mark.parametrize(
    ("size", "cause"), [([1e-9] * 3, "64 bits"), ([0] * 3, "64"), ([1], "1 n")]
)
def test_a_grid_that_cannot_be_numbered_is_refused(size, cause):
    with pytest.raises(ArgumentError, match=cause):
        grid_cells(torch.eye(3), torch.tensor(size))
