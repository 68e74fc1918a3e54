"""The CUDA kernels under NVIDIA's real compilers, old and new, and the code that comes out."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from nbkit import NbkitError
from nbkit.backends.cases import compare
from nbkit.backends.families import FAMILIES, Training
from nbkit.backends.library import Library
from nbkit.backends.selfcheck import check_library
from nbkit.ext.builder import SelfCheck, build
from nbkit.ext.recipe import recipe_for
from nbkit.ext.sources import SOURCES, TRAINING, Variant, sources_of, variants_in
from nbkit.ext.toolchains import nvrtc
from nbkit.ext.toolchains.cuda import NVCC_FLAGS
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors.nvidia import choice
from support import here, need, shell, toolkits
from support.build_cache import compiled
from support.libraries import CPU

pytestmark = pytest.mark.slow

VARIANTS = sorted(variants_in("gpu"), key=lambda variant: list(FAMILIES).index(variant.family))
STRICT = ["-Werror=all-warnings", "-Xptxas=--warn-on-spills,--warning-as-error"]
NVCCS = {"oldest": toolkits.oldest_nvcc, "newest": lambda: need("nvcc")}
# Each variant takes the next architecture, so that every family meets most and each is met.
LEVELS = {"oldest": (60, 70, 75, 61, 80), "newest": (90, 75, 86, 89, 120, 100, 80)}


def nvcc_output(age, variant, level, kind):
    unit = SOURCES / variant.units("gpu")[0]
    command = [
        NVCCS[age](),
        *NVCC_FLAGS,
        *STRICT,
        *variant.defines,
        f"-arch=sm_{level}",
        kind,
        unit,
    ]
    inputs = [SOURCES / name for name in sorted(sources_of(variant.units("gpu")))]
    return compiled(command, inputs, [SOURCES])


@pytest.mark.parametrize("age", NVCCS)
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_nvcc_compiles_every_family_and_type_with_no_warning_and_no_spill(variant, age):
    level = LEVELS[age][VARIANTS.index(variant) % len(LEVELS[age])]
    assert toolkits.levels_in(nvcc_output(age, variant, level, "-c").read_bytes()) == {level}


@pytest.mark.parametrize(
    ("age", "level"), [("oldest", 70), *(("newest", level) for level in (75, 80, 120))]
)
def test_the_training_kernels_spill_on_no_generation(age, level):
    assert toolkits.levels_in(nvcc_output(age, TRAINING, level, "-cubin").read_bytes()) == {level}


def loops_of(cubin, kernel):
    """The instructions of each loop in the kernel whose mangled name contains `kernel`."""
    listing = shell(toolkits.nvdisasm(), "-c", cubin).stdout
    (body,) = re.findall(rf"^\.text\.\w*{kernel}\w*:\n(.*?)(?=^//-|\Z)", listing, re.S | re.M)
    labels, code = {}, []
    for label, instruction in re.findall(r"^(\.L_\w+):|/\*\w{4}\*/\s+(.*?);", body, re.M):
        if label:
            labels[label] = len(code)
            continue
        code.append(instruction)
        if (jump := re.search(r"\bBRA\b.*\((\.L_\w+)\)", instruction)) and jump[1] in labels:
            yield code[labels[jump[1]] :]


@pytest.mark.parametrize(
    ("variant", "kernel", "most"),
    [
        (TRAINING, "spmm_kernelILi4ELi16ELb0", 55),
        (Variant("sum"), "aggregate_kernelIL2Op0ELi4ELi16", 50),  # copy_u
        (Variant("sum"), "aggregate_kernelIL2Op3ELi4ELi16ELb0", 75),  # u_mul_e
    ],
    ids=str,
)
def test_four_edges_of_64_floats_take_few_instructions_on_sm_90(variant, kernel, most):
    loops = loops_of(nvcc_output("newest", variant, 90, "-cubin"), kernel)
    fours = [loop for loop in loops if sum("LDG.E.128" in line for line in loop) >= 4]

    inner = min(fours, key=len)

    print(f"{kernel}: {len(inner)} instructions")
    assert len(inner) <= most
    assert sum(bool(re.search(r"\b(FFMA|FADD)\b", line)) for line in inner) == 16


KERNELS = {"training": 24, "sum": 28, "extreme": 28, "edgewise": 14}
LAST_VARIANT = {variant.family: variant for variant in VARIANTS}


@pytest.mark.parametrize(
    ("major", "level", "variant"),
    [
        (11, 60, TRAINING),
        (11, 75, Variant("edgewise", "float16")),
        (12, 60, Variant("extreme", "float16")),
        (12, 75, Variant("sum")),
        (12, 86, Variant("edgewise")),
        (12, 90, Variant("edgewise", "bfloat16")),
        (12, 120, TRAINING),
        (13, 75, TRAINING),
        (13, 80, Variant("sum", "bfloat16")),
        (13, 89, Variant("edgewise", "float16")),
        (13, 100, Variant("edgewise")),
        (13, 120, Variant("extreme")),
        # Any other family, in float32 with the oldest and in its last dtype with the newest.
        *((11, 75, Variant(family)) for family in LAST_VARIANT if family not in KERNELS),
        *((13, 90, variant) for family, variant in LAST_VARIANT.items() if family not in KERNELS),
    ],
    ids=str,
)
def test_nvrtc_compiles_every_kernel_that_the_launchers_name(major, level, variant):
    flags = [f"-arch=sm_{level}", *nvrtc.FLAGS, *variant.defines]
    compiler = nvrtc.Nvrtc(str(toolkits.nvrtc(major)))

    with ThreadPoolExecutor(1) as thread:  # NVRTC 11.8 leaves its thread in an ASCII locale
        job = thread.submit(compiler.compile, SOURCES / variant.units("gpu")[0], flags)
    image, said = job.result()

    assert not [line for line in said.splitlines() if "Architectures prior to" not in line]
    assert toolkits.levels_in(image) == {level}
    count = len(set(re.findall(rb"\.text\.(_ZN2nb\w+)", image)))
    assert count == KERNELS[variant.family] if variant.family in KERNELS else count > 0


@pytest.mark.parametrize("major", [11, 12, 13])
def test_the_tables_of_architectures_say_what_nvrtc_says(major, monkeypatch):
    monkeypatch.syspath_prepend(toolkits.nvrtc_site(major))
    found = choice.nvrtcs(Host())[0]
    levels = nvrtc.Nvrtc(found.compiler).levels()
    version = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(found.compiler).nvrtcVersion(*map(ctypes.byref, version))
    release = tuple(part.value for part in version)

    assert found.version == "{}.{}".format(*release)
    assert min(levels) == choice.OLDEST_LEVEL[major]
    expected = {level for level, first in choice.FIRST_RELEASE.items() if first <= release}
    assert {level for level in levels if level > 86} == expected - ({101} if major > 12 else set())


def test_nvrtc_shows_its_first_error(tmp_path):
    (tmp_path / "a.cu").write_text("\nint f() { return x; }")
    with pytest.raises(RuntimeError, match=r'a.cu\(2\): error: identifier "x"'):
        nvrtc.Nvrtc(str(toolkits.nvrtc(12))).compile(tmp_path / "a.cu", nvrtc.FLAGS)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU here")
@pytest.mark.parametrize(("age", "arch"), [("oldest", "sm_75"), ("newest", "sm_80")])
def test_nvcc_builds_the_library_with_no_gpu(age, arch, monkeypatch):
    nvcc = Path(NVCCS[age]())
    monkeypatch.setenv("CUDA_HOME", str(nvcc.parents[1]))

    result = here("build", "--device", "cuda", "--arch", arch)

    assert (result["compiler"], result["checked"]) == (str(nvcc), False)
    assert toolkits.levels_in(Path(result["path"]).read_bytes()) == {int(arch[3:])}
    with pytest.raises(NbkitError, match=r"(?s)could not be started.*(driver|device)"):
        compare(Training.on(Library(result["path"], "cuda", CPU)))
    kept = build(recipe_for(Target("cuda", arch), Host()), Host(), check=SelfCheck(check_library))
    assert (kept.cached, kept.checked) == (True, False)
    assert f"sees no {arch} device" in kept.postponed


def test_a_gpu_too_old_for_nvcc_is_refused_in_nvccs_words_for_the_users_files(tmp_path):
    need("nvcc")
    (tmp_path / "a.cu").write_text("int main() {}")
    with pytest.raises(NbkitError, match=r"nvcc fatal.*Unsupported gpu architecture"):
        here("build", tmp_path / "a.cu", "--arch", "sm_20")
