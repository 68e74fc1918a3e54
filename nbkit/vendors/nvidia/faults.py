"""What goes wrong with NVIDIA's GPUs, their builds of torch, and nvcc."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding, NbkitError
from nbkit.machine import Device, Machine, Toolkit, numbers
from nbkit.vendors.known import Component, KnownError, filled_in
from nbkit.vendors.nvidia import builds, choice

_MOUNT_THE_DRIVER = (
    "In a container, mount the driver with `--gpus all -e "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility`. Elsewhere, put the folder of libcuda.so.1 "
    "(under WSL, /usr/lib/wsl/lib) on LD_LIBRARY_PATH before Python starts."
)
COMPONENTS = (
    Component(
        "the NVIDIA driver",
        "driver-not-mounted",
        r"cuda|nvidia-ml",
        _MOUNT_THE_DRIVER,
        ("/usr/lib/wsl", "/usr/local/nvidia"),
    ),
    Component(
        "CUDA",
        None,
        r"cu(dart|blas|sparse|solver|fft|rand|dnn|pti|file)\w*|nv(rtc|JitLink|ToolsExt)|nccl",
        "A CUDA build of torch brings these libraries, and so does the CUDA toolkit.",
        ("/usr/local/cuda*",),
    ),
)


def kernel_compilers(
    gpus: Sequence[Device], toolkits: Sequence[Toolkit], torch_build: str | None
) -> list[Toolkit] | Finding:
    """What will compile nbkit's kernels for these GPUs, or why nothing can."""
    try:
        best = [choice.ranked(toolkits, g.arch, g.driver, torch_build)[0] for g in gpus if g.arch]
    except NbkitError as failure:
        slower = "So training runs on the slower reference kernels."
        return replace(failure.finding, summary=message("{} {}", failure.finding.summary, slower))
    return list(dict.fromkeys(best))


def symptoms(machine: Machine) -> Iterator[Finding]:
    torch, build = machine.packages.get("torch"), machine.torch_build or "cpu"
    gpus, toolkits = machine.devices_of("cuda"), machine.toolkits_of("cuda")
    if not (gpus and torch):  # the torch that an install brings comes with NVRTC
        return
    is_nvidias = builds.is_from_jetpack(torch)  # the tables know only PyTorch's builds
    if not is_nvidias and (why := builds.misfit(build, numbers(torch), gpus, machine.system.arch)):
        summary = f"torch does not fit the GPU: {why}."
        yield Finding(
            "torch-does-not-fit", summary, message("Run {}.", command("install")), {"torch": torch}
        )
        return
    compilers = kernel_compilers(gpus, toolkits, build)
    if isinstance(compilers, Finding):
        yield compilers
    yield from _nvcc_mismatch(toolkits, build, [] if isinstance(compilers, Finding) else compilers)


def _nvcc_mismatch(toolkits: list[Toolkit], build: str, ours: list[Toolkit]) -> Iterator[Finding]:
    """`cpp_extension` takes the first nvcc, and refuses one of another major version."""
    nvccs = [toolkit for toolkit in toolkits if toolkit.name != choice.NVRTC and toolkit.version]
    major = build[2:-1]
    fitting = [nvcc for nvcc in nvccs if f"{nvcc.version}".startswith(f"{major}.")]
    if not build.startswith("cu") or nvccs[:1] == fitting[:1]:
        return
    evidence = {"nvcc": f"{nvccs[0].version}", "torch": build}
    if ours:
        evidence["nbkit's kernels"] = f"unaffected: {' and '.join(map(str, ours))} compiles them"
    remedy = f"For those, set CUDA_HOME to a CUDA {major} toolkit."
    if fitting:
        home = shlex.quote(f"{fitting[0].compiler}".removesuffix("/bin/nvcc"))
        remedy = f"For those, run `export CUDA_HOME={home}` first."
    summary = (
        "nvcc and torch are of different major versions of CUDA, so other packages' extensions "
        "will not build."
    )
    yield Finding("nvcc-mismatch", summary, remedy, evidence)


def _torch_or_an_extension(finding: Finding, machine: Machine) -> Finding:
    """Reached only where the tables find no fault in torch."""
    gpu = next((gpu for gpu in machine.devices_of("cuda") if gpu.arch), None)
    if not (gpu and gpu.arch and "torch" in machine.packages):
        return finding
    return replace(
        finding,
        summary=f"PyTorch's build of this torch has kernels for the {gpu.name}, so it is probably "
        "an extension, or someone else's build, that has none.",
        remedy=f"Rebuild it after `export TORCH_CUDA_ARCH_LIST={builds.capability(gpu.arch)}`.",
    )


