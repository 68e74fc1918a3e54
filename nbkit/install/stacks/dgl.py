"""DGL: the CPU wheel that nbkit's bridge runs, or with `--dgl native` a vendor's own build.

Neither ever moves torch. They take the torch that is there, or that the plan is about to install.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.install.dgl_versions import BRIDGED
from nbkit.install.index import is_url
from nbkit.install.stacks import enflame
from nbkit.install.steps import Extra, Request, Stack, Step
from nbkit.machine import Machine, numbers, release_of
from nbkit.survey import Selection
from nbkit.vendors import hygon

Native = Callable[[Machine, Request, Stack], Stack]

NEWEST_PYTHON = (3, 12)  # that any DGL has wheels for
# What DGL imports, besides what nbkit and the numeric stack bring. It declares only some of them.
NEEDS = ("networkx", "pandas", "psutil")
CSV_NEEDS = ("pydantic", "pyyaml")  # for CSVDataset; some builds import them at once
NAMES = ("dgl", "dgl-ascend")  # both install a package called dgl
_EXTRA = Extra("DGL", option("dgl", "none"))

HOST = "https://data.dgl.ai/wheels"
DOUBT = (
    "Its domain is reported to have lapsed, so whoever owns it now decides what you would install."
)
# The newest torch of a line that DGL takes, that DGL, and its builds. Source: DGL's own selector,
# and for torch 2.5 and 2.6 only users' scripts.
_CUDA_WHEELS = {
    "1.13.1": ("1.1.3", "cu116 cu117"),
    "2.0.1": ("1.1.3", "cu117 cu118"),
    "2.1.2": ("2.4.0", "cu118 cu121"),
    "2.2.2": ("2.4.0", "cu118 cu121"),
    "2.3.1": ("2.4.0", "cu118 cu121"),
    "2.4.0": ("2.4.0", "cu118 cu121 cu124"),
    "2.5.1": ("2.5.0", "cu121"),
    "2.6.0": ("2.5.0", "cu118 cu124 cu126"),
}

FORK = "https://github.com/BUPT-GAMMA/dgl-ascend.git"
ASCEND_WHEEL = "dgl-ascend==0.0.3"
_ASCEND_WHEEL_FITS = ((3, 11), "aarch64", "2.8.0.post2")  # Python, processor and torch_npu
_USE_THE_BRIDGE = message(
    "Nothing was changed. Leave out {}: the bridge works with any torch.", option("dgl", "native")
)


def owns(name: str) -> bool:
    """Before 1.0, DGL's CUDA builds had names of their own, such as dgl-cu113."""
    return bool(re.fullmatch(r"dgl(-ascend|-cu(da)?[\d-]*)?", name))


def installed(machine: Machine) -> str | None:
    """A DGL that is not the bridge's, as in "dgl 2.4.0+cu121"."""
    found = " and ".join(f"{n} {v}" for n, v in sorted(machine.packages.items()) if owns(n))
    return None if found in ("", *(f"dgl {version}" for version in BRIDGED)) else found


def stack(
    machine: Machine, selection: Selection, request: Request, base: Stack, native: Native | None
) -> Stack:
    """`base` is what the device itself needs, and `native` plans its vendor's own DGL."""
    if request.dgl == "none":
        return Stack()
    if any(map(request.wheel, NAMES)):
        return _beside_supplied(machine, request) if request.dgl == "native" else Stack()
    if not (base.torch or request.wheel("torch") or "torch" in machine.packages):
        if request.dgl:
            raise error(
                "bad-option",
                "DGL needs torch, and none is planned.",
                message("Leave out {}.", option("dgl")),
            )
        return Stack()
    if why := _why_it_stays(machine, selection, request, base):
        return Stack(notes=[message("{} stays: {}.", installed(machine), why)])
    if request.dgl != "native":
        return _for_the_bridge(machine, request)
    if native:
        return native(machine, request, base)
    raise error("no-fitting-dgl", f"No vendor builds a DGL for {selection.kind}.", _USE_THE_BRIDGE)


def _why_it_stays(
    machine: Machine, selection: Selection, request: Request, base: Stack
) -> str | None:
    """Only a build for an accelerator may stay, since `nbkit run` refuses any other."""
    found, works = installed(machine), request.working.get("dgl")
    if found is None or request.source or found.startswith("dgl 0.1."):
        return None
    names_a_device = re.search(r"\+(?!cpu)|dgl-", found)
    may_have_one = machine.devices or machine.runtime == "slurm-login"
    if selection.kind == "cpu" and not (names_a_device and may_have_one):
        return None
    if works:
        return "it works on the device"
    untried = works is None or (base.steps and names_a_device)
    if untried and not request.dgl:
        return message(
            "it cannot be tried on the device yet; {} replaces it", option("dgl", "bridge")
        )
    return None


def _for_the_bridge(machine: Machine, request: Request) -> Stack:
    optional = None if request.dgl else _EXTRA
    system, result = machine.system, Stack()
    if installed(machine) or "dgl" not in machine.packages:
        if system.os == "Windows" or system.arch not in ("x86_64", "aarch64", "arm64"):
            lack = f"DGL {BRIDGED[0]} has no wheel for {system.os} on {system.arch}."
            if request.dgl:
                raise error(
                    "no-fitting-dgl",
                    lack,
                    message("Nothing was changed. Use {}.", option("dgl", "none")),
                )
            return Stack(notes=[lack])
        reason = "nbkit's bridge runs DGL's CPU wheel on any device, beside any torch."
        options = ["--no-deps"]
        if numbers(machine.python.version)[:2] > NEWEST_PYTHON:
            options.append("--python-version={}.{}".format(*NEWEST_PYTHON))
            reason += " Its wheel for an older Python works on this one."
        if old := installed(machine):
            reason += f" It replaces {old}."
        wanted, where = (f"dgl==={BRIDGED[0]}",), (*options, *request.index.general)
        replaces = _others(machine, "dgl")
        result.steps.append(Step(wanted, reason, where, optional=optional, replaces=replaces))
    needs = (*NEEDS, *CSV_NEEDS) if result.steps else NEEDS
    result.steps += _needs(machine, request, needs, optional)
    return result


