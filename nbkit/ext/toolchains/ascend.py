"""Ascend C, through CANN's bisheng. Each kernel is a library of its own."""

from __future__ import annotations

from pathlib import Path

from nbkit.errors import error
from nbkit.ext.sources import TRAINING, Variant, sources_of
from nbkit.ext.toolchains.contract import Recipe, Toolchain, run
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors import ascend, cpu

KERNELS = ("sum", "extreme", "dot", "softmax")  # the files of csrc/ascend/
ARCHITECTURES = {"910b": "dav-2201", "a3": "dav-2201", "950": "dav-3510"}
# The kernels have no barriers of their own. Auto-sync is the default by 9.1's guide, not by 9.0's.
BISHENG_FLAGS = ["-O3", "-std=c++17", "-fPIC", "--cce-auto-sync"]
# What bisheng links by default beside ACL, by CANN's guide. The first is static.
LIBRARIES = (
    *("ascendc_runtime", "runtime", "profapi", "unified_dlog", "mmpa", "ascend_dump", "c_sec"),
    *("error_manager", "dl", "pthread"),
)


def recipe(target: Target, host: Host, variant: Variant) -> Recipe:
    if target.arch not in ARCHITECTURES:
        raise error(
            "no-kernels",
            f"The Ascend C kernels are not for this chip ({target.arch or 'unknown'}).",
            f"They are for {', '.join(ARCHITECTURES)}. On any other, torch_npu's operators serve.",
        )
    cann = ascend.toolkit_with_compiler(host)
    variant = Variant("sum") if variant == TRAINING else variant
    folder = f"{cann.root}/lib64"
    # CANN is moving the runtime's functions from libascendcl to libacl_rt.
    acl = [name for name in ("acl_rt", "ascendcl") if host.exists(f"{folder}/lib{name}.so")]
    libraries = [*(acl or ["ascendcl"]), *LIBRARIES]
    return Recipe(
        target,
        variant,
        sources_of([f"ascend/{variant.family}.asc", "ascend/host.cpp"]),
        cpu.compiler(host),
        host_flags=["-O2", f"-I{cann.root}/include"],
        link_flags=[f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-l{name}" for name in libraries)],
        device_compiler=cann.compiler,
        device_flags=[*BISHENG_FLAGS, f"--npu-arch={ARCHITECTURES[target.arch]}"],
        activation=cann.activation(),
    )


def compile_device(recipe: Recipe) -> list[str]:
    (source,) = Path("csrc").glob("*/*.asc")
    run([str(recipe.device_compiler), *recipe.device_flags, "-c", str(source), "-o", "device.o"])
    return ["device.o"]


TOOLCHAIN = Toolchain(
    recipe,
    "Point ASCEND_HOME_PATH at a whole CANN toolkit, or else report the log.",
    compile_device,
    variants=lambda: [TRAINING, *map(Variant, KERNELS)],
)
