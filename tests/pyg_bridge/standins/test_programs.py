"""Whole PyG programs on the stand-ins, with PyG itself left as it is."""

import pytest
import torch

from support.pyg import on_mock_npu, with_pyg

pytestmark = pytest.mark.slow


def all_losses(device):
    from support import pyg_programs

    return pyg_programs.all_losses(device)


@pytest.mark.versions
def test_a_sparse_tensor_gives_the_losses_of_an_edge_index():
    def case(is_sparse):
        from support.pyg_programs import SPARSE, losses

        return [losses(program, "cpu", is_sparse=is_sparse) for program in SPARSE]

    torch.testing.assert_close(with_pyg(case, True), with_pyg(case, False), rtol=1e-4, atol=1e-5)


def test_the_mock_npu_gives_the_losses_of_the_cpu():
    expected = with_pyg(all_losses, "cpu")

    torch.testing.assert_close(on_mock_npu(all_losses, "npu"), expected, rtol=1e-4, atol=1e-5)
