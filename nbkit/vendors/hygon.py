"""Hygon DCU. DTK is Hygon's own ROCm, so torch calls these devices "cuda"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding, error
from nbkit.host import Host
from nbkit.machine import Device, Machine, Toolkit, numbers
from nbkit.vendors import hip, hsa, nvidia, pci
from nbkit.vendors.known import Component
from nbkit.vendors.tools import ask, first_program, search
from nbkit.vendors.vendor import Vendor

DTK_PLACES = ("/opt/dtk*", "/public/software/compiler/rocm/dtk-*")  # the second is on clusters
DOWNLOADS = "https://download.sourcefind.cn:65024/4/main/"  # the file names cannot be computed
DRIVER_TOOLS = "/opt/hyhal/bin"
DRIVER_LIBRARIES = "/opt/hyhal/lib"
LIBRARY_FOLDERS = ("lib", "lib64", "hip/lib")
PCI = r"1d94:\w+ (0380|0b40)"  # 1d94 alone is also the chipset of every Hygon processor

# For when rocminfo cannot say. gfx940 and gfx942, which some guides give, are AMD's MI300.
# Sources: a public DCU set-up guide; gpustack/runtime. The K100's row has only the first.
BY_PCI_ID = {"55b7": ("Z100L", "gfx906"), "62b7": ("K100", "gfx926"), "6210": ("K100_AI", "gfx928")}


def roots(host: Host) -> list[str]:
    found = [root for pattern in DTK_PLACES for root in host.glob(pattern)]
    chosen = host.env.get("ROCM_PATH", "").rstrip("/")
    if chosen and ("dtk" in host.resolve(chosen).lower() or _stated_version(host, chosen)):
        found.insert(0, chosen)
    marks = ("env.sh", "bin/hipcc", "hip/bin/hipcc", ".info/rocm_version")
    real = dict.fromkeys(map(host.resolve, found))  # /opt/dtk is usually a link
    return [root for root in real if any(host.exists(f"{root}/{mark}") for mark in marks)]


def toolkits(host: Host) -> list[Toolkit]:
    found = [_toolkit(host, root) for root in roots(host)]
    return sorted(found, key=lambda toolkit: numbers(toolkit.version), reverse=True)


def best_for(found: Sequence[Toolkit], version: str | None) -> Toolkit | None:
    """The DTK that a torch was built with, else one of the same month, else the first."""
    wanted = numbers(version)
    exact = [toolkit for toolkit in found if numbers(toolkit.version) == wanted]
    near = [toolkit for toolkit in found if numbers(toolkit.version)[:2] == wanted[:2]]
    return next(iter([*exact, *near, *found] if wanted else found), None)


def compiler_toolkit(host: Host) -> Toolkit:
    """The DTK to compile with: torch's, else the one that ROCM_PATH names, else the newest."""
    named = host.resolve(host.env.get("ROCM_PATH") or "/")
    found = sorted((t for t in toolkits(host) if t.compiler), key=lambda t: t.root != named)
    if toolkit := best_for(found, built_with(host.packages().get("torch", ""))):
        return toolkit
    raise error(
        "no-compiler",
        "No DTK with its compiler, hipcc, was found.",
        "Install Hygon's DTK (or load its module), or set ROCM_PATH to where it is.",
        tried=", ".join(filter(None, (host.env.get("ROCM_PATH"), *DTK_PLACES))),
    )


def _toolkit(host: Host, root: str) -> Toolkit:
    version = _stated_version(host, root) or search(r"dtk-?([0-9]+\.[0-9.]*[0-9])", root)
    if version is None and (
        dcc := first_program(host, [f"{root}/llvm/bin/dcc", f"{root}/bin/dcc"])
    ):
        # The compilers' own versions are not DTK's, but they say where they were installed.
        version = search(r"InstalledDir:.*dtk-([0-9.]*[0-9])", ask(host, dcc, "--version").output)
    return Toolkit(
        "dcu",
        "DTK",
        version,
        compiler=first_program(host, [f"{root}/bin/hipcc", f"{root}/hip/bin/hipcc"]),
        root=root,
        script=f"{root}/env.sh" if host.exists(f"{root}/env.sh") else None,
        libraries=tuple(f"{root}/{folder}" for folder in LIBRARY_FOLDERS),
    )


