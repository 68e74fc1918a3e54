"""The public module on nbkit's operators, against the same model in plain torch."""

import copy

import pytest
import torch

from nbkit import LightGCN
from nbkit.recsys.lightgcn import TorchLightGCN
from support.models import shop

TRIPLES = torch.tensor([[1, 2, 2, 5], [1, 2, 5, 8], [3, 4, 7, 7]])


def loss_and_gradient(model):
    loss = model.loss(*TRIPLES.to(model.table.device), decay=0.1)
    return loss.cpu().double(), torch.autograd.grad(loss, model.table)[0].cpu().double()


@pytest.mark.parametrize("layer", [0, 1, 3])
def test_loss_and_gradient_are_plain_torchs(native, layer):
    ours, plain = (kind(shop(), recdim=5, layer=layer) for kind in (LightGCN, TorchLightGCN))

    torch.testing.assert_close(
        loss_and_gradient(ours), loss_and_gradient(plain.double()), atol=1e-6, rtol=1e-5
    )
    assert list(ours.state_dict()) == ["table"]


def test_a_copy_of_a_model_that_has_run_gives_the_same(native):
    model = LightGCN(shop(), recdim=5)
    expected = loss_and_gradient(model)
    torch.testing.assert_close(loss_and_gradient(copy.deepcopy(model)), expected, atol=0, rtol=0)


def test_it_moves_to_a_gpu_and_back(gpu, native):
    model = LightGCN(shop(), recdim=4, layer=2)
    expected = loss_and_gradient(model)

    torch.testing.assert_close(loss_and_gradient(model.to(gpu)), expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(loss_and_gradient(model.cpu()), expected)
