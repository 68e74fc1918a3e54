"""Look at a Host and write down a Machine; say what a --device comes to on it."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from nbkit import platforms
from nbkit.display.message import any_of, message, option
from nbkit.display.report import plural
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Device, DeviceChoice, Machine, Target, Toolkit
from nbkit.vendors import VENDORS, device_kinds, pci
from nbkit.vendors.tools import UNREADABLE
from nbkit.vendors.vendor import Vendor

NOTEBOOK_STACK = (
    *("numpy", "scipy", "matplotlib", "pandas", "pillow", "requests", "tornado", "pyzmq"),
    *("ipython", "ipykernel", "ipywidgets", "traitlets", "jupyter-client", "jupyter-core"),
)
TAKES_NUMPY_2 = (2, 3)  # the first release of torch that does
PYG_COMPANIONS = ("pyg_lib", "torch_scatter", "torch_sparse", "torch_cluster", "torch_spline_conv")
_OTHERS = (
    *("torch-geometric", *(name.replace("_", "-") for name in PYG_COMPANIONS)),
    *("pip", "ninja", "papermill", "dgl", "dgl-ascend", "torchdata", "nbkit", "psutil", "pyyaml"),
    *("networkx", "pyarrow", "python-calamine", "tqdm", "packaging", "pydantic"),
)


def frameworks() -> list[str]:
    """The distributions that are built for a device, or for one another."""
    names = ["torch", "torchvision", "torchaudio", "paddlepaddle", "paddlepaddle-gpu"]
    for vendor in VENDORS.values():
        names += filter(None, [vendor.package, vendor.paddle_plugin, *vendor.frameworks])
    return list(dict.fromkeys(names))


def survey(host: Host, compilers: bool = True) -> Machine:
    """Without `compilers`, the toolkits whose versions take running one are left out."""
    with ThreadPoolExecutor(len(VENDORS)) as pool:  # so that tools which hang do so together
        looks = list(pool.map(lambda vendor: _look(vendor, host, compilers), VENDORS.values()))
    installed = host.packages()
    # Only these are written down: the names of a user's other packages are their own business.
    watched = [*frameworks(), *NOTEBOOK_STACK, *_OTHERS]
    watched += [name for vendor in VENDORS.values() for name in vendor.needs]
    names = [name for vendor in VENDORS.values() for name in vendor.variables]
    variables = {name: host.env[name] for name in names if name in host.env}
    if library_path := host.env_at_start("LD_LIBRARY_PATH"):
        variables["LD_LIBRARY_PATH"] = library_path
    return Machine(
        runtime=platforms.runtime(host),
        system=host.system(),
        python=host.python(),
        packages={name: installed[name] for name in watched if name in installed},
        torch_build=torch_build(host, installed.get("torch", "")),
        devices=tuple(device for devices, _, _ in looks for device in devices),
        toolkits=tuple(toolkit for _, toolkits, _ in looks for toolkit in toolkits),
        variables=variables,
        findings=tuple(finding for _, _, finding in looks if finding),
    )


def _look(
    vendor: Vendor, host: Host, compilers: bool
) -> tuple[list[Device], list[Toolkit], Finding | None]:
    toolkits = vendor.toolkits(host) if compilers or vendor.dedicated_toolkit else []
    try:
        devices = vendor.devices(host)
        if not devices and vendor.pci and (on_bus := pci.matching(host, vendor.pci)):
            raise error(
                "card-out-of-reach",
                f"The PCI bus has {len(on_bus)} x {vendor.name}, but no driver offers one.",
                "Install the vendor's driver. In a container, mount the device and its driver; in "
                "a job, ask for the device.",
                ids=", ".join(dict.fromkeys(function.split()[0] for function in on_bus)),
            )
    except NbkitError as failure:
        evidence = {"device": vendor.kind, **failure.finding.evidence}
        return [], toolkits, replace(failure.finding, evidence=evidence)
    return devices, toolkits, None


def torch_build(host: Host, version: str = "") -> str | None:
    """Wheels from PyPI do not name their build in their version, so torch/version.py is read."""
    source = host.package_file("torch", "torch/version.py")
    if source is None:
        return None
    for vendor in VENDORS.values():
        if build := vendor.own_build(version):
            return build
    for name, spelling in (("hip", "rocm{}.{}"), ("cuda", "cu{}{}")):
        if found := re.search(rf"^{name}\b[^=\n]*= *['\"](\d+)\.(\d+)", source, re.MULTILINE):
            return spelling.format(*found.groups())
    return "cpu"


def parse_device(text: str) -> DeviceChoice:
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,2}))?", text.strip().lower())
    if not match or match[1] not in device_kinds():
        remedy = f"Use one of {', '.join(device_kinds())}; cuda:1 names the second GPU."
        raise error("bad-option", f"{text!r} is not a device.", remedy)
    return DeviceChoice(match[1], int(match[2]) if match[2] else None)


@dataclass(frozen=True)
class Selection:
    kind: str
    index: int | None = None
    devices: tuple[Device, ...] = ()  # none for the CPU, and none on a login node
    toolkit: Toolkit | None = None
    passed_over: Finding | None = None  # why `auto` came to the CPU though there may be a device

    @property
    def vendor(self) -> Vendor:
        return VENDORS[self.kind]

    @property
    def arch(self) -> str | None:
        return self.devices[0].arch if self.devices else None

    @property
    def activation(self) -> str:
        return self.toolkit.activation() if self.toolkit else ""

    def __str__(self) -> str:
        return str(DeviceChoice(self.kind, self.index))


def select(
    machine: Machine, choice: DeviceChoice, device_needed: bool = True, arch: str | None = None
) -> Selection:
    """What `choice` comes to here. Without `device_needed` it may be a device that is elsewhere."""
    if arch:
        kind = _kind_with(arch, choice.kind, machine)
    else:
        kind = _automatic(machine, device_needed) if choice.kind == "auto" else choice.kind
    if kind == "cpu":
        return Selection(kind, passed_over=_doubt(machine) if choice.kind == "auto" else None)
    vendor, present = VENDORS[kind], machine.devices_of(kind)
    devices = tuple(device for device in present if choice.index in (None, device.index))
    if present and not devices:
        summary = f"There is no {choice}; this machine has {plural(len(present), vendor.name)}."
        raise error("no-device", summary, "Devices count from 0.")
    trouble = machine.failed_probe(kind)
    if trouble and trouble.code == UNREADABLE:  # the user's word stands in for the tool's
        devices = (Device(kind, choice.index or 0, vendor.name, arch=arch),)
    if not devices and device_needed:
        if trouble:
            raise NbkitError(_or_the_cpu(trouble))
        others = dict.fromkeys([*(device.kind for device in machine.devices), "cpu"])
        remedy = message("Use {}.", any_of("device", others))
        if not machine.devices:
            remedy += " " + platforms.how_to_get_a_gpu(machine.runtime)
        raise error("no-device", f"This machine has no {vendor.name}.", remedy)
    return Selection(kind, choice.index, devices, vendor.toolkit_on(machine))


def target_for(machine: Machine, selection: Selection, arch: str | None) -> Target:
    """What to compile for, without asking torch: the architecture named, else the device's."""
    vendor = selection.vendor
    if vendor.arch_pattern is None:
        return Target(selection.kind, vendor.arch_of(None, None))
    if found := arch or selection.arch:
        return Target(selection.kind, found)
    trouble = machine.failed_probe(selection.kind)
    raise error(
        "no-device",
        f"There is no {vendor.name} here to read the architecture from.",
        message("Name it, as in {}.", option("arch", vendor.example_arch)),
        **({"cause": message("{} {}", trouble.summary, trouble.remedy)} if trouble else {}),
    )


