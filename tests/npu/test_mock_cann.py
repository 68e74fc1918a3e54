"""The other tests here mean something only if the mock CANN notices what it should."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from mock_values import SentToTheHost, copies
from torch.testing import assert_close

from support.npu_operators import COMPOSED, REGISTERED, NotOnTheNpu


def test_it_is_huaweis_own_torch_npu(npu):
    import torch_npu

    assert torch_npu._C.__file__.endswith(".so")
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=npu) + torch.ones(2)


def test_an_operator_that_goes_to_the_host_raises(npu):
    x, index = torch.ones(3, 2, device=npu), torch.zeros(3, 2, dtype=torch.int64, device=npu)

    with pytest.raises(SentToTheHost, match="scatter_reduce"):
        x.scatter_reduce(0, index, x, "amax")


def test_the_limits_of_canns_kernels_raise(npu):
    x, index = torch.ones(3, 2, device=npu), torch.zeros(3, dtype=torch.int64, device=npu)

    with pytest.raises(NotOnTheNpu, match="AI CPU"):
        index.topk(1)
    with pytest.raises(NotOnTheNpu, match="unwritten"):
        F.embedding_bag(index[:0], x, index, mode="sum")


def test_the_mock_npu_allows_only_operators_that_torch_npu_has():
    def has_kernel(name, *keys):
        packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"{name}_")
        forms = [packet, getattr(torch.ops.aten, f"{name}_", packet)]
        names = [getattr(form, each).name() for form in forms for each in form.overloads()]
        known = filter(torch._C._dispatch_has_kernel, names)
        ask = torch._C._dispatch_has_kernel_for_dispatch_key
        return any(ask(overload, key) for overload in known for key in keys)

    composite = "CompositeExplicitAutograd", "CompositeImplicitAutograd"
    composite += ("CompositeExplicitAutogradNonFunctional", "PrivateUse1")

    assert [name for name in REGISTERED.split() if not has_kernel(name, "PrivateUse1")] == []
    assert [name for name in COMPOSED.split() if not has_kernel(name, *composite)] == []


def test_copies_are_counted(npu):
    copies.clear()

    x = torch.ones(2).to(npu)
    x.cpu(), x.sum().item()

    assert copies == {"uploads": 1, "downloads": 1, "reads": 1}


def test_values_and_gradients_are_the_cpus(npu):
    def compute(x):
        y = copy.deepcopy(x).requires_grad_()
        hidden = (y[1:, ::2] @ y[:2]).relu_()
        hidden[hidden > 0.5].square().sum().backward()
        return y.grad.cpu(), hidden.nonzero().cpu(), hidden.t().tolist()

    x = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))

    assert_close(compute(x.to(npu)), compute(x))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_gradient_of_a_loss_on_logits_is_the_cpus(npu, reduction):
    def gradient(numbers):
        logits, target, weight, positive = (row.clone() for row in numbers)
        loss = F.binary_cross_entropy_with_logits(
            logits.requires_grad_(), target, weight, reduction=reduction, pos_weight=positive
        )
        return torch.autograd.grad(loss.square().sum(), logits)[0].cpu()

    numbers = torch.rand(4, 5, generator=torch.Generator().manual_seed(0))

    assert_close(gradient(numbers.to(npu)), gradient(numbers))


def test_another_thread_gets_values_too(npu):
    found = []
    thread = threading.Thread(target=lambda: found.append(repr(torch.arange(3, device=npu) * 2)))

    thread.start()
    thread.join()

    assert found == ["tensor([0, 2, 4], device='npu:0')"]


def test_random_numbers_follow_the_npus_generator_alone(npu):
    on_cpu, on_npu = torch.get_rng_state(), torch.npu.get_rng_state()

    first, second = (torch.rand(4, device=npu).tolist() for _ in range(2))
    torch.npu.set_rng_state(on_npu)

    assert torch.rand(4, device=npu).tolist() == first != second
    assert torch.equal(torch.get_rng_state(), on_cpu)
