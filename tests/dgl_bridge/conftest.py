"""A test that takes `device` runs on each of DEVICES; on the mock NPU, in its worker process."""

import importlib
import inspect

import pytest
import torch

from support import dgl_worker, mock_device
from support.dgl_cases import need_dgl, repeatable_dgl
from support.dgl_worker import DEVICES, MOCK_NPU


@pytest.fixture(scope="module")
def dgl():
    need_dgl()
    with repeatable_dgl() as module:
        yield module


@pytest.fixture(scope="module")
def programs(dgl):
    return importlib.import_module("support.dgl_programs")


@pytest.fixture(scope="module")
def routing(dgl, native):
    return importlib.import_module("nbkit.dgl_bridge.message_passing.routing")


@pytest.fixture(scope="session")
def worker():
    with dgl_worker.start() as started:
        yield started


@pytest.fixture
def device(request, routing, monkeypatch):
    if request.param == MOCK_NPU:
        if not mock_device.AVAILABLE:
            pytest.skip("this torch has no device made in Python")
        return request.param
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    if request.param == "cpu":
        monkeypatch.setattr(routing, "_goes_by_speed", False)  # our kernels, even on small graphs
    return torch.device("cpu")


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and all(mark.args[0] != "device" for mark in marks):
        metafunc.parametrize("device", DEVICES, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.funcargs.get("device") != MOCK_NPU:
        return None
    names = set(inspect.signature(pyfuncitem.obj).parameters)
    fixtures = names & {"dgl", "programs", "device"}
    arguments = {name: pyfuncitem.funcargs[name] for name in names - fixtures}
    test = str(pyfuncitem.path), pyfuncitem.originalname, fixtures, arguments
    worker = pyfuncitem._request.getfixturevalue("worker")
    if failure := worker.submit(dgl_worker.run_test, *test).result():
        pytest.fail(failure, pytrace=False)
    return True