def absent(machine: Machine) -> dict[str, str]:
    """For each kind of accelerator that this machine does not offer, why not."""
    reasons: dict[str, str] = {}
    for kind, vendor in VENDORS.items():
        if trouble := machine.failed_probe(kind):
            reasons[kind] = message("{} {}", trouble.summary, trouble.remedy)
        elif kind != "cpu" and not machine.devices_of(kind):
            reasons[kind] = f"No {vendor.name}: there is no {vendor.looks_for} here."
    return reasons


def kinds_here(machine: Machine) -> list[str]:
    """Those with a device, and then those with a toolkit."""
    return [*(device.kind for device in machine.devices), *(kit.kind for kit in machine.toolkits)]


def _kind_with(arch: str, kind: str, machine: Machine) -> str:
    """The device may be elsewhere, so the state of the drivers here does not matter."""
    named = [vendor for vendor in VENDORS.values() if vendor.arch_pattern]
    fitting = [vendor.kind for vendor in named if re.fullmatch(vendor.arch_pattern or "", arch)]
    if kind in fitting:
        return kind
    if kind == "auto" and fitting:  # Hygon's architectures are named like AMD's
        return next((other for other in kinds_here(machine) if other in fitting), fitting[-1])
    summary = f"{arch!r} is not an architecture{'' if kind == 'auto' else f' for {kind}'}."
    examples = ", ".join(f"{vendor.example_arch} for {vendor.kind}" for vendor in named)
    raise error("bad-option", summary, f"Write it as in {examples}.")


def _automatic(machine: Machine, device_needed: bool) -> str:
    kinds = [device.kind for device in machine.devices]
    if machine.runtime == "slurm-login" and not device_needed:
        kinds += [k for k, v in VENDORS.items() if v.dedicated_toolkit and machine.toolkits_of(k)]
    if not kinds and machine.runtime != "slurm-login":
        for kind, vendor in VENDORS.items():
            # A broken driver must not pass for "no device", but containers see their host's bus.
            trouble = machine.failed_probe(kind)
            if trouble and trouble.code not in ("card-out-of-reach", *vendor.harmless):
                raise NbkitError(_or_the_cpu(trouble))
    return next((kind for kind in VENDORS if kind in kinds), "cpu")


def _doubt(machine: Machine) -> Finding | None:
    return _or_the_cpu(machine.findings[0]) if machine.findings else None


def _or_the_cpu(finding: Finding) -> Finding:
    return replace(
        finding,
        remedy=message("{} To do without it, use {}.", finding.remedy, option("device", "cpu")),
    )
