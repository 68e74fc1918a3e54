"""Running one case on nbkit's stand-ins for PyG's companions, and on the real builds.

A case is a plain function that imports what it uses; only `torch` is given. It takes and returns
tensors, numbers, strings and containers of them. It runs on copies of its arguments after
`torch.manual_seed(0)`, so it must return any gradient or edited argument that matters.
"""

import atexit
import contextlib
import functools
import importlib.util
import inspect
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

import pytest
import torch

from nbkit.install.standins import VERSIONS, make_wheel
from nbkit.pyg_bridge import standins
from support import ROOT, environment, mock_device, pyg_worker, unavailable

ORACLE = Path(os.environ.get("NBKIT_TEST_PYG_ORACLE") or ROOT / ".venv/pyg-oracle")


def need_pyg():
    """Import PyG only in a subprocess: it notes which companions there are, once and for all."""
    if importlib.util.find_spec("torch_geometric") is None:
        unavailable("torch_geometric is not installed")


@functools.cache
def _packages():
    return [name for name in VERSIONS if importlib.util.find_spec(f"{standins.__name__}.{name}")]


@functools.cache
def standins_site():
    """A folder for PYTHONPATH that is as if pip had installed the wheels there."""
    folder = Path(tempfile.mkdtemp(prefix="nbkit-standins-"))
    atexit.register(shutil.rmtree, folder)
    for package in _packages():
        with zipfile.ZipFile(make_wheel(package, folder)) as wheel:
            wheel.extractall(folder)
    return folder


@functools.cache
def _modules():
    return {n: m for package in _packages() for n, m in standins.modules_of(package).items()}


@contextlib.contextmanager
def standins_imported():
    """Inside, `import torch_cluster` finds the stand-in. Other tests never see it."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in _modules().items():
            patch.setitem(sys.modules, name, module)
        yield


def ours(case, *args, **options):
    """The result of `case` on the stand-ins, in this process."""
    with standins_imported(), torch.random.fork_rng(devices=[]):
        return pyg_worker.run(case, args, options)


class Worker:
    """A long-lived Python that runs cases. It raises a case's error as its built-in base class."""

    def __init__(self, python, *words, **changes):
        self._argv = [python, "-c", inspect.getsource(pyg_worker), *words]
        self._environment = environment(**changes)
        self._process = None
        atexit.register(self.close)

    def __call__(self, case, *args, **options):
        if self._process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(self._argv, env=self._environment, **pipes)
        source = textwrap.dedent(inspect.getsource(case))
        try:
            self._process.stdin.write(pickle.dumps((source, case.__name__, args, options)))
            self._process.stdin.flush()
            succeeded, answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            pytest.fail(f"{self._argv[0]} ended with status {self.close()} in {case.__name__}")
        if not succeeded:
            raise answer
        return answer

    def close(self):
        process, self._process = self._process, None
        if process is not None:
            process.communicate()
            return process.returncode


@functools.cache
def _oracle():
    if not (ORACLE / "bin/python").exists():
        unavailable(f"the real builds of PyG's companions are not in {ORACLE}; .ci/run adds them")
    return Worker(ORACLE / "bin/python", PYTHONPATH=None, PYTHONNOUSERSITE=1)


def real(case, *args, **options):
    """The result of `case` on the real builds. Mark the test `slow`."""
    return _oracle()(case, *args, **options)


@functools.cache
def _beside_pyg(*words, **changes):
    path = os.pathsep.join(map(str, [standins_site(), ROOT / "tests"]))
    return Worker(sys.executable, *words, PYTHONPATH=path, **changes)


def with_pyg(case, *args, **options):
    """The result of a case that imports torch_geometric, with the stand-ins installed."""
    need_pyg()
    return _beside_pyg()(case, *args, **options)


def on_mock_npu(case, *args, **options):
    """The result of `case` on the stand-ins, with its tensors on the mock NPU."""
    if not mock_device.AVAILABLE:
        pytest.skip("this torch cannot make a mock device")
    return _beside_pyg("npu", NBKIT_ASCEND="vendor")(case, *args, **options)


def assert_same(case, *args, other=real, rtol=None, atol=None, **options):
    """The stand-ins give what `other` gives."""
    actual, expected = ours(case, *args, **options), other(case, *args, **options)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def assert_same_error(case, *args, **options):
    """The real builds refuse the case, and the stand-ins raise the same kind of error."""
    with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError)) as expected:
        real(case, *args, **options)
    with pytest.raises(expected.type):
        ours(case, *args, **options)
