"""HIP: built and linked by a real hipcc, and run in the lane emulator."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nbkit import FallbackWarning, NbkitError
from nbkit.backends import cases, devices
from nbkit.backends.cases import compare
from nbkit.backends.families import FAMILIES, Training
from nbkit.backends.library import Library
from nbkit.commands import check
from nbkit.ext.recipe import Variant, recipe_for
from nbkit.ext.sources import TRAINING, variants_in
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import select
from nbkit.vendors import amd
from support import here, need, script, shell
from support.libraries import CPU, Emulated, compile_emulated, with_fault
from support.machines import CLUSTER, SimulatedHost, machine, mock_dtk, mock_rocminfo

no_gpu = pytest.mark.skipif(Path("/dev/kfd").exists(), reason="there is a GPU here")


def targets_in(library):
    return set(re.findall(rb"hipv\d-amdgcn-amd-amdhsa--(\w+)", Path(library).read_bytes()))


def assert_it_finds_no_gpu(library, kind):
    with pytest.raises(NbkitError, match=r"(?s)could not be started.*[Dd]evice"):
        compare(Training.on(Library(library, kind, CPU)))


@pytest.mark.slow
@no_gpu
@pytest.mark.parametrize("arch", ["gfx90a", "gfx1030"])
def test_hipcc_builds_for_a_gpu_that_is_not_here(arch):
    need("hipcc")

    result = here("build", "--arch", arch)

    assert (result["device"], result["checked"], result["warnings"]) == ("rocm", False, [])
    assert targets_in(result["path"]) == {arch.encode()}
    assert_it_finds_no_gpu(result["path"], "rocm")


@no_gpu
@pytest.mark.slow
def test_the_operators_are_built_ahead_too():
    need("hipcc")

    result = here("build", "--arch", "gfx90a", "--operators", "float16")

    built = {(part["family"], part["dtype"]): part["path"] for part in result["operators"]}
    assert {(family, "float16") for family in ("sum", "extreme", "edgewise")} <= built.keys()
    for (family, dtype), path in built.items():
        assert targets_in(path) == {b"gfx90a"}
        operators = FAMILIES[family].on(Library(path, "rocm", CPU), getattr(torch, dtype))
        with pytest.raises(NbkitError, match="could not be started"):
            cases.compare(operators)


@no_gpu
@pytest.mark.slow
def test_dtk_is_set_up_for_the_build_and_goes_into_the_rpath(tmp_path, monkeypatch):
    dtk = mock_dtk(tmp_path / "my dtk $1", monkeypatch)

    result = here("build", "--arch", "gfx906")

    assert result["device"] == "dcu"
    assert targets_in(result["path"]) == {b"gfx906"}
    linked = shell(need("readelf"), "-d", result["path"]).stdout
    assert re.search(rf"\(RPATH\).*{re.escape(str(dtk))}/hip/lib", linked)
    assert "libtorch" not in linked
    assert_it_finds_no_gpu(result["path"], "dcu")


@pytest.mark.slow
@no_gpu
def test_an_architecture_that_hipcc_lacks_is_refused_in_its_words():
    need("hipcc")
    with pytest.raises(NbkitError, match=r"(?s)did not compile.*gfx999.*ROCM_PATH"):
        here("build", "--arch", "gfx999")


@no_gpu
@pytest.mark.parametrize("kind", ["rocm", "dcu"])
def test_with_no_gpu_and_no_arch_nothing_is_guessed(kind):
    with pytest.raises(NbkitError, match="--arch gfx906"):
        here("build", "--device", kind)
    with pytest.raises(NbkitError, match=r"architecture|hipcc"):
        recipe_for(Target(kind, ""), Host())


@pytest.mark.slow
@no_gpu
def test_check_builds_for_the_gpu_that_torch_describes(tmp_path, monkeypatch):
    need("hipcc")
    mock_rocminfo(tmp_path, monkeypatch, "ROCk", "gfx1030")
    gpu = {"device": "cuda:0", "name": "MI210", "framework": "torch 2", "passed": []}
    gpu["arch"] = "gfx90a"
    found = {"devices": [gpu], "needs_activation": False}
    monkeypatch.setattr(check, "check_device", lambda *_: found)

    with pytest.raises(FallbackWarning, match="cannot add two vectors on cuda:0") as warned:
        here("check", "--device", "rocm")  # the real self-check, and torch has no such GPU

    assert "rocm-gfx90a-" in str(warned.value)


@no_gpu
@pytest.mark.parametrize(
    ("module", "facts", "target"),
    [
        ("ROCk", {"gcnArchName": "gfx942:sramecc+:xnack-"}, Target("rocm", "gfx942")),
        ("hygon", {"gcnArchName": "gfx928:sramecc+:xnack-"}, Target("dcu", "gfx928")),
        ("hygon", {}, Target("dcu", "gfx906")),  # an old torch
    ],
)
def test_the_target_comes_from_the_gpu(tmp_path, monkeypatch, module, facts, target):
    mock_rocminfo(tmp_path, monkeypatch, module, "gfx906")
    if module == "hygon":
        script(tmp_path / "hy-smi", "")
    monkeypatch.setattr(torch.version, "hip", "6.3.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(**facts))

    assert devices.target_of(torch.device("cuda", 0)) == target


@no_gpu
def test_hipcc_alone_leaves_the_choice_of_device_as_it_was(monkeypatch):
    need("rocminfo")
    monkeypatch.setenv("NBKIT_STRICT", "1")
    assert devices.choose_device().type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert devices.choose_device(CPU) == CPU


DTKS = {f"{CLUSTER}/dtk-{v}/hip/bin/hipcc": "" for v in ("24.04.1", "25.04.4", "22.10.1")}


@pytest.mark.parametrize(
    ("torch_version", "named", "chosen"),
    [
        ("2.13.0+cpu", None, "25.04.4"),
        ("2.13.0+cpu", "22.10.1", "22.10.1"),
        ("2.1.0+das1.1.dtk24041", "22.10.1", "24.04.1"),
    ],
)
def test_the_dtk_is_torchs_then_the_named_then_the_newest(torch_version, named, chosen):
    variables = {"ROCM_PATH": f"{CLUSTER}/dtk-{named}"} if named else {}
    programs = {**DTKS, "g++": ""}
    host = SimulatedHost(programs=programs, variables=variables, packages={"torch": torch_version})

    recipe = recipe_for(Target("dcu", "gfx928"), host)

    assert recipe.device_compiler == f"{CLUSTER}/dtk-{chosen}/hip/bin/hipcc"
    assert "--offload-arch=gfx928" in recipe.device_flags
    assert f"ROCM_PATH={CLUSTER}/dtk-{chosen}\n" in recipe.activation


def test_each_vendors_kernels_need_that_vendors_compiler():
    with pytest.raises(NbkitError, match="No DTK"):
        recipe_for(Target("dcu", "gfx906"), SimulatedHost(programs={"hipcc": "", "g++": ""}))
    with pytest.raises(NbkitError, match="hipcc, was not found"):
        recipe_for(Target("rocm", "gfx906"), SimulatedHost(programs={**DTKS, "g++": ""}))


def test_hipcc_is_the_named_then_torchs_then_the_systems(monkeypatch):
    monkeypatch.setattr(sys, "path", ["/site"])
    monkeypatch.setattr(sys, "prefix", "/env")
    homes = ["/mine", "/site/_rocm_sdk_core", "/opt/rocm", "/env"]
    for first, home in enumerate(homes):
        programs = {f"{each}/bin/hipcc": "" for each in homes[first:]}
        host = SimulatedHost(programs=programs, variables={} if first else {"ROCM_PATH": "/mine"})
        assert amd.compiler_toolkit(host).compiler == f"{home}/bin/hipcc"


def test_an_architecture_alone_means_a_dcu_where_there_is_only_dtk():
    def kind(**programs):
        return select(machine(programs=programs), DeviceChoice("auto"), False, "gfx906").kind

    assert (kind(**DTKS), kind()) == ("dcu", "rocm")


def test_the_kernels_link_the_runtime_that_torch_brings(tmp_path, monkeypatch):
    script(tmp_path / "rocm/bin/hipcc", "")
    script(tmp_path / "rocm/lib/libamdhip64.so", "")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    script(tmp_path / "site/torch/version.py", "")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])

    def recipe():
        return recipe_for(Target("rocm", "gfx90a"), Host())

    assert {"-lamdhip64", f"-rpath={tmp_path}/rocm/lib"} <= set(recipe().link_flags)
    bundled = script(tmp_path / "site/torch/lib/libamdhip64.so", "version 6")
    assert recipe().link_flags[-1] == str(bundled)
    assert "-lamdhip64" not in recipe().link_flags
    before = recipe().key
    script(bundled, "version 7, after an upgrade")
    assert recipe().key != before


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [32, 64])
def test_the_training_kernels_are_right_in_both_orders(tmp_path, lanes):
    kernels = Emulated(compile_emulated(tmp_path / "k.so", lanes=lanes))
    for backwards in (0, 1):
        kernels.reverse(backwards)
        compare(kernels)  # raises if an answer differs


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted({v.family for v in variants_in("gpu") if v != TRAINING}))
def test_the_operators_are_right_with_32_lanes(tmp_path, family):
    """test_operators.py runs them with 64."""
    path = compile_emulated(tmp_path / "k.so", "-O0", variant=Variant(family), lanes=32)
    cases.compare(FAMILIES[family].on(Library(path, "rocm", CPU), torch.float32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "caught"),
    [
        ("threadIdx.x % warpSize", "threadIdx.x % 32", "differs from the reference"),
        ("(__ballot(vote) >>", "((__ballot(vote) & 0xffffffffu) >>", "differs from the reference"),
        (
            "__shfl(value, source, kLanes)",
            "__shfl(value, threadIdx.x % 32 / kLanes * kLanes + source)",
            "differs from the reference|takes no part",
        ),
    ],
)
def test_a_fault_that_only_64_lanes_reveal(tmp_path, right, wrong, caught):
    sources = with_fault(tmp_path, "gpu/lanes.h", right, wrong)
    narrow, wide = (
        Emulated(compile_emulated(tmp_path / f"{lanes}.so", "-O0", sources=sources, lanes=lanes))
        for lanes in (32, 64)
    )

    compare(narrow)
    with pytest.raises((RuntimeError, NbkitError), match=caught):
        compare(wide)


@pytest.mark.slow
def test_a_shuffle_that_reads_a_lane_which_has_left_fails_the_launch(tmp_path):
    sources = with_fault(
        tmp_path, "gpu/spmm.h", "edge < count - rest;", "edge < kLanes && has_edge;"
    )
    kernels = Emulated(compile_emulated(tmp_path / "k.so", "-O0", sources=sources, lanes=64))
    with pytest.raises(NbkitError, match="takes no part"):
        compare(kernels)
