"""All of torch.cuda, on the CPU and the mock NPU. tests/npu has the same on real torch_npu."""

import sys

import pytest
import torch

from nbkit import NbkitError
from nbkit.hooks import cuda, notices, registry
from support import ROOT, all_of_torch_cuda, mock_device, nbkit_command, shell

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="cuda is real here")
CPU = torch.device("cpu")


@pytest.fixture
def _on_the_cpu():
    cuda.choose("cpu")
    with registry.enabled(cuda.LIBRARY), torch.random.fork_rng([]):
        cuda.LIBRARY.attach()
        yield
    cuda.LIBRARY.detach()


@pytest.mark.versions
@pytest.mark.usefixtures("_on_the_cpu")
def test_every_name_works_or_is_refused_in_our_words():
    refused, failed = all_of_torch_cuda.walk()

    assert failed == {}
    assert {"CUDAGraph", "cudart", "all_reduce"} <= refused
    assert not refused & {"initial_seed", "ipc_collect", "FloatTensor", "Stream", "start"}
    with pytest.raises(NbkitError, match=r"torch\.cuda\.graph has no equivalent on cpu"):
        torch.cuda.graph(None)


@pytest.mark.versions
@pytest.mark.usefixtures("_on_the_cpu")
@pytest.mark.parametrize("idiom", ["naming", "default_tensor_type", "loading", "prefetching"])
def test_the_idioms_around_it_work(idiom):
    getattr(all_of_torch_cuda, f"check_{idiom}")(CPU)


@pytest.mark.usefixtures("_on_the_cpu")
def test_its_seeds_repeat_a_draw():
    all_of_torch_cuda.check_seeds()


ON_THE_MOCK = """
import torch, nbkit.hooks.cuda, nbkit.hooks.registry
from support import all_of_torch_cuda as checks, mock_npu
nbkit.hooks.registry.enable(nbkit.hooks.cuda.LIBRARY)
print(checks.walk(leaving_out=["DoubleTensor"])[1])  # an NPU has no float64
checks.check_default_tensor_type(mock_npu.device)
checks.check_seeds()
"""


@pytest.mark.slow
@pytest.mark.skipif(not mock_device.AVAILABLE, reason="this torch has no device made in Python")
def test_a_plugin_that_lacks_most_names_gets_the_stand_ins():
    done = shell(sys.executable, "-c", ON_THE_MOCK, PYTHONPATH=ROOT / "tests")

    assert (done.stdout, done.returncode) == ("{}\n", 0), done.stderr


@pytest.mark.slow
def test_a_plugin_that_fails_to_import_is_named_with_its_error(tmp_path):
    (tmp_path / "torch_npu.py").write_text("import a_missing_dependency")
    (tmp_path / "fit.py").write_text("import torch; print(torch.cuda.is_available())")
    variables = {"PYTHONPATH": tmp_path, notices.ANNOUNCED: None}

    done = nbkit_command("run", tmp_path / "fit.py", **variables)

    assert done.stdout == "False\n"
    assert "torch_npu fails to import (ModuleNotFoundError: No module named 'a_miss" in done.stderr
