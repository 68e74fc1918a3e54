"""Look at a Host and write down a Machine; say what a --device comes to on it."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from nbkit import platforms
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Device, DeviceChoice, Machine, Toolkit
from nbkit.vendors import VENDORS, ascend, hygon, pci
from nbkit.vendors.vendor import Vendor

FRAMEWORKS = (
    *("torch", "torchvision", "torchaudio", "torch-npu", "torch-gcu"),
    *("paddlepaddle", "paddlepaddle-gpu", "paddle-custom-gcu", "paddle-custom-npu"),
)
NOTEBOOK_STACK = (
    *("numpy", "scipy", "matplotlib", "pandas", "pillow", "requests", "tornado", "pyzmq"),
    *("ipython", "ipykernel", "ipywidgets", "traitlets", "jupyter-client", "jupyter-core"),
)
# CANN's Python code imports these and declares none. Source: Ascend/cann-container-image.
CANN_NEEDS = (
    *("attrs", "cython", "decorator", "sympy", "cffi", "pyyaml", "pathlib2", "psutil"),
    *("protobuf", "scipy", "requests", "absl-py"),
)
# Only these are written down: the names of a user's other packages are their own business.
WATCHED = (
    *(*FRAMEWORKS, *NOTEBOOK_STACK, *CANN_NEEDS),
    *("pip", "ninja", "papermill", "dgl", "dgl-ascend", "torchdata", "nbkit"),
    *("networkx", "pyarrow", "python-calamine", "tqdm", "packaging", "pydantic"),
)
# Their toolkits serve nothing but their cards, and are known by their files.
_OWN_TOOLKIT = ("dcu", "npu", "gcu")


def survey(host: Host, compilers: bool = True) -> Machine:
    """Without `compilers`, the toolkits whose versions take running one are left out."""
    with ThreadPoolExecutor(len(VENDORS)) as pool:  # so that tools which hang do so together
        looks = list(pool.map(lambda vendor: _look(vendor, host, compilers), VENDORS.values()))
    installed = host.packages()
    names = [name for vendor in VENDORS.values() for name in vendor.variables]
    return Machine(
        runtime=platforms.runtime(host),
        system=host.system(),
        python=host.python(),
        packages={name: installed[name] for name in WATCHED if name in installed},
        torch_build=_torch_build(host, installed.get("torch", "")),
        devices=tuple(device for devices, _, _ in looks for device in devices),
        toolkits=tuple(toolkit for _, toolkits, _ in looks for toolkit in toolkits),
        variables={name: host.env[name] for name in names if name in host.env},
        findings=tuple(finding for _, _, finding in looks if finding),
    )


def _look(
    vendor: Vendor, host: Host, compilers: bool
) -> tuple[list[Device], list[Toolkit], Finding | None]:
    toolkits = vendor.toolkits(host) if compilers or vendor.kind in _OWN_TOOLKIT else []
    try:
        devices = vendor.devices(host)
        if not devices and vendor.pci and (on_bus := pci.matching(host, vendor.pci)):
            raise error(
                "card-out-of-reach",
                f"The PCI bus has {len(on_bus)} x {vendor.card}, but no driver offers one.",
                "Install the vendor's driver. In a container or a job, ask for the card.",
                ids=", ".join(dict.fromkeys(function.split()[0] for function in on_bus)),
            )
    except NbkitError as failure:
        evidence = {"device": vendor.kind, **failure.finding.evidence}
        return [], toolkits, replace(failure.finding, evidence=evidence)
    return devices, toolkits, None


def _torch_build(host: Host, version: str) -> str | None:
    """Wheels from PyPI do not name their build in their version, so torch/version.py is read."""
    source = host.package_file("torch", "torch/version.py")
    if source is None:
        return None
    if dtk := hygon.built_with(version):
        return f"dtk{dtk}"
    for name, spelling in (("hip", "rocm{}.{}"), ("cuda", "cu{}{}")):
        if found := re.search(rf"^{name}\b[^=\n]*= *['\"](\d+)\.(\d+)", source, re.MULTILINE):
            return spelling.format(*found.groups())
    return "cpu"


@dataclass(frozen=True)
class Selection:
    kind: str
    index: int | None = None
    cards: tuple[Device, ...] = ()  # none for the CPU, and none on a login node
    toolkit: Toolkit | None = None
    passed_over: Finding | None = None  # why `auto` came to the CPU though there may be a card

    @property
    def activation(self) -> str:
        return self.toolkit.activation() if self.toolkit else ""

    def __str__(self) -> str:
        return str(DeviceChoice(self.kind, self.index))


def select(
    machine: Machine, choice: DeviceChoice, card_needed: bool = True, arch: str | None = None
) -> Selection:
    """What `choice` comes to here. Without `card_needed` it may be a card that is elsewhere."""
    if arch:
        kind = _kind_with(arch, choice.kind, machine)
    else:
        kind = _automatic(machine, card_needed) if choice.kind == "auto" else choice.kind
    trouble = next((f for f in machine.findings if f.evidence.get("device") == kind), None)
    if kind == "cpu":
        return Selection(kind, passed_over=_doubt(machine) if choice.kind == "auto" else None)
    vendor = VENDORS[kind]
    present = [card for card in machine.devices if card.kind == kind]
    cards = tuple(card for card in present if choice.index in (None, card.index))
    if present and not cards:
        summary = f"There is no {choice}; this machine has {len(present)} card(s)."
        raise error("no-device", summary, "Cards count from 0.")
    if not cards and card_needed:
        if trouble:
            raise NbkitError(_or_the_cpu(trouble))
        others = " or ".join(dict.fromkeys([*(card.kind for card in machine.devices), "cpu"]))
        hint = {
            "colab": " Or choose a GPU under Runtime > Change runtime type.",
            "slurm-login": " This is a login node: `nbkit slurm` writes a job for the cards.",
        }
        remedy = f"Use --device {others}.{hint.get(machine.runtime, '')}"
        raise error("no-device", f"This machine has no {vendor.card}.", remedy)
    return Selection(kind, choice.index, cards, toolkit_for(machine, kind, machine.torch_build))


def toolkit_for(machine: Machine, kind: str, torch_build: str | None) -> Toolkit | None:
    """The best toolkit of a kind. Among several DTKs, that is the one torch was built with."""
    toolkits = [toolkit for toolkit in machine.toolkits if toolkit.kind == kind]
    return hygon.best_for(toolkits, torch_build) if kind == "dcu" else next(iter(toolkits), None)


def kinds_here(machine: Machine) -> list[str]:
    """Those with a card, and then those with a toolkit."""
    return [*(card.kind for card in machine.devices), *(kit.kind for kit in machine.toolkits)]


def hip_arch(host: Host, kind: str, stated: str) -> str:
    """gfx90a for a gcnArchName of gfx90a:sramecc+:xnack-; such code runs with any features.

    An old torch states none. Then rocminfo's will do, if all its cards have the same.
    """
    if stated.startswith("gfx"):
        return stated.partition(":")[0]
    archs = {card.arch or "" for card in _look(VENDORS[kind], host, compilers=False)[0]}
    return archs.pop() if len(archs) == 1 else ""


def _kind_with(arch: str, kind: str, machine: Machine) -> str:
    """The card may be elsewhere, so the state of the drivers here does not matter."""
    patterns = {
        "cuda": r"sm_[1-9][0-9]{1,2}",
        "rocm": r"gfx[0-9a-f]{3,4}",
        "npu": "|".join(family for _, family in ascend.FAMILIES),
    }
    fitting = [name for name, pattern in patterns.items() if re.fullmatch(pattern, arch)]
    if kind in fitting or (kind == "dcu" and "rocm" in fitting):
        return kind
    if kind == "auto" and fitting == ["rocm"]:  # Hygon's architectures are named like AMD's
        return next((other for other in kinds_here(machine) if other in ("dcu", "rocm")), "rocm")
    if kind == "auto" and fitting:
        return fitting[0]
    summary = f"{arch!r} is not an architecture{'' if kind == 'auto' else f' for {kind}'}."
    remedy = "Write it as in sm_80 for cuda, gfx906 for rocm and dcu, or 910b for npu."
    raise error("bad-option", summary, remedy)


def _automatic(machine: Machine, card_needed: bool) -> str:
    kinds = [card.kind for card in machine.devices]
    if machine.runtime == "slurm-login" and not card_needed:
        kinds += [kit.kind for kit in machine.toolkits if kit.kind in _OWN_TOOLKIT]
    if not kinds and machine.runtime != "slurm-login":
        for finding in machine.findings:  # a broken driver must not pass for "no card"
            if not _may_be_harmless(finding):
                raise NbkitError(_or_the_cpu(finding))
    return next((kind for kind in VENDORS if kind in kinds), "cpu")


def _may_be_harmless(finding: Finding) -> bool:
    """Containers see cards that are not theirs, and many an AMD card only drives a screen."""
    return finding.code == "card-out-of-reach" or (
        finding.code == "driver-not-loaded" and finding.evidence.get("device") == "rocm"
    )


def _doubt(machine: Machine) -> Finding | None:
    return _or_the_cpu(machine.findings[0]) if machine.findings else None


def _or_the_cpu(finding: Finding) -> Finding:
    return replace(finding, remedy=f"{finding.remedy} To do without it, use `--device cpu`.")
