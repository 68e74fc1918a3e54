"""What the plan and the doctor say will compile the kernels on an NVIDIA GPU."""

import pytest

from nbkit.doctor import symptoms
from support.machines import machine
from support.plans import plan

NVRTC_12 = {f"/site/nvidia/cuda_nvrtc/lib/libnvrtc{n}": "" for n in (".so.12", "-builtins.so.12.6")}


@pytest.fixture(autouse=True)
def _site(monkeypatch):
    monkeypatch.syspath_prepend("/site")


def workstation(gpu, driver="580.82.07", nvccs=(), cuda=None, files=(), cxx=True):
    programs = {f"/usr/local/cuda-{version}/bin/nvcc": f" V{version}.1" for version in nvccs}
    if cxx:
        programs["g++"] = ""
    packages = {"torch": "2.13.0"} if cuda else {}
    return machine([gpu], driver, programs=programs, packages=packages, cuda=cuda, files=files)


def findings(found):
    return {finding.code: str(finding) for finding in symptoms.of(found)}


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"gpu": "4090"}, "by NVRTC 13.0, which comes with that torch"),
        ({"gpu": "V100", "nvccs": ["13.0"]}, "by NVRTC 12.6, which comes with that torch"),
        ({"gpu": "V100", "nvccs": ["13.0", "12.4"]}, "by CUDA 12.4.1, in /usr/local/cuda-12.4"),
        ({"gpu": "T4", "driver": "550.54", "nvccs": ["13.0"]}, "by NVRTC 12.6"),
        ({"gpu": "T4", "cuda": "12.6", "files": NVRTC_12}, "by NVRTC 12.6, in /site"),
        ({"gpu": "V100", "cuda": "12.6", "nvccs": ["13.0"]}, "pip install nvidia-cuda-nvrtc-cu12"),
        ({"gpu": "4090", "cxx": False}, "no C++ compiler"),
    ],
)
def test_the_plan_names_the_compiler_or_what_is_missing(facts, words):
    assert words in " ".join(plan(workstation(**facts)).notes)


def test_a_driver_and_pips_torch_are_enough():
    assert findings(workstation("4090", cuda="12.6", files=NVRTC_12)) == {}


@pytest.mark.parametrize(("gpu", "driver"), [("V100", "580.82.07"), ("T4", "550.54")])
def test_an_nvcc_that_does_not_fit_is_harmless_only_beside_another_compiler(gpu, driver):
    alone = findings(workstation(gpu, driver, ["13.0"], "12.6"))
    with_nvrtc = findings(workstation(gpu, driver, ["13.0"], "12.6", NVRTC_12))
    with_nvcc = findings(workstation(gpu, driver, ["13.0", "12.4"], "12.6"))

    assert "reference kernels" in alone["no-compiler"]
    assert "unaffected" not in alone["nvcc-mismatch"]
    assert list(with_nvrtc) == list(with_nvcc) == ["nvcc-mismatch"]
    assert "NVRTC 12.6 compiles them" in with_nvrtc["nvcc-mismatch"]
    assert "export CUDA_HOME=/usr/local/cuda-12.4`" in with_nvcc["nvcc-mismatch"]
