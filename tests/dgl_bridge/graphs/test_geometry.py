"""DGL's searches among points on a device, against libdgl's on the CPU."""

import pytest
import torch

from support import mock_device
from support.dgl_cases import plain
from support.dgl_worker import on_accelerators


def cloud(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@on_accelerators
@pytest.mark.parametrize("dist", ["euclidean", "cosine"])
def test_knn_finds_libdgls_neighbors_and_downloads_no_point(dgl, device, dist):
    x, y = cloud(40, 12), cloud(9, 12)
    expected = dgl.transforms.functional.knn(3, x, [25, 15], y, [4, 5], dist=dist)
    x, y = x.to(device), y.to(device)
    dgl.transforms.functional.knn(1, x, [40])  # the first call checks the device

    mock_device.copies.clear()
    actual = dgl.transforms.functional.knn(3, x, [25, 15], y, [4, 5], dist=dist)

    assert mock_device.copies["downloads"] == 0
    assert sorted(plain(actual, device).T.tolist()) == sorted(expected.T.tolist())


@on_accelerators
def test_dgl_still_answers_for_a_k_that_does_not_fit(dgl, device):
    x = cloud(7, 2).to(device)
    with pytest.warns(UserWarning, match="use k = 2"):
        assert dgl.transforms.functional.knn(3, x, [5, 2]).shape == (2, 14)
    with pytest.raises(dgl.DGLError, match="Invalid k"):
        dgl.transforms.functional.knn(0, x, [7])


@on_accelerators
def test_farthest_points_are_libdgls(dgl, device):
    x = cloud(3, 20, 3)
    actual = dgl.geometry.farthest_point_sampler(x.to(device), 6, start_idx=2)
    assert torch.equal(plain(actual, device), dgl.geometry.farthest_point_sampler(x, 6, 2))