def _stated_version(host: Host, root: str) -> str | None:
    """Despite its name the file holds DTK's version, which is a year and a month."""
    return search(r"^(2[0-9]\.[0-9]{2}[0-9.]*)", host.read(f"{root}/.info/rocm_version"))


def is_likely(host: Host) -> bool:
    """Whether a ROCm tool that does not name its vendor is Hygon's."""
    smi = first_program(host, ["hy-smi", f"{DRIVER_TOOLS}/hy-smi"])
    return bool(roots(host) or host.exists("/dev/mkfd") or smi or pci.matching(host, PCI))


def devices(host: Host) -> list[Device]:
    newest = toolkits(host)[:1] if host.exists("/dev/kfd") else []
    folders = [DRIVER_TOOLS, *(f"{toolkit.root}/bin" for toolkit in newest)]
    activation = "".join(toolkit.activation() for toolkit in newest)
    dcus = hsa.devices(host, "dcu", "dcu" if is_likely(host) else "rocm", folders, activation)
    on_bus = [BY_PCI_ID.get(function[5:9]) for function in pci.matching(host, PCI)]
    if len(set(on_bus)) == 1:  # a job may see only some of the bus's DCUs
        on_bus = on_bus[:1] * len(dcus)
    if len(on_bus) != len(dcus):
        return dcus
    return [
        replace(dcu, name=known[0], arch=known[1]) if known and not dcu.arch else dcu
        for dcu, known in zip(dcus, on_bus)
    ]


def built_with(version: str) -> str | None:
    """The DTK in a wheel's version: 25.04.2 for 2.5.1+das.opt1.dtk25042."""
    found = re.search(r"dtk([0-9]{2})\.?([0-9]{2})([0-9])?", version)
    return ".".join(filter(None, found.groups())) if found else None


def symptoms(machine: Machine) -> Iterator[Finding]:
    torch, build = machine.packages.get("torch"), machine.torch_build or ""
    if torch is None or not machine.devices_of("dcu"):
        return
    toolkit = best_for(machine.toolkits_of("dcu"), build)
    evidence = {"torch": f"{torch}, built for {build}", "toolkit": str(toolkit or "not found")}
    remedy = message("Run {}.", command("install --device dcu"))
    if not build.startswith("dtk"):
        summary = "This torch is not Hygon's build, and no other works on a DCU."
        yield Finding("upstream-torch-on-dcu", summary, remedy, evidence)
    elif toolkit and toolkit.version and numbers(toolkit.version)[:2] != numbers(build)[:2]:
        yield Finding("dtk-mismatch", "torch was built with another DTK.", remedy, evidence)


DRIVER = Component(
    "Hygon's driver",
    "driver-not-mounted",
    "hydmi",
    f"Before Python starts, put {DRIVER_LIBRARIES} on LD_LIBRARY_PATH. In a container, mount it "
    "with `-v /opt/hyhal:/opt/hyhal`.",
    ("/opt/hyhal", "/usr/local/hyhal"),
)
DTK = Component(
    "DTK",
    "toolkit-not-loaded",
    f"galaxyhip|{hip.LIBRARIES}",
    "For a Hygon DCU, install DTK and source its env.sh before Python starts; in a container, also "
    "mount /opt/hyhal.",
)

VENDOR = Vendor(
    "dcu",
    "Hygon DCU",
    "cuda",
    devices,
    toolkits,
    best_toolkit=best_for,
    looks_for="hy-smi, or rocminfo from DTK",
    pci=PCI,
    variables=hip.VARIABLES,
    downloads=DOWNLOADS,
    own_build=lambda version: (dtk := built_with(version)) and f"dtk{dtk}",
    drives=lambda version, host: bool(version.hip) and is_likely(host),
    compiler_toolkit=compiler_toolkit,
    driver_libraries=(DRIVER_LIBRARIES,),
    arch_pattern=hip.ARCH_PATTERN,
    example_arch="gfx906",
    arch_of=hip.arch_of,
    gres="dcu",
    job_setup=hip.job_setup,
    collectives="nccl",  # torch's name for RCCL
    collective_variables=nvidia.nccl_variables,
    symptoms=symptoms,
    errors=hip.ERRORS,
    components=(DRIVER, DTK),
)
