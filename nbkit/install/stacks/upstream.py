"""The CPU, NVIDIA and AMD: one of PyTorch's own builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nbkit.display.message import command, message, option
from nbkit.errors import Finding, error
from nbkit.install import releases
from nbkit.install.index import Index
from nbkit.install.releases import Release
from nbkit.install.steps import Request, Stack, Step, Wheel
from nbkit.machine import Device, Machine, Toolkit, numbers, release_of
from nbkit.survey import Selection
from nbkit.vendors import amd, cpu, hip
from nbkit.vendors.nvidia import builds
from nbkit.vendors.nvidia.choice import NVRTC
from nbkit.vendors.nvidia.faults import kernel_compilers

COMPANIONS = ("torchvision", "torchaudio")  # compiled against one torch, so they move with it


def stack(machine: Machine, selection: Selection, request: Request) -> Stack:
    if request.wheel("torch"):
        return Stack()  # supplied wheels are installed as they are
    in_folder = (release_of(Wheel.parse(file).version) for file in request.index.torch_wheels)
    version = request.torch or next(in_folder, None)
    asked = releases.named(version) if version else None
    notes: list[str] = []
    if selection.kind == "rocm" and not (request.works and is_as_asked(machine, request)):
        selection = replace(selection, devices=_supported(selection.devices, machine, notes))
    problem = _why_replace(machine, selection, request)
    if problem is None:
        stays = f"torch {machine.packages['torch']} suits this machine and stays."
        return Stack(notes=[stays, *_compiler_notes(machine, selection, None)])
    if any(map(builds.is_jetson, selection.devices)):
        raise error(
            "wheel-needed",
            "This is a Jetson, and PyTorch's own builds have no kernels for its GPU.",
            message(
                "Nothing was changed. Get NVIDIA's wheel for your JetPack ({}) and run {}. "
                "To do without it, use {}.",
                builds.JETSON_WHEELS,
                command("install --wheel URL_OR_PATH"),
                option("device", "cpu"),
            ),
        )
    release, build, passed_over = _choose(machine, selection, request, asked)
    step = torch_step(machine, release, build, request.index, f"{problem} {_fit(selection, build)}")
    if passed_over:
        notes.append(f"Not the default torch {releases.by_preference()[0].version}: {passed_over}.")
    notes += _caveats(selection, release, build, request.index)
    notes += _compiler_notes(machine, selection, build)
    return Stack([step], notes, torch=release.version, build=build)


def is_as_asked(machine: Machine, request: Request) -> bool:
    """Whether torch is installed, and is the release that --torch names if it names one."""
    installed, asked = numbers(release_of(machine.packages.get("torch"))), numbers(request.torch)
    return "torch" in machine.packages and installed[: len(asked)] == asked


def torch_step(machine: Machine, release: Release, build: str, index: Index, why: str) -> Step:
    versions = {name: release.companion(name) for name in COMPANIONS if name in machine.packages}
    on_pypi = build == release.pypi_build(machine.system.arch) or machine.system.os != "Linux"

    def requirement(name: str, version: str | None) -> str:
        if version is None:
            return name
        if index.has_builds:  # older CPU wheels for Arm carry no tag
            return f"{name}=={version}" if build == "cpu" else f"{name}=={version}+{build}"
        if index.like_pypi and not on_pypi:
            return f"{name}=={version}+{build}"
        # To pip, 2.13.0+cpu satisfies ==2.13.0. Only === makes it change the build.
        same_release = machine.packages.get(name, "").startswith(f"{version}+")
        return f"{name}{'===' if same_release and index.like_pypi else '=='}{version}"

    wanted = {"torch": release.version, **versions}
    requirements = tuple(requirement(*pair) for pair in wanted.items())
    return Step(
        requirements, why.strip(), index.for_torch(build), sdists=releases.sdists_for(build)
    )


def _supported(gpus: Sequence[Device], machine: Machine, notes: list[str]) -> tuple[Device, ...]:
    gpus = amd.as_torch_sees(gpus, machine)
    usable = tuple(gpu for gpu in gpus if gpu.arch in (None, *amd.FIRST_ROCM))
    others = ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in gpus if gpu not in usable)
    if others and not usable:
        override = hip.override_for(gpus[0].arch or "", amd.FIRST_ROCM)
        remedy = message("Use {}.", option("device", "cpu"))
        if override:
            remedy = message(
                "A close relative's may work: `export HSA_OVERRIDE_GFX_VERSION={}` and "
                "install again. Otherwise use {}.",
                override,
                option("device", "cpu"),
            )
        raise error("unsupported-card", f"No build of torch has kernels for the {others}.", remedy)
    if others:
        notes.append(f"No build has kernels for the {others}; hide it with HIP_VISIBLE_DEVICES.")
    return usable


def _why_replace(machine: Machine, selection: Selection, request: Request) -> str | None:
    installed = machine.packages.get("torch")
    if installed is None:
        return "torch is not installed."
    if not is_as_asked(machine, request):
        return f"torch {request.torch} was asked for, and {installed} is installed."
    misfit = _misfit(machine, selection, machine.torch_build or "cpu", numbers(installed))
    if request.works or misfit is None or builds.is_from_jetpack(installed):
        return None
    return f"torch {installed} must go: {misfit}."


def _misfit(
    machine: Machine, selection: Selection, build: str, line: tuple[int, ...]
) -> str | None:
    misfit = {"cuda": builds.misfit, "rocm": amd.misfit}.get(selection.kind)
    return misfit(build, line, selection.devices, machine.system.arch) if misfit else None


def _choose(
    machine: Machine, selection: Selection, request: Request, asked: Release | None
) -> tuple[Release, str, str | None]:
    """The best release and build, and why the first choice was passed over if it was."""
    refusals: dict[str, str] = {}
    for_this_python: list[str] = []
    for release in [asked] if asked else releases.by_preference():
        offered = _offered(machine, selection, release, request)
        why = [
            release.why_not_on(machine, build) or _misfit(machine, selection, build, release.line)
            for build in offered
        ]
        refusal = release.why_not_on(machine)
        if refusal is None and None in why:
            return release, offered[why.index(None)], next(iter(refusals.values()), None)
        lack = f"that index has no {selection.kind} build of it for {machine.system.arch}"
        refusals[release.version] = refusal or "; ".join(map(str, dict.fromkeys(why))) or lack
        for_this_python += [] if refusal else [release.version]
    first = (for_this_python or list(refusals))[0]
    refusal = refusals[first]
    if for_this_python and first != next(iter(refusals)):
        refusal += ". It is the nearest release that runs on this Python and system"
    raise error(
        "no-fitting-torch",
        f"{f'torch {first} does not fit' if asked else 'No torch release fits'} this machine"
        f"{', as PyPI has it' if request.index.like_pypi else ''}.",
        "Nothing was changed. "
        + (
            message("Leave out {} to get the newest that fits", option("torch"))
            if asked
            else "Change what the line above names"
        )
        + message(", or try another {} or {}.", option("index"), option("device")),
        **{f"torch {first}": refusal},
    )


def _offered(
    machine: Machine, selection: Selection, release: Release, request: Request
) -> list[str]:
    """What the index can be expected to hold, best first."""
    index, kind = request.index, selection.kind
    # PyPI has no ROCm build, but pip's sources may have been set up to.
    if index.like_pypi and (kind != "rocm" or request.pypi_only):
        return [release.pypi_build(machine.system.arch) if machine.system.os == "Linux" else "cpu"]
    offered = release.builds_for(machine.system.arch)
    if index.only_build:
        return [build for build in offered if build == index.only_build]
    prefix = {"cpu": "cpu", "cuda": "cu", "rocm": "rocm"}[kind]
    offered = [build for build in offered if build.startswith(prefix)]
    if kind != "cuda":
        return offered[::-1]
    # Other people's extensions build only where nvcc and torch share a major version. Within a
    # major version the oldest build asks least of the driver, and is the safest for unknown GPUs.
    nvcc = (selection.toolkit.version if selection.toolkit else None) or ""
    known = bool(selection.devices) and all(gpu.driver and gpu.arch for gpu in selection.devices)
    return sorted(offered, key=lambda b: (known and b[2:4] != nvcc[:2], -known * int(b[2:4]), b))


def _fit(selection: Selection, build: str) -> str:
    gpus = selection.devices
    names = ", ".join(dict.fromkeys(f"{gpu.name} ({gpu.arch or 'unknown'})" for gpu in gpus))
    driver = f" on driver {gpus[0].driver}" if gpus and gpus[0].driver else ""
    return f"{build} fits the {names}{driver}." if gpus else ""


def _caveats(selection: Selection, release: Release, build: str, index: Index) -> list[str]:
    oldest, newest = amd.VERIFIED_ROCM
    on_gpu = selection.kind != "cpu"
    conditions = {
        f"Which builds torch {release.version} has is unverified.": not release.verified,
        f"Which GPUs {build} supports is unverified.": (build, release.line) == ("cu128", (2, 7))
        or build == "cu129"
        or (selection.kind == "rocm" and not oldest <= numbers(build) <= newest)
        or any(gpu.arch in {*amd.FIRST_TORCH, *amd.LAST_ROCM} for gpu in selection.devices),
        "This may bring a CUDA build of several GB. It runs on the CPU too.": not on_gpu
        and build != "cpu",
        message(
            "The GPU's architecture is unknown, so {} is a guess; {} settles it.",
            build,
            option("arch"),
        ): on_gpu and not (selection.devices and all(gpu.arch for gpu in selection.devices)),
        f"That index must hold a {build} build.": on_gpu
        and not index.has_builds
        and (selection.kind == "rocm" or not index.like_pypi),
    }
    return [note for note, applies in conditions.items() if applies]


def _compiler_notes(machine: Machine, selection: Selection, coming: str | None) -> list[str]:
    """What will compile nbkit's kernels, once the torch build that is `coming` is installed."""
    lack: Finding | None = None
    notes = []
    if selection.kind == "rocm":
        lack = amd.missing_compiler(machine, coming)
    elif selection.kind == "cuda":
        toolkits = machine.toolkits_of("cuda")
        if coming:
            toolkits.append(Toolkit("cuda", NVRTC, f"{coming[2:-1]}.{coming[-1]}"))
        found = kernel_compilers(selection.devices, toolkits, coming or machine.torch_build)
        lack, compilers = (found, []) if isinstance(found, Finding) else (None, found)
        for kit in compilers:
            origin = f"in {kit.compiler}" if kit.compiler else "which comes with that torch"
            notes.append(f"nbkit's kernels will be compiled by {kit}, {origin}.")
    if selection.kind != "cpu":
        lack = lack or cpu.missing_compiler(machine)  # each route needs a C++ compiler too
    return [message("{} {}", lack.summary, lack.remedy)] if lack else notes
