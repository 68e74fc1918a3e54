"""AMD GPUs and ROCm. torch calls them "cuda"."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Device, Machine, Toolkit, numbers
from nbkit.vendors import hip, hsa, hygon, nvidia, pci
from nbkit.vendors.known import Component, KnownError
from nbkit.vendors.tools import TOOL_SECONDS, UNREADABLE, first_program, search
from nbkit.vendors.vendor import Vendor

HIPCC_VARIABLES = {"HIP_PLATFORM": "amd"}  # or else hipcc hands over to any nvcc that it finds
_GET_HIPCC = "Install ROCm's HIP SDK (or `module load rocm`), or set ROCM_PATH to where it is."
# From this build on, torch depends on AMD's own wheels of ROCm, and one of them holds hipcc.
# Source: ROCm/TheRock, build_tools/packaging/python/templates/rocm-sdk-core.
BRINGS_HIPCC = (7, 14)
SDK_PACKAGE = "_rocm_sdk_core"

# The first ROCm build with kernels for each target. A build newer than the table is taken to
# keep them all. Source: astral-sh/uv, crates/uv-torch/src/backend.rs.
FIRST_ROCM = {
    **dict.fromkeys(("gfx900", "gfx906", "gfx908", "gfx90a", "gfx1030", "gfx1100"), (5, 5)),
    "gfx942": (6, 0),
    **dict.fromkeys(("gfx1101", "gfx1102", "gfx1200", "gfx1201"), (6, 2, 4)),
    "gfx950": (7, 0),
    **dict.fromkeys(("gfx1103", "gfx1150", "gfx1151"), (7, 2)),
}
# Second-hand, so a plan for these is called unverified. gfx1103 is in torch 2.13's wheel script
# and not in 2.12's. Later wheels are reported to lack rocBLAS's files for gfx900 and gfx906.
FIRST_TORCH = {"gfx1103": (2, 13)}
LAST_ROCM = {"gfx900": (6, 3), "gfx906": (6, 3)}
VERIFIED_ROCM = (6, 0), (7, 2)


def devices(host: Host) -> list[Device]:
    unsigned = "dcu" if hygon.is_likely(host) else "rocm"
    # torch's wheels bring their own ROCm, so often the kernel's list is all that there is.
    archs = _kernel_archs(host) if host.exists("/dev/kfd") else []
    try:
        gpus = hsa.devices(host, "rocm", unsigned, ["/opt/rocm/bin"] if archs else [])
    except NbkitError as failure:
        if failure.finding.code == "driver-not-loaded" and not _may_have_a_gpu(host):
            return []  # the tools came with a compiler, and there is nothing to drive
        if not archs or failure.finding.code not in ("probe-failed", UNREADABLE):
            raise
        gpus = []
    gpus = gpus or [Device("rocm", index, "AMD GPU") for index in range(len(archs))]
    if len(gpus) != len(archs):
        return gpus
    return [replace(gpu, arch=gpu.arch or arch) for gpu, arch in zip(gpus, archs)]


def _may_have_a_gpu(host: Host) -> bool:
    """Hygon's driver offers /dev/kfd too."""
    on_bus = pci.matching(host, r"1002:\w+ (03|12)")
    return bool(on_bus) or (host.exists("/dev/kfd") and not hygon.is_likely(host))


def _kernel_archs(host: Host) -> list[str]:
    """gfx_target_version is two decimal digits each for the minor version and the stepping."""
    archs = []
    for node in sorted(host.glob("/sys/class/kfd/kfd/topology/nodes/*/properties"), key=numbers):
        text = host.read(node)
        target = int(search(r"^gfx_target_version ([0-9]{1,9})$", text) or 0)
        if target and search(r"^vendor_id ([0-9]+)", text) == str(0x1002):
            archs.append(f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}")
    return archs


def _root_and_hipcc(host: Host) -> tuple[str, str | None]:
    """Where ROCm would be, and its compiler if it has one. DTK's do not count."""
    dtks = tuple(hygon.roots(host))
    packaged = [sdk for site in filter(None, sys.path) for sdk in host.glob(SDK_PACKAGE, site)]
    # The user's choice comes first, and then the ROCm that torch itself runs on.
    roots = [*filter(None, [host.env.get("ROCM_PATH")]), *packaged] or ["/opt/rocm"]
    for root in map(host.resolve, roots):
        if hipcc := first_program(host, [f"{root}/bin/hipcc", f"{root}/hip/bin/hipcc"]):
            break
    else:  # a kernel may run in an environment that was never activated
        root = host.resolve(roots[0])
        hipcc = first_program(host, ["hipcc", f"{sys.prefix}/bin/hipcc", "/opt/rocm/bin/hipcc"])
    if root in dtks or (hipcc and host.resolve(hipcc).startswith(dtks)):
        return "", None
    return root, hipcc


def compiler_toolkit(host: Host) -> Toolkit:
    """The ROCm to compile with. Needs no GPU, and runs no program."""
    _, hipcc = _root_and_hipcc(host)
    if hipcc is None:
        raise error(
            "no-compiler",
            "The HIP compiler, hipcc, was not found.",
            _GET_HIPCC,
            tried=f"{host.env.get('ROCM_PATH') or '/opt/rocm'}/bin/hipcc, AMD's wheels, PATH",
        )
    root = posixpath.dirname(posixpath.dirname(host.resolve(hipcc))).removesuffix("/hip")
    # A distribution's package has none of these: its libraries are where the loader looks anyway.
    folders = (f"{root}/{folder}" for folder in hygon.LIBRARY_FOLDERS)
    libraries = [f for f in folders if root != "/usr" and host.exists(f"{f}/libamdhip64.so")]
    return Toolkit("rocm", "ROCm", None, hipcc, root, libraries=tuple(libraries))


