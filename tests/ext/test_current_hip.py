"""The kernels under clang 19 with HIP 7's headers, laid out as in AMD's wheel rocm-sdk-core.

This is upstream clang from conda-forge, not AMD's own hipcc, which no public index has.
"""

import re
import shlex
from pathlib import Path

import pytest

from nbkit.ext.sources import SOURCES, sources_of, variants_in
from nbkit.ext.toolchains.hip import HIPCC_FLAGS
from support import nbkit_json, need, script, shell, unavailable
from support.build_cache import compiled
from support.toolkits import TOOLKITS

pytestmark = pytest.mark.slow

PREFIX, HEADERS = TOOLKITS / "hip", TOOLKITS / "hip-headers/triton/backends/amd/include"
WAVEFRONTS = {"gfx90a": 64, "gfx942": 64, "gfx1100": 32}
FAMILIES = list(dict.fromkeys(variant.family for variant in variants_in("gpu")))


@pytest.fixture(scope="module")
def clang():
    if not (PREFIX.exists() and HEADERS.exists()):
        unavailable(f"there is no current HIP in {TOOLKITS}")
    gcc = Path(shell(need("g++"), "-print-libgcc-file-name").stdout.strip()).parent
    options = ["--no-default-config", "--driver-mode=g++", f"--gcc-install-dir={gcc}"]
    options += ["--hip-version=7.1", f"--rocm-path={HEADERS.parent}"]
    return [PREFIX / "bin/clang-19", *options, "-isystem", HEADERS]  # before the system's own HIP


def test_the_headers_are_hip_7s(clang):
    source = "#include <hip/hip_version.h>\nHIP_VERSION_MAJOR"
    assert shell(*clang, "-x", "c++", "-E", "-P", "-", input=source).stdout.split() == ["7"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_compiles_with_no_warning_and_no_spill(clang, family):
    """Each takes the next architecture and dtype, so that all of those are met."""
    turn = FAMILIES.index(family)
    variants = [variant for variant in variants_in("gpu") if variant.family == family]
    variant = variants[(turn + turn // 3) % len(variants)]
    arch = list(WAVEFRONTS)[turn % 3]
    units = variant.units("gpu")
    command = [*clang, *HIPCC_FLAGS, *variant.defines, f"--offload-arch={arch}", "-Werror"]
    command += [
        f"--rocm-device-lib-path={PREFIX}/lib/amdgcn/bitcode",
        "--offload-device-only",
        "-S",
    ]
    inputs = [SOURCES / name for name in sorted(sources_of(units))]

    assembly = compiled([*command, SOURCES / units[0]], inputs, [SOURCES]).read_text()

    assert set(re.findall(r"\.wavefront_size: (\d+)", assembly)) == {str(WAVEFRONTS[arch])}
    assert set(re.findall(r"\.vgpr_spill_count: (\d+)", assembly)) == {"0"}


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="there is a GPU here")
def test_the_hipcc_in_torchs_packages_builds_a_library_that_loads(clang, tmp_path):
    sdk = tmp_path / "_rocm_sdk_core"
    hipcc = script(sdk / "bin/hipcc", f'exec {shlex.join(map(str, clang))} "$@"')
    (sdk / "lib/llvm").mkdir(parents=True)
    (sdk / "lib/llvm/amdgcn").symlink_to(PREFIX / "lib/amdgcn")
    for file in PREFIX.glob("lib/lib*.so*"):
        (sdk / "lib" / file.name).symlink_to(file)
    newer = PREFIX / "lib/libstdc++.so.6"  # conda-forge's runtime needs it

    result = nbkit_json(
        "build", "--arch", "gfx942", PYTHONPATH=tmp_path, LD_PRELOAD=newer, ROCM_PATH=None
    )

    assert (result["compiler"], result["warnings"]) == (str(hipcc), [])
    assert b"amdhsa--gfx942" in Path(result["path"]).read_bytes()
