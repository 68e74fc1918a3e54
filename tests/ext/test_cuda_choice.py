"""Which compiler builds the CUDA kernels, on simulated machines."""

import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbkit import NbkitError
from nbkit.ext.recipe import recipe_for
from nbkit.ext.toolchains.nvrtc import code_for
from nbkit.machine import Target, Toolkit
from nbkit.vendors.nvidia import choice
from support.machines import SimulatedHost


def toolkits(text):
    """From "CUDA 13.0, NVRTC 12.8"."""
    named = (part.split() for part in text.split(",") if part)
    return [Toolkit("cuda", name, version, f"/{name}{version}") for name, version in named]


@pytest.mark.parametrize(
    ("present", "arch", "driver", "torch", "best_first"),
    [
        ("CUDA 12.8, NVRTC 12.8", "sm_75", "550.54", "cu128", "CUDA 12.8, NVRTC 12.8"),
        ("NVRTC 12.6", "sm_89", "560.35", "cu126", "NVRTC 12.6"),
        ("CUDA 13.0, NVRTC 12.6", "sm_70", "580.82", "cu126", "NVRTC 12.6"),
        ("CUDA 13.0, CUDA 12.4, NVRTC 12.6", "sm_80", "550.54", "cu126", "CUDA 12.4, NVRTC 12.6"),
        ("CUDA 12.0, CUDA 13.0", "sm_80", "580.82", "cu130", "CUDA 12.0, CUDA 13.0"),
        ("CUDA 12.0, NVRTC 12.8", "sm_120", "570.86", "cu128", "NVRTC 12.8, CUDA 12.0"),
        ("CUDA 10.1, NVRTC 11.8", "sm_37", "470.57", "cu118", "NVRTC 11.8"),
        ("CUDA 13.0", "sm_90", None, "cpu", "CUDA 13.0"),  # a login node
        ("CUDA 13.0, CUDA 12.2", "sm_90", "535.104", "cu130", "CUDA 12.2, CUDA 13.0"),
        ("CUDA 13.0, NVRTC 14.1", "sm_130", "620.1", "cu141", "NVRTC 14.1, CUDA 13.0"),
    ],
)
def test_the_gpu_and_the_driver_choose(present, arch, driver, torch, best_first):
    assert choice.ranked(toolkits(present), arch, driver, torch) == toolkits(best_first)


@pytest.mark.parametrize(
    ("present", "arch", "driver", "words"),
    [
        ("CUDA 13.0", "sm_70", "580.82", r"sm_75 and newer.*nvrtc-cu12`"),
        ("CUDA 13.0", "sm_80", "550.54", r"driver 580.*550.54.*nvrtc-cu12`"),
        ("CUDA 10.1", "sm_75", "470.57", r"older than CUDA 11.2.*nvrtc-cu11`"),
        ("", "sm_110", "580.82", r"nvidia-cuda-nvrtc`"),
        ("CUDA 12.8", "sm_20", None, r"need a GPU of sm_35"),
    ],
)
def test_with_none_that_fits_each_reason_and_the_fix_are_given(present, arch, driver, words):
    with pytest.raises(NbkitError, match=f"(?s){words}") as raised:
        choice.ranked(toolkits(present), arch, driver)
    assert raised.value.finding.code == "no-compiler"


@given(st.integers(35, 130), st.sampled_from([None, "470.57", "525.60.13", "575.1", "580.82"]))
def test_the_wheel_that_is_suggested_then_fits(level, driver):
    with pytest.raises(NbkitError) as raised:
        choice.ranked([], f"sm_{level}", driver)
    (version,) = (v for v, name in choice.WHEELS.items() if f"{name}`" in str(raised.value))

    assert choice.ranked(toolkits(f"NVRTC {version}"), f"sm_{level}", driver)


def test_an_nvcc_that_hides_its_version_is_tried_last():
    known, other = toolkits("NVRTC 12.8, CUDA 12.8")
    hidden = replace(other, version=None)
    assert choice.ranked([hidden, known], "sm_80", "550.54") == [known, hidden]


@pytest.mark.parametrize(
    ("folder", "library", "version"),
    [
        ("/site/nvidia/cuda_nvrtc/lib", "libnvrtc.so.12", "12.8"),
        ("/site/nvidia/cu13/lib", "libnvrtc.so.13", "13.0"),
        ("/site/torch/lib", "libnvrtc-672ee683.so.11.2", "11.8"),
        ("/conda/lib", "libnvrtc.so.12", "12.1"),
        ("/usr/local/cuda-12.4/lib64", "libnvrtc.so.12", "12.4"),
    ],
)
def test_nvrtc_is_found_wherever_torch_has_it(monkeypatch, folder, library, version):
    monkeypatch.setattr(sys, "path", ["", "/site"])
    names = [library, f"libnvrtc-builtins.so.{version}", f"libnvrtc.alt.so.{version[:2]}"]
    files = {f"{folder}/{name}": "" for name in names}

    found = choice.nvrtcs(SimulatedHost(files=files, variables={"CONDA_PREFIX": "/conda"}))

    assert found == [Toolkit("cuda", "NVRTC", version, f"{folder}/{library}")]


def chain(recipe):
    return [recipe.device_compiler, *chain(recipe.fallback)] if recipe else []


def test_a_recipe_falls_back_through_every_compiler_that_fits(monkeypatch):
    monkeypatch.setattr(sys, "path", ["/site"])
    older, lib = "/usr/local/cuda-12.4/bin/nvcc", "/site/nvidia/cuda_nvrtc/lib"
    host = SimulatedHost(
        ["A100"],
        "550.54.15",
        programs={"nvcc": " V13.0.88", older: " V12.4.131", "g++": ""},
        files={f"{lib}/libnvrtc.so.12": "", f"{lib}/libnvrtc-builtins.so.12.6": ""},
    )

    assert chain(recipe_for(Target("cuda", "sm_80"), host)) == [older, f"{lib}/libnvrtc.so.12"]


@pytest.mark.parametrize(
    ("programs", "cxx", "ccbin"),
    [("gcc g++", None, None), ("gcc g++ g++-12", "g++-12", "g++-12"), ("clang++", None, "clang++")],
)
def test_nvcc_chooses_its_own_host_compiler_where_it_can(programs, cxx, ccbin):
    programs = {"nvcc": " V12.0.140", **dict.fromkeys(programs.split(), "")}
    host = SimulatedHost(programs=programs, variables={"CXX": cxx} if cxx else {})

    flags = recipe_for(Target("cuda", "sm_80"), host).device_flags

    assert dict(zip(flags, flags[1:])).get("-ccbin") == ccbin


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    assert code_for("sm_89", [75, 80, 89, 90]) == "sm_89"
    assert code_for("sm_120", [75, 80, 89, 90]) == "compute_90"
    assert code_for("sm_70", [75, 80, 89, 90]) == "sm_70"
