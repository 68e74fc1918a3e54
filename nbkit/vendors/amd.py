"""AMD cards and ROCm. torch calls them "cuda"."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.machine import Device, Toolkit, numbers
from nbkit.vendors import hsa, hygon, pci
from nbkit.vendors.vendor import TOOL_SECONDS, Vendor, first_program, search

HIPCC_VARIABLES = {"HIP_PLATFORM": "amd"}  # or else hipcc hands over to any nvcc that it finds


def devices(host: Host) -> list[Device]:
    unsigned = "dcu" if hygon.is_likely(host) else "rocm"
    # torch's wheels bring their own ROCm, so often the kernel's list is all that there is.
    archs = _kernel_archs(host) if host.exists("/dev/kfd") else []
    try:
        cards = hsa.cards(host, "rocm", unsigned, ["/opt/rocm/bin"] if archs else [])
    except NbkitError as failure:
        if failure.finding.code == "driver-not-loaded" and not _may_have_a_card(host):
            return []  # the tools came with a compiler, and there is nothing to drive
        if not archs or failure.finding.code != "probe-failed":
            raise
        cards = []
    cards = cards or [Device("rocm", index, "AMD GPU") for index in range(len(archs))]
    if len(cards) != len(archs):
        return cards
    return [replace(card, arch=card.arch or arch) for card, arch in zip(cards, archs)]


def _may_have_a_card(host: Host) -> bool:
    return host.exists("/dev/kfd") or bool(pci.matching(host, r"1002:\w+ (03|12)"))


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
    root = host.resolve(host.env.get("ROCM_PATH") or "/opt/rocm")
    hipcc = first_program(host, [f"{root}/bin/hipcc", f"{root}/hip/bin/hipcc", "hipcc"])
    if root in dtks or (hipcc and host.resolve(hipcc).startswith(dtks)):
        return "", None
    return root, hipcc


def compiler_toolkit(host: Host) -> Toolkit:
    """The ROCm to compile with. Needs no card, and runs no program."""
    _, hipcc = _root_and_hipcc(host)
    if hipcc is None:
        raise error(
            "no-compiler",
            "The HIP compiler, hipcc, was not found.",
            "Install ROCm's HIP SDK (or `module load rocm`), or set ROCM_PATH to where it is.",
            tried=f"{host.env.get('ROCM_PATH') or '/opt/rocm'}/bin/hipcc, hipcc",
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
    said = host.run([hipcc, "--version"], TOOL_SECONDS, HIPCC_VARIABLES).output
    if version := search(r"\brocm?-([0-9]+(?:\.[0-9]+)+)", said):
        return [Toolkit("rocm", "ROCm", version, hipcc)]
    return [Toolkit("rocm", "HIP", hip_version(said), hipcc)]


def hip_version(hipcc_output: str) -> str | None:
    return search(r"^HIP version: ([0-9.]+)", hipcc_output)


VENDOR = Vendor(
    "rocm",
    "AMD card",
    "cuda",
    devices,
    toolkits,
    gres="gpu",
    variables=hygon.VENDOR.variables,
    pci=r"1002:\w+ (0380|1200)",  # accelerators only: most displays are no use to torch
)
