"""Running PyG's layers fused and unfused. It imports PyG, so only a case in a worker imports it."""

import contextlib
import warnings
from unittest import mock

import torch

from nbkit.hooks import registry
from nbkit.pyg_bridge.fusion import decision, deferred, kernels, patches
from nbkit.pyg_bridge.library import LIBRARY

NODES, EDGES, WIDTH = 24, 150, 8


def inputs(device="cpu"):
    """Features, edges and edge features. The last three nodes have no edges."""
    generator = torch.Generator().manual_seed(0)
    x, attributes = (torch.randn(rows, WIDTH, generator=generator) for rows in (NODES, EDGES))
    edges = torch.randint(NODES - 3, (2, EDGES), generator=generator)
    return x.to(device), edges.to(device), attributes.to(device)


@contextlib.contextmanager
def fused():
    """Fuses graphs of any size. It yields a list of what NBKIT_EXPLAIN would say."""
    said = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(decision.at_any_size())
        for module in (decision, deferred, kernels, patches):
            stack.enter_context(mock.patch.object(module, "explain", lambda *s: said.append(s)))
        stack.enter_context(registry.enabled(LIBRARY))
        yield said


def compare(run, x, parameters=(), tolerance=1e-4):
    """Asserts that run(x) has the same values, gradients and random numbers either way.
    Returns the operator that ran, or else the reason why none did."""
    parameters = list(parameters)

    def results():
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        out = run(leaf)
        pull = torch.linspace(-1, 2, out.numel()).view(out.shape).to(out)
        wanted = [leaf, *(each for each in parameters if each.requires_grad)]
        return out, torch.autograd.grad(out, wanted, pull, allow_unused=True), torch.rand(1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = results()
        with fused() as said:
            actual = results()
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    operators = sorted({kernel for _, kernel, _ in said if kernel.startswith("ops.")})
    return operators[0] if operators else said[0][2] if said else "no gather"


def compare_layer(layer, *arguments, x=None, tolerance=1e-4, **options):
    features, edges, _ = inputs()
    x = features if x is None else x
    return compare(
        lambda x: layer(x, edges, *arguments, **options), x, layer.parameters(), tolerance
    )
