"""HIP, through the hipcc of AMD's ROCm or of Hygon's DTK. The source is the same as for CUDA."""

from __future__ import annotations

import sys
from pathlib import Path

from nbkit.display.message import command, message
from nbkit.errors import error
from nbkit.ext.sources import Variant, sources_of
from nbkit.ext.toolchains.contract import Driver, Recipe, Toolchain, rpath, run
from nbkit.host import Host
from nbkit.machine import Target, Toolkit
from nbkit.vendors import VENDORS, amd, cpu

HIPCC_FLAGS = ["-x", "hip", "-O3", "-std=c++17", "-fPIC"]
# Where torch's wheels keep a HIP runtime of their own, under site-packages.
BUNDLED = ("torch/lib/libamdhip64.so*", f"{amd.SDK_PACKAGE}/lib/libamdhip64.so*")


def recipe(target: Target, host: Host, variant: Variant) -> Recipe:
    toolkit, runtime = _toolkit(target, host), _torchs_runtime(host)
    return Recipe(
        target,
        variant,
        sources_of(variant.units("gpu")),
        cpu.compiler(host),
        host_flags=["-O2"],
        link_flags=_link_flags(toolkit, runtime),
        device_compiler=toolkit.compiler,
        device_flags=[
            *HIPCC_FLAGS,
            _offload_arch(target),
            *_bitcode(toolkit, host),
            *variant.defines,
        ],
        activation=_activation(toolkit),
        runtime=runtime,
    )


def compile_device(recipe: Recipe) -> list[str]:
    (unit,) = Path("csrc").glob("*/*.cu")
    run([str(recipe.device_compiler), *recipe.device_flags, "-c", str(unit), "-o", "device.o"])
    return ["device.o"]


def driver(target: Target, host: Host) -> Driver:
    toolkit, arch = _toolkit(target, host), _offload_arch(target)
    hipcc, runtime = str(toolkit.compiler), _torchs_runtime(host)
    is_torchs = runtime and host.resolve(runtime).startswith(f"{toolkit.root}/")
    return Driver(
        compile=[hipcc, *HIPCC_FLAGS, arch, *_bitcode(toolkit, host)],
        link=[hipcc, arch],
        for_program=_link_flags(toolkit, runtime if is_torchs else None),
        for_library=_link_flags(toolkit, runtime),
        activation=_activation(toolkit),
    )


def _offload_arch(target: Target) -> str:
    """Without this flag hipcc succeeds, for a GPU of its own choosing."""
    if not target.arch:
        summary = "The GPU does not say what its architecture is."
        raise error(
            "no-device",
            summary,
            message("Run {}; rocminfo should list a gfx name.", command("doctor")),
        )
    return f"--offload-arch={target.arch}"


def _bitcode(toolkit: Toolkit, host: Host) -> list[str]:
    """AMD's wheels keep the device libraries where clang does not always look."""
    folder = f"{toolkit.root}/lib/llvm/amdgcn/bitcode"
    return [f"--rocm-device-lib-path={folder}"] if host.exists(folder) else []


def _toolkit(target: Target, host: Host) -> Toolkit:
    find = VENDORS[target.kind].compiler_toolkit
    assert find, "a vendor that uses HIP says where its hipcc is"
    return find(host)


def _activation(toolkit: Toolkit) -> str:
    """The vendor's own script has the last word."""
    exports = [f"export {name}={value}" for name, value in amd.HIPCC_VARIABLES.items()]
    # ROCm needs only the rpath, and its libraries on the loader's path would displace torch's.
    is_needed = VENDORS[toolkit.kind].dedicated_toolkit
    return "\n".join([*exports, toolkit.activation() if is_needed else ""])


def _torchs_runtime(host: Host) -> str | None:
    """A stream means nothing to any runtime but the one that made it, so a library that shares a
    process with torch must not bring in a second."""
    site = next((folder for folder in sys.path if host.glob("torch/version.py", folder)), None)
    if site is None:
        return None
    found = [file for pattern in BUNDLED for file in host.glob(pattern, site)]
    return str(Path(found[0]).absolute()) if found else None


def _link_flags(toolkit: Toolkit, runtime: str | None) -> list[str]:
    folders = [*([str(Path(runtime).parent)] if runtime else []), *toolkit.libraries]
    folders += VENDORS[toolkit.kind].driver_libraries
    search = [word for folder in folders for word in (f"-L{folder}", *rpath(folder))]
    # The older kind of rpath, unlike the newer, also serves the libraries that the runtime needs.
    return [*search, "-Wl,--disable-new-dtags", runtime or "-lamdhip64"]


TOOLCHAIN = Toolchain(
    recipe,
    "Set ROCM_PATH to a ROCm or a DTK whose hipcc knows this architecture.",
    compile_device,
    driver=driver,
)