def toolkits(host: Host) -> list[Toolkit]:
    root, hipcc = _root_and_hipcc(host)
    if not root:
        return []
    version = search(r"^([0-9]+(?:\.[0-9]+)+)", host.read(f"{root}/.info/version"))
    if version:
        return [Toolkit("rocm", "ROCm", version, hipcc, root)]
    if hipcc is None:
        return []
    said = host.run([hipcc, "--version"], TOOL_SECONDS, HIPCC_VARIABLES, is_probe=True).output
    if version := search(r"\brocm?-([0-9]+(?:\.[0-9]+)+)", said):
        return [Toolkit("rocm", "ROCm", version, hipcc)]
    return [Toolkit("rocm", "HIP", search(r"^HIP version: ([0-9.]+)", said), hipcc)]


def misfit(build: str, torch: tuple[int, ...], gpus: Sequence[Device], cpu_arch: str) -> str | None:
    """Why this build of this torch release cannot drive these GPUs; None if it can."""
    if not build.startswith("rocm"):
        return f"a {'CPU' if build == 'cpu' else build} build cannot use an AMD GPU"
    for gpu in gpus:
        if gpu.arch is None:
            continue
        named = f"the {gpu.name} ({gpu.arch})"
        if numbers(build) < FIRST_ROCM.get(gpu.arch, (99,)):
            return f"{build} has no kernels for {named}"
        if torch < FIRST_TORCH.get(gpu.arch, ()):
            return f"this release of torch has no kernels for {named}"
        if numbers(build)[:2] > LAST_ROCM.get(gpu.arch, (99,)):
            return f"{build}'s rocBLAS is reported to have no kernels for {named}"
    return None


def as_torch_sees(gpus: Sequence[Device], machine: Machine) -> list[Device]:
    override = numbers(machine.variables.get("HSA_OVERRIDE_GFX_VERSION"))
    if len(override) != 3:
        return list(gpus)
    return [replace(gpu, arch="gfx{}{:x}{:x}".format(*override)) for gpu in gpus]


def missing_compiler(machine: Machine, coming: str | None = None) -> Finding | None:
    """`coming` is the build of torch that is about to be installed."""
    if numbers(coming) >= BRINGS_HIPCC:
        return None
    if any(toolkit.compiler for toolkit in machine.toolkits_of("rocm")):
        return None
    summary = (
        "nbkit's kernels need hipcc, which this torch does not bring. Without it, training runs "
        "on the slower reference kernels."
    )
    return Finding("no-compiler", summary, _GET_HIPCC)


def symptoms(machine: Machine) -> Iterator[Finding]:
    yield from hip.symptoms(machine)
    torch, build = machine.packages.get("torch"), machine.torch_build or "cpu"
    gpus = [
        gpu for gpu in as_torch_sees(machine.devices_of("rocm"), machine) if gpu.arch in FIRST_ROCM
    ]
    if not (gpus and machine.devices[0].kind == "rocm"):  # it may only drive a screen
        return
    if lack := missing_compiler(machine):
        yield lack
    if torch and (why := misfit(build, numbers(torch), gpus, machine.system.arch)):
        summary = f"torch does not fit the GPU: {why}."
        yield Finding(
            "torch-does-not-fit", summary, message("Run {}.", command("install")), {"torch": torch}
        )


def _offer_an_override(finding: Finding, machine: Machine) -> Finding:
    override = hip.override_for(finding.evidence.get("arch", ""), FIRST_ROCM)
    if override is None or machine.devices_of("dcu"):
        return finding
    borrow = f"A close relative's kernels may work: `export HSA_OVERRIDE_GFX_VERSION={override}`."
    return replace(finding, remedy=message("{} {}", finding.remedy, borrow))


NO_ROCBLAS_KERNELS = KnownError(
    "rocblas-no-kernels",
    r"rocBLAS error: (Cannot read|Could not).*Tensile(.*GPU arch ?: *(?P<arch>gfx\w+))?",
    "This build's rocBLAS has no kernels for the GPU.",
    message(
        "Use a build of torch that has them: for gfx900 and gfx906, one for ROCm 6.3 or older. "
        "Run {}.",
        command("install"),
    ),
    ("torch",),
    settled_by=("upstream-torch-on-dcu",),
    refine=_offer_an_override,
)

ROCM = Component(
    "ROCm",
    "toolkit-not-loaded",
    hip.LIBRARIES,
    "For an AMD GPU, install ROCm and put its lib on LD_LIBRARY_PATH before Python starts.",
    ("/opt/rocm*",),
)

VENDOR = Vendor(
    "rocm",
    "AMD GPU",
    "cuda",
    devices,
    toolkits,
    dedicated_toolkit=False,
    looks_for="/dev/kfd, or rocminfo from ROCm",
    pci=r"1002:\w+ (0380|1200)",  # accelerators only: most displays are no use to torch
    variables=hip.VARIABLES,
    harmless=("driver-not-loaded", "wsl-gpu-hidden"),  # many an AMD GPU only drives a screen
    drives=lambda version, host: bool(version.hip),
    compiler_toolkit=compiler_toolkit,
    arch_pattern=hip.ARCH_PATTERN,
    example_arch="gfx906",
    arch_of=hip.arch_of,
    # A generic target, such as gfx11-generic, covers GPUs that it does not name.
    has_kernels=lambda arch, built: any(arch in code or "generic" in code for code in built),
    gres="gpu",
    job_setup=hip.job_setup,
    collectives="nccl",  # torch's name for RCCL
    collective_variables=nvidia.nccl_variables,
    symptoms=symptoms,
    errors=(NO_ROCBLAS_KERNELS, *hip.ERRORS),
    components=(ROCM,),
)
