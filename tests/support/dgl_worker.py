"""Run single DGL tests on a mock device, which cannot share a process with the other tests.

Each mock device has one worker process. tests/dgl_bridge/conftest.py sends it a test's file, name
and arguments, so every case passes or fails under its own name.
"""

import contextlib
import functools
import importlib
import multiprocessing
import runpy
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pytest
import torch

from support import ROOT, mock_device
from support.dgl_cases import repeatable_dgl


class Mock(NamedTuple):
    kind: str
    index: int = 0
    is_default: bool = False  # as after torch.set_default_device

    def __str__(self):
        return f"mock-{self.kind}:{self.index}" + ("-as-default" if self.is_default else "")


MOCKS = [Mock("npu")]
DEVICES = ["cpu", "gpu", *MOCKS]


def on(*devices):
    """In place of all DEVICES."""
    return pytest.mark.parametrize("device", devices, ids=str, indirect=True)


on_mock_devices = on(*MOCKS)
with_dgls_kernels_too = on("cpu-as-routed", *DEVICES)

_fixtures = {}
_lifetime = contextlib.ExitStack()


def start_worker(kind):
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, initializer=_install, initargs=(kind,))


def _install(kind):
    multiprocessing.set_start_method("fork", force=True)  # as in a program that Python started
    mock_device.install(kind)
    runpy.run_path(ROOT / "tests/conftest.py")  # for Hypothesis's settings
    _fixtures["dgl"] = _lifetime.enter_context(repeatable_dgl())
    _fixtures["programs"] = importlib.import_module("support.dgl_programs")


@functools.cache
def _names_in(path):
    return runpy.run_path(path)


def run_test(mock, path, name, fixtures, arguments):
    """The traceback, if it fails."""
    device = torch.device(mock.kind, mock.index)
    test = _names_in(path)[name]
    torch.set_default_device(device if mock.is_default else None)
    try:
        test(**{name: _fixtures[name] for name in fixtures}, **arguments, device=device)
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    finally:
        torch.set_default_device(None)
    return None
