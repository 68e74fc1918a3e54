"""What to install and why: a pure function of a Machine and the options."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nbkit.errors import error
from nbkit.install import releases
from nbkit.install.index import PIP, Index
from nbkit.install.releases import Release
from nbkit.machine import Device, DeviceChoice, Machine
from nbkit.survey import select
from nbkit.vendors import VENDORS

NUMERIC = ("numpy", "scipy", "matplotlib")
COMPANIONS = ("torchvision", "torchaudio")  # compiled against one torch, so they move with it


@dataclass(frozen=True)
class Step:
    requirements: tuple[str, ...]
    pip_options: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Plan:
    """No steps means that all is well."""

    device: str
    steps: tuple[Step, ...]
    notes: tuple[str, ...]
    held: dict[str, str]  # installed versions that no step may move
    torch: str | None  # the release that a step installs


def plan_install(
    machine: Machine,
    choice: DeviceChoice,
    index: Index,
    torch: str | None = None,
    torch_works: bool = False,
) -> Plan:
    """`torch_works` says that the installed torch was seen to compute, whatever the tables say."""
    if choice.kind == "auto" and machine.runtime == "slurm-login" and not machine.devices:
        raise error(
            "login-node",
            "This is a cluster's login node, so its lack of a card says nothing about the jobs.",
            "Say what they will have: `--device cuda` or `--device cpu`.",
        )
    kind, cards = select(machine, choice, card_needed=machine.runtime != "slurm-login")
    asked = releases.named(torch) if torch else None
    installed = machine.packages.get("torch")
    steps, notes, chosen = [], [], None

    problem = _why_replace(machine, kind, cards, torch, torch_works)
    if problem is None:
        notes.append(f"torch {installed} suits this machine, so it is left alone.")
    else:
        chosen, build, passed_over = _choose(machine, kind, cards, index, asked)
        steps.append(_torch_step(machine, chosen, build, index, f"{problem} {_fit(cards, build)}"))
        notes += _caveats(machine, kind, chosen, build, index, passed_over)

    if missing := tuple(name for name in NUMERIC if name not in machine.packages):
        options = () if index.has_builds else index.pip_options("")
        steps.append(Step(missing, options, "Training and its plots need these."))
    moving = ("pip", *(("torch", *COMPANIONS) if chosen else ()))
    held = {name: version for name, version in machine.packages.items() if name not in moving}
    return Plan(kind, tuple(steps), tuple(notes), held, chosen.version if chosen else None)


def _why_replace(
    machine: Machine, kind: str, cards: Sequence[Device], asked: str | None, works: bool
) -> str | None:
    installed = machine.packages.get("torch")
    if installed is None:
        return "torch is not installed."
    if asked and not re.match(rf"{re.escape(asked)}(?![0-9])", installed):
        return f"torch {asked} was asked for, and {installed} is installed."
    misfit = VENDORS[kind].misfit(
        machine.torch_build or "cpu", _line(installed), cards, machine.system.arch
    )
    return None if works or misfit is None else f"torch {installed} must go: {misfit}."


def _choose(
    machine: Machine, kind: str, cards: Sequence[Device], index: Index, asked: Release | None
) -> tuple[Release, str, str | None]:
    """The best release and build, and why the first choice was passed over if it was."""
    refusals: dict[str, str] = {}
    for release in [asked] if asked else releases.by_preference():
        builds = _builds(machine, kind, release, index)
        why = [VENDORS[kind].misfit(b, release.line, cards, machine.system.arch) for b in builds]
        refusal = _why_not_installable(machine, release)
        if refusal is None and None in why:
            return release, builds[why.index(None)], next(iter(refusals.values()), None)
        refusals[release.version] = refusal or "; ".join(map(str, why)) or "that index lacks it"
    first, refusal = next(iter(refusals.items()))
    raise error(
        "no-fitting-torch",
        f"{f'torch {first} does not fit' if asked else 'No torch release fits'} this machine"
        f"{' from the sources of pip' if index == PIP else ''}.",
        "Nothing was changed. "
        + ("Leave out --torch to get the newest that fits" if asked else "Update what is too old")
        + ", or try another --index or --device.",
        **{f"torch {first}": refusal},
    )


def _builds(machine: Machine, kind: str, release: Release, index: Index) -> list[str]:
    """What `index` can be expected to hold, best first."""
    if index == PIP:
        return [release.pypi_build(machine.system.arch) if machine.system.os == "Linux" else "cpu"]
    offered = ["cpu", *release.cuda_builds.split()]
    if index.only_build:
        return [build for build in offered if build == index.only_build]
    if kind == "cpu":
        return ["cpu"]
    # Other people's extensions build only where nvcc and torch share a major version. Within a
    # major version the oldest build asks least of the driver, as it does when that is unknown.
    nvcc = next((kit.version for kit in machine.toolkits if kit.name == "CUDA"), None) or ""
    newest = 1 if machine.devices else 0
    return sorted(offered[1:], key=lambda b: (b[2:4] != nvcc[:2], -newest * int(b[2:4]), b))


def _why_not_installable(machine: Machine, release: Release) -> str | None:
    first, last = release.pythons
    if not first <= _line(machine.python.version)[1] <= last:
        return f"it is built for Python 3.{first} to 3.{last}, and this is {machine.python.version}"
    oldest, glibc = release.oldest_glibc(machine.system.arch), machine.system.glibc
    if glibc and _line(glibc) < oldest:
        return f"it needs glibc {oldest[0]}.{oldest[1]}, and this system has {glibc}"
    return None


def _torch_step(machine: Machine, release: Release, build: str, index: Index, why: str) -> Step:
    versions = {name: release.companion(name) for name in COMPANIONS if name in machine.packages}

    def requirement(name: str, version: str | None) -> str:
        if version is None:
            return name
        if index.has_builds and build != "cpu":
            return f"{name}=={version}+{build}"
        # To pip, 2.13.0+cpu satisfies ==2.13.0. Only === makes it change the build.
        same_release = machine.packages.get(name, "").startswith(f"{version}+")
        return f"{name}{'===' if same_release and index == PIP else '=='}{version}"

    wanted = {"torch": release.version, **versions}
    requirements = tuple(requirement(*pair) for pair in wanted.items())
    return Step(requirements, index.pip_options(build), why.strip())


def _fit(cards: Sequence[Device], build: str) -> str:
    if not cards:
        return ""
    names = ", ".join(dict.fromkeys(f"{card.name} ({card.arch or 'unknown'})" for card in cards))
    return f"{build} fits {names} on driver {cards[0].driver}."


def _caveats(
    machine: Machine, kind: str, release: Release, build: str, index: Index, passed_over: str | None
) -> list[str]:
    notes = []
    if passed_over:
        notes.append(f"Not the default torch {releases.by_preference()[0].version}: {passed_over}.")
    if not release.verified:
        notes.append(f"What builds torch {release.version} has is unverified.")
    if kind == "cpu" and build != "cpu":
        notes.append("This may bring a CUDA build of several GB. It runs on the CPU too.")
    if kind != "cpu" and not machine.devices:
        notes.append(f"No card is here to check {build} against. Run `nbkit check` in a job.")
    elif kind != "cpu" and index != PIP and not index.has_builds:
        notes.append(f"That index must hold a build like {build}; the final check will tell.")
    return notes


def _line(version: str) -> tuple[int, int]:
    """Major and minor, also of a vendor's version that breaks PEP 440."""
    major, minor = [*map(int, re.findall(r"[0-9]+", version)), 0, 0][:2]
    return major, minor
