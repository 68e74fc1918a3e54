"""A pytest plug-in that runs DGL's own tests through the bridge. See docs/internals/dgl.md.

With DGLTESTDEV=gpu their device is the mock NPU, unless there is a GPU or the mock of one.
"""

import importlib
import os
import random
import sys

import numpy as np
import pytest
import torch

import nbkit
from support import mock_device

nbkit.enable_dgl()
dgl = importlib.import_module("dgl")

_LOOPBACK = (None, "localhost", "127.0.0.1", "::1")


def _no_download(url, *args, **options):
    pytest.skip(f"it would download {url}")


def _stay_on_this_machine(event, args):
    """An audit hook, for what reaches the network without DGL's `download`."""
    if event == "urllib.Request":
        _no_download(args[0])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        address = args[1] if event == "socket.connect" else args
        if isinstance(address, tuple) and address[0] not in _LOOPBACK:
            _no_download(address[0])


def _forbid_downloads():
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # a proxy may be on the loopback address
    sys.addaudithook(_stay_on_this_machine)
    download = dgl.data.utils.download
    for name, module in list(sys.modules.items()):
        if name.startswith("dgl.") and vars(module).get("download") is download:
            module.download = _no_download


def _use_the_mock_device():
    device = mock_device.install("npu", sparse=True)
    # The tests' helper module fixes its device as cuda:0, with the one call that it makes to this.
    real, torch.device = torch.device, lambda name: device if name == "cuda:0" else real(name)
    try:
        importlib.import_module("backend")
    finally:
        torch.device = real
    importlib.import_module("backend").cuda = lambda: device


def _reseed():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    dgl.seed(0)


def pytest_collection_modifyitems(items):
    """Keep those that need one process. A mock device cannot be shared among several."""

    def needs_several(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return any(given.get(name) for name in ("use_ddp", "num_workers", "nprocs"))

    items[:] = [item for item in items if not needs_several(item)]


@pytest.fixture(autouse=True)
def _same_numbers_every_time():
    _reseed()


_forbid_downloads()
if os.environ.get("DGLTESTDEV") == "gpu" and not torch.cuda.is_available():
    importlib.import_module("dgl.nn")
    _use_the_mock_device()
elif getattr(torch.cuda, "is_mock", False):
    mock_device.install("cuda", sparse=True)
_reseed()  # some graphs are drawn as the tests are collected
