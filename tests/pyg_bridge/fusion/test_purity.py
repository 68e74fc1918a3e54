"""Which methods count as nothing but arithmetic. This needs no PyG."""

import math

import pytest
import torch
from torch.nn import functional

from nbkit.pyg_bridge.fusion.purity import Trusted, objection


def objection_to(message, *arguments, **attributes):
    layer = type("Layer", (torch.nn.Module,), {"message": message})()
    for name, value in attributes.items():
        setattr(layer, name, value)
    return objection(layer, "message", arguments, Trusted())


def branches(self, x, w=None):
    if x.dim() != 2:
        raise ValueError("not a matrix")
    if w is not None and self.training:
        x = functional.dropout(x, p=0.5, training=self.training) * w.view(-1, 1)
    rows, width = x.shape
    return torch.cat([-x[:rows, 1:], self.mlp(x)], dim=-1).sum(-1, keepdim=True) / math.sqrt(width)


def loops(self, x):
    for _ in (1, 2):
        x = x * 2
    return x


def assigns_an_item(self, x):
    x[0] = 1
    return x


def aliases_self(self, x):
    other = self
    return other.view(x)


def test_arithmetic_with_branches_and_common_modules_is_accepted():
    mlp = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())

    assert objection_to(branches, torch.ones(2, 2), None, mlp=mlp) is None


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (loops, "instruction"),
        (assigns_an_item, "in place"),
        (aliases_self, "passes self on"),
        (lambda self, x: torch.mul(x, 2, out=x), "in place"),
        (lambda self, x: x.data, ".data"),
        (lambda self, x: isinstance(x, float), "isinstance"),
        (lambda self, x: self.add_module(x), "self.add_module"),
        (lambda self, x, then=print: then(x), "given a builtin"),
        (lambda self, x: functional.relu(x, **self.options), "instruction"),
    ],
)
def test_anything_else_is_refused_with_its_reason(message, expected):
    assert expected in objection_to(message)


def test_a_module_with_a_hook_or_a_forward_of_its_own_is_refused():
    class Own(torch.nn.Linear):
        pass

    hooked, replaced = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    hooked.register_forward_hook(print)
    replaced.forward = print

    for inner in (Own(2, 2), hooked, replaced):
        assert objection_to(branches, mlp=torch.nn.Sequential(inner)) == "it uses self.mlp"


def test_a_property_is_refused_without_being_run():
    noisy = property(lambda self: pytest.fail("it may draw random numbers"))
    layer = type("Layer", (torch.nn.Module,), {"message": branches, "mlp": noisy})()

    assert objection(layer, "message", [], Trusted()) == "it uses self.mlp"
