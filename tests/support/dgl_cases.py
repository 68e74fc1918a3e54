"""What the DGL tests share. Native DGL on the CPU gives the right answers."""

import contextlib
import importlib
import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nbkit import dgl_bridge
from nbkit.hooks.patches import Patcher


def need_dgl():
    if not find_spec("dgl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("DGL is not installed")


def need_counters(device):
    if device.type == "cuda" and not getattr(torch.cuda, "is_mock", False):
        pytest.skip("only a mock device counts its copies")


@contextlib.contextmanager
def repeatable_dgl():
    """DGL under the bridge, on one thread: with more, its samplers do not repeat themselves."""
    with dgl_bridge.enabled():
        dgl = importlib.import_module("dgl")
        threads = dgl.utils.get_num_threads()
        torch.get_num_threads()  # torch sets the count that they share when it is first asked
        dgl.utils.set_num_threads(1)
        yield dgl
        dgl.utils.set_num_threads(threads)


def seed(dgl):
    torch.manual_seed(0)
    np.random.seed(0)
    dgl.seed(0)


def plain(value, device):
    """Graphs and tensors as nested lists of CPU tensors, once they are seen to be on `device`."""
    if isinstance(value, (list, tuple)):
        return [plain(part, device) for part in value]
    if hasattr(value, "items"):
        return {str(key): plain(part, device) for key, part in value.items()}
    if not hasattr(value, "device"):
        return value
    assert value.device == device
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    edges = [value.edges(etype=etype) for etype in value.canonical_etypes]
    frames = [dict(frame) for frame in (*value._node_frames, *value._edge_frames)]
    return plain([edges, frames, [frame.num_rows for frame in value._node_frames]], device)


@contextlib.contextmanager
def _with_nbkits_sampler():
    """DGL's would draw other edges. tests/dgl_bridge/sampling compares the two."""
    sampling, patcher = importlib.import_module("nbkit.dgl_bridge.sampling"), Patcher()
    patcher.apply(sampling.neighbors.PATCHES, sampling.seeds.PATCHES)
    try:
        yield
    finally:
        patcher.withdraw()


def agree(dgl, device, compute):
    seed(dgl)
    with dgl_bridge.unbridged(), _with_nbkits_sampler(), torch.device("cpu"):
        expected = plain(compute(torch.device("cpu")), torch.device("cpu"))
    seed(dgl)
    assert_close(plain(compute(device), device), expected, rtol=1e-4, atol=1e-5)
