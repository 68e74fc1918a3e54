"""Run single DGL tests on the mock NPU, which cannot share a process with the other tests.

tests/dgl_bridge/conftest.py sends the worker a test's file, name and arguments, so every case
passes or fails under its own name. "gpu" is a real one, or the mock in tests/mock_cuda.
"""

import contextlib
import functools
import importlib
import multiprocessing
import runpy
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest

from nbkit import dgl_bridge
from support import ROOT, mock_device
from support.dgl_cases import repeatable_dgl

MOCK_NPU = "mock-npu"
DEVICES = ["cpu", "gpu", MOCK_NPU]


def on(*devices):
    """In place of all DEVICES."""
    return pytest.mark.parametrize("device", devices, indirect=True)


on_accelerators = on("gpu", MOCK_NPU)
with_dgls_kernels_too = on("cpu-as-routed", *DEVICES)

_fixtures = {}
_lifetime = contextlib.ExitStack()


def start():
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, initializer=_install)


def _install():
    multiprocessing.set_start_method("fork", force=True)  # as in a program that Python started
    _fixtures["device"] = mock_device.install("npu")
    runpy.run_path(ROOT / "tests/conftest.py")  # for Hypothesis's settings
    dgl_bridge.enable_dgl()  # as a user would, so that "cuda" is mapped
    _fixtures["dgl"] = _lifetime.enter_context(repeatable_dgl())
    _fixtures["programs"] = importlib.import_module("support.dgl_programs")


@functools.cache
def _names_in(path):
    return runpy.run_path(path)


def run_test(path, name, fixtures, arguments):
    """The traceback, if it fails."""
    try:
        _names_in(path)[name](**{name: _fixtures[name] for name in fixtures}, **arguments)
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None
