"""A test that takes `device` runs on each of DEVICES; on a mock one, in that device's worker."""

import importlib
import inspect

import pytest
import torch

from support import dgl_worker, mock_device
from support.dgl_cases import need_dgl, repeatable_dgl
from support.dgl_worker import DEVICES, Mock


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
    return importlib.import_module("nbkit.dgl_bridge.routing")


@pytest.fixture(scope="session")
def workers():
    started = {}
    yield started
    for worker in started.values():
        worker.shutdown()


@pytest.fixture
def device(request, routing, workers, monkeypatch):
    if isinstance(request.param, Mock):
        if not mock_device.AVAILABLE:
            pytest.skip("this torch has no device made in Python")
        kind = request.param.kind
        if kind not in workers:
            workers[kind] = dgl_worker.start_worker(kind)
        return request.param
    if request.param == "gpu" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if request.param == "cpu":
        monkeypatch.setattr(routing, "PATIENCE", 0)  # our kernels, even on small graphs
    return torch.device("cuda:0" if request.param == "gpu" else "cpu")


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and all(mark.args[0] != "device" for mark in marks):
        metafunc.parametrize("device", DEVICES, ids=str, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    mock = pyfuncitem.funcargs.get("device")
    if not isinstance(mock, Mock):
        return None
    names = set(inspect.signature(pyfuncitem.obj).parameters) - {"device"}
    fixtures = names & {"dgl", "programs"}
    arguments = {name: pyfuncitem.funcargs[name] for name in names - fixtures}
    test = str(pyfuncitem.path), pyfuncitem.originalname, fixtures, arguments
    worker = pyfuncitem.funcargs["workers"][mock.kind]
    if failure := worker.submit(dgl_worker.run_test, mock, *test).result():
        pytest.fail(failure, pytrace=False)
    return True