def _with_a_driver(finding: Finding, machine: Machine) -> Finding:
    if not machine.devices_of("cuda"):
        return finding
    summary = "The NVIDIA driver is there, but its library is not on the loader's path."
    return replace(finding, summary=summary)


def _list_each_nvcc(finding: Finding, machine: Machine) -> Finding:
    nvccs = [kit for kit in machine.toolkits_of("cuda") if kit.name != choice.NVRTC]
    evidence = {**finding.evidence, **{str(kit): str(kit.compiler) for kit in nvccs}}
    return replace(finding, evidence=evidence)


ERRORS = (
    KnownError(
        "driver-not-mounted",
        r"Found no NVIDIA driver",
        "The program asked for a GPU, and the NVIDIA driver's library was not found.",
        _MOUNT_THE_DRIVER,
        refine=_with_a_driver,
        asks_for_gpu=True,
    ),
    KnownError(
        "no-device",
        r"No CUDA GPUs are available|no CUDA-capable device",
        "The program asked for a GPU, and CUDA sees none.",
        "See that CUDA_VISIBLE_DEVICES names one that `nvidia-smi` lists, before Python starts.",
        settled_by=("cards-hidden",),
        asks_for_gpu=True,
    ),
    KnownError(
        "host-compiler-too-new",
        r"unsupported GNU version! gcc versions later than (?P<newest>\d+)",
        "The host's g++ is newer than this nvcc accepts.",
        "Install g++-{newest} and run `export CC=gcc-{newest} CXX=g++-{newest} "
        "CUDAHOSTCXX=g++-{newest}`, or give nvcc `-ccbin g++-{newest}`. Or use a newer CUDA.",
        refine=filled_in,
    ),
    KnownError(
        "host-compiler-too-new",
        r"unsupported (GNU|clang) version|is greater than the maximum required version by CUDA",
        "The host's compiler is newer than this nvcc accepts.",
        "Name an older one with `export CC=... CXX=...` or nvcc's `-ccbin`, or use a newer CUDA.",
    ),
    KnownError(
        "nvcc-architecture",
        r"Unsupported gpu architecture '(?P<architecture>\w+)'",
        "This nvcc cannot compile for that GPU: it is older than the GPU, or has dropped it.",
        "Set CUDA_HOME to a toolkit that supports the GPU. With an nvcc that is too old, you can "
        'also build for an older GPU, as in `export TORCH_CUDA_ARCH_LIST="7.5+PTX"`.',
        refine=_list_each_nvcc,
    ),
    KnownError(
        "no-kernel-image",
        r"no kernel image is available|NoKernelImageForDevice|capability sm_\d+ is not compatible",
        "torch or an extension has no kernels for this GPU, though is_available() is True.",
        message(
            "P100 and V100 need cu126; Blackwell, cu128 or later. Run {}.",
            command("install --device cuda"),
        ),
        ("torch",),
        settled_by=("torch-does-not-fit",),
        refine=_torch_or_an_extension,
    ),
    KnownError(
        "driver-too-old",
        r"driver on your system is too old|driver version is insufficient",
        "torch or an extension was built for a newer NVIDIA driver.",
        message(
            "Update the driver, or use builds for an older CUDA. Run {}.",
            command("install --device cuda"),
        ),
        ("torch",),
        settled_by=("torch-does-not-fit",),
    ),
    KnownError(
        "nvcc-mismatch",
        r"detected CUDA version.*mismatches",
        "An extension is being built by an nvcc of another major version than torch's CUDA.",
        "Set CUDA_HOME to a toolkit of torch's major version, or install a torch of nvcc's.",
        ("torch",),
        settled_by=("nvcc-mismatch",),
    ),
    KnownError(
        "no-card-at-build",
        r"arch_list\[-1\]|No CUDA runtime is found|_get_cuda_arch_flags(.*\n){1,4}IndexError",
        "torch takes an extension's targets from the GPUs that it sees, and it sees none.",
        'Name them, as in `export TORCH_CUDA_ARCH_LIST="8.0;9.0"`, or build where there is a GPU.',
    ),
)
