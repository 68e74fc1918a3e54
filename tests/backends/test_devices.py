"""Choosing among GPUs that torch calls available."""

from types import SimpleNamespace

import pytest
import torch

from nbkit import FallbackWarning, NbkitError, choose_device
from nbkit.backends.devices import vendor_of
from nbkit.vendors import VENDORS

CU128 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


@pytest.fixture
def gpus(monkeypatch):
    def install(built_for, *archs):
        is_amd = archs[0].startswith("gfx")
        answers = {
            "is_available": lambda: True,
            "current_device": lambda: 0,
            "device_count": lambda: len(archs),
            "get_arch_list": built_for.split,
            "get_device_name": lambda index: "Some GPU",
            "get_device_capability": lambda index: divmod(int(archs[index][3:]), 10),
            "get_device_properties": lambda index: SimpleNamespace(gcnArchName=archs[index]),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.version, "hip", "6.4" if is_amd else None)

    return install


@pytest.mark.parametrize(
    ("built_for", "arch"),
    [
        (CU128, "sm_89"),
        ("sm_80 compute_80", "sm_120"),
        ("sm_90a", "sm_90"),
        ("", "sm_60"),
        ("gfx90a gfx1100", "gfx90a:sramecc+:xnack-"),
        ("gfx11-generic", "gfx1103"),
    ],
)
def test_auto_takes_a_gpu_that_torch_has_kernels_for(gpus, built_for, arch):
    gpus(built_for, arch)
    assert choose_device() == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("built_for", "archs", "chosen"),
    [
        (CU128, ["sm_60"], "cpu"),
        (f"{CU128} compute_120", ["sm_70", "sm_61", "sm_75"], "cuda:2"),
        ("sm_50 sm_90", ["sm_120"], "cpu"),
        ("gfx90a gfx1100", ["gfx1036", "gfx1100"], "cuda:1"),
    ],
)
def test_auto_passes_over_any_other_aloud(gpus, built_for, archs, chosen):
    gpus(built_for, *archs)

    with pytest.warns(FallbackWarning, match=f"no kernels .*{archs[0]}.* runs on {chosen}"):
        assert choose_device() == torch.device(chosen)
    with pytest.raises(NbkitError, match="no kernels"):
        choose_device("cuda")


def test_a_type_of_device_that_nbkit_does_not_know_has_no_vendor():
    assert vendor_of(torch.device("meta")) is None
    assert vendor_of(torch.device("cpu")).collectives == "gloo"


@pytest.mark.parametrize(
    ("kind", "package", "version", "variable"),
    [
        ("cuda", "torch", "2.1.2", "NCCL_ASYNC_ERROR_HANDLING=2"),
        ("dcu", "torch", "2.5.1+das.opt1.dtk25042", "TORCH_NCCL_ASYNC_ERROR_HANDLING=2"),
        ("npu", "torch-npu", "2.1.0.post17", "HCCL_ASYNC_ERROR_HANDLING=0"),
        ("npu", "torch-npu", "2.8.0", "HCCL_ASYNC_ERROR_HANDLING=0"),  # it raises on 2
        ("npu", "torch-npu", "2.8.0.post2", "HCCL_ASYNC_ERROR_HANDLING=2"),
        ("npu", "torch-npu", "2.13.0", "HCCL_ASYNC_ERROR_HANDLING=2"),
    ],
)
def test_a_failed_collective_is_told_not_to_kill_the_process(kind, package, version, variable):
    name, value = variable.split("=")
    assert VENDORS[kind].collective_variables({package: version}) == {name: value}