def for_cuda(machine: Machine, request: Request, base: Stack) -> Stack:
    torch = base.torch or release_of(machine.packages.get("torch")) or "(supplied)"
    build = base.build or machine.torch_build or "cpu"
    line = numbers(torch)[:2]
    rows = (row for last, row in _CUDA_WHEELS.items() if _in_line_up_to(torch, last))
    version, builds = next(rows, ("", ""))
    newest_python = (3, 11) if version == "1.1.3" else NEWEST_PYTHON
    python, arch = numbers(machine.python.version)[:2], machine.system.arch
    if build not in builds.split() or python > newest_python or arch != "x86_64":
        raise error(
            "no-fitting-dgl",
            f"DGL has no CUDA wheel for torch {torch} ({build}) on Python "
            f"{machine.python.version} and {arch}.",
            message(
                "{} DGL's own need x86_64, Python 3.12 or older, and an old torch, as from {}.",
                _USE_THE_BRIDGE,
                option("torch", "2.4.0"),
            ),
        )
    if request.dgl_index is None:
        raise error(
            "consent-needed",
            f"DGL's CUDA wheels are served only by {HOST}. {DOUBT}",
            message(
                "Nothing was changed. To take that risk, add {}. That option also takes a "
                "copy that you trust, or a folder of wheels. The bridge needs neither.",
                option("dgl_index", HOST),
            ),
        )
    folder = f"torch-{line[0]}.{line[1]}/{build}" if line >= (2, 1) else build
    where = ("--no-index", "--find-links", _page(request.dgl_index, folder))
    reason = f"DGL's own build for torch {torch} and {build}."
    # Without the +cuNNN, or with an index, a dead page would silently give the CPU wheel.
    step = Step((f"dgl=={version}+{build}",), reason, where, vendor_only=True)
    notes = [f"You chose {HOST}. {DOUBT}"] if "data.dgl.ai" in request.dgl_index else []
    if line not in ((2, 1), (2, 3), (2, 4)):
        notes.append("That this wheel exists is unverified.")
    return Stack([*_needs(machine, request, NEEDS), step], notes)


def _in_line_up_to(release: str, last: str) -> bool:
    return numbers(last)[:2] <= numbers(release) <= numbers(last)


def _page(index: str, folder: str) -> str:
    if is_url(index) and not index.endswith(".html"):
        return f"{index.rstrip('/')}/{folder}/repo.html"
    return index


def for_hygon(machine: Machine, request: Request, base: Stack) -> Stack:
    raise error(
        "wheel-needed",
        "Hygon's own build of DGL is on no index.",
        message(
            "Nothing was changed. Give {} one for this DTK, from dgl at {}, or leave out {}.",
            option("wheel"),
            hygon.DOWNLOADS,
            option("dgl", "native"),
        ),
    )


def for_ascend(machine: Machine, request: Request, base: Stack) -> Stack:
    plugin = base.plugin or machine.packages.get("torch-npu")
    here = numbers(machine.python.version)[:2], machine.system.arch, plugin
    if here == _ASCEND_WHEEL_FITS and not request.source:
        reason = "The DGL fork for Ascend. Its makers call it alpha, and ask for a 910B."
        replaces = _others(machine, "dgl-ascend")
        return Stack([Step((ASCEND_WHEEL,), reason, request.index.general, replaces=replaces)])
    # A bare --from-source names Paddle's repository.
    repository = FORK if request.source in (None, enflame.REPOSITORY) else request.source
    # The fork pins whichever torch its makers use, though it builds against the one that is here.
    step = Step(
        ("dgl",),
        "The fork's one wheel is for Python 3.11 on aarch64 with torch_npu 2.8.0.post2.",
        ("--no-deps",),
        source=repository,
        replaces=_others(machine, "dgl"),
    )
    needs = _needs(machine, request, (*NEEDS, *CSV_NEEDS))
    return Stack([*needs, step], ["That build is unverified on a real NPU."])


def _beside_supplied(machine: Machine, request: Request) -> Stack:
    """DGL 2.1 to 2.3, which Hygon builds, import more than they declare."""
    supplied = request.wheel("dgl")
    if supplied is None or not (2, 1) <= numbers(supplied.version)[:2] <= (2, 3):
        return Stack(_needs(machine, request, NEEDS))
    steps = _needs(machine, request, (*NEEDS, *CSV_NEEDS))
    return Stack(steps, limits=("torchdata<0.10",))


def _needs(
    machine: Machine, request: Request, names: tuple[str, ...], optional: Extra | None = None
) -> list[Step]:
    missing = tuple(name for name in names if name not in machine.packages)
    step = Step(missing, "DGL imports these.", request.index.general, optional=optional)
    return [step] if missing else []


def _others(machine: Machine, name: str) -> tuple[str, ...]:
    """The installed packages that have the same files as `name`."""
    return tuple(other for other in machine.packages if owns(other) and other != name)
