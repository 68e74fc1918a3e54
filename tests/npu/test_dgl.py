"""Whole DGL programs, written for an NPU or for "cuda", have the losses of DGL's own kernels."""

import contextlib
import importlib

import pytest
from mock_values import copies

from nbkit.hooks import cuda, registry
from support.dgl_cases import agree, need_dgl, repeatable_dgl

FULL_GRAPH = ["lightgcn", "gcn", "gat", "rgcn", "heterogeneous_sage"]
OTHERS = ["user_defined_functions", "sampled_sage", "link_prediction", "batched_gin"]


@pytest.fixture(scope="module")
def dgl():
    need_dgl()
    with repeatable_dgl() as module:
        yield module


@pytest.fixture(scope="module")
def programs(dgl):
    return importlib.import_module("support.dgl_programs")


@pytest.fixture(params=["npu", "cuda"])
def device(request):
    with registry.enabled(cuda.LIBRARY) if request.param == "cuda" else contextlib.nullcontext():
        yield request.param


@pytest.mark.parametrize("name", FULL_GRAPH + OTHERS)
def test_a_program_has_the_losses_of_native_dgl(dgl, programs, name, device):
    agree(dgl, device, lambda where: list(getattr(programs, name)(where)))


@pytest.mark.parametrize("name", FULL_GRAPH)
def test_a_full_graph_step_copies_no_tensor(npu, programs, name):
    steps = getattr(programs, name)(npu)
    next(steps)
    copies.clear()

    next(steps)

    assert (copies["uploads"], copies["downloads"]) == (0, 0)
