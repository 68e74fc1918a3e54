"""Huawei Ascend NPUs and CANN."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Device, Toolkit
from nbkit.vendors.ascend import faults, torch_npu
from nbkit.vendors.ascend.torch_npu import release_key
from nbkit.vendors.tools import ask, first_program, search, table_rows, tool_failure
from nbkit.vendors.vendor import Vendor

SMI_PLACES = ("npu-smi", "/usr/local/bin/npu-smi", "/usr/local/sbin/npu-smi")
DRIVER_FILE = "/usr/local/Ascend/driver/version.info"
BISHENG_FOLDERS = ("bin", "compiler/ccec_compiler/bin", "tools/ccec_compiler/bin")
COMPILES_FROM = "9.0.0"  # what Huawei's examples of compiling an .asc file ask for
FAILURES = (
    (
        "device is used|-8020",
        "device-in-use",
        "Another container holds this NPU. Free it, or map another; reinstalling cannot help.",
    ),
    (
        r"lib\w+\.so.*cannot open",
        "driver-not-loaded",
        "Install the Ascend driver; in a container, mount /usr/local/Ascend/driver.",
    ),
)

# By the Name column. A bare 910B is the first generation, not an Atlas A2.
# Source: gpustack/runtime, detector/ascend.py.
FAMILIES = (
    (r"910B[0-9]", "910b"),
    (r"Ascend910$|910_9", "a3"),
    (r"910", "910"),
    (r"310P", "310p"),
    (r"310B", "310b"),
    (r"950", "950"),
)


def family_of(chip: str) -> str | None:
    return next((family for pattern, family in FAMILIES if re.search(pattern, chip)), None)


def devices(host: Host) -> list[Device]:
    smi = first_program(host, SMI_PLACES)
    if smi is None:
        if host.glob("/dev/davinci[0-9]*"):
            summary = "There is an Ascend NPU, but no npu-smi to describe it."
            raise error("probe-failed", summary, "Put npu-smi on PATH, or mount it.")
        return []
    outcome = ask(host, smi, "info")
    driver = search(r"Version: *(\S+)", outcome.output)
    chips = read_smi(outcome.output, driver or search(r"^Version=(\S+)", host.read(DRIVER_FILE)))
    if not chips:
        raise tool_failure("npu-smi", outcome, FAILURES)
    return chips


def read_smi(text: str, driver: str | None) -> list[Device]:
    """A chip takes two rows, and only the second has a bus address. An A3 card has two chips."""
    rows = [row for row in table_rows(re.split("Process", text)[0]) if len(row) >= 3]
    # A 950's table gives the id and the name a column each.
    rows = [[" ".join(row[:2]), *row[2:]] if len(row) == 4 else row for row in rows]
    chips: list[Device] = []
    for first, second in zip(rows, rows[1:]):
        named = re.fullmatch(r"([0-9]+)\s+(.*[0-9].*)", first[0])
        if not named or not re.fullmatch(r"\w+:\w+:\w+\.\w|NA", second[1]):
            continue
        family = family_of(named[2])
        sizes = re.findall(r"/\s*([0-9]{1,9})", " ".join(second[2:]))  # with HBM, that is last
        memory = int(sizes[-1]) if sizes else None
        chips.append(
            Device("npu", len(chips), named[2], driver, family, memory, {"card": named[1]})
        )
    return chips


def toolkits(host: Host) -> list[Toolkit]:
    """The CANN that the environment names comes first; after it, the newest."""
    named = [host.env.get(name, "") for name in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")]
    bases = ["/usr/local/Ascend", f"{host.env.get('HOME', '')}/Ascend"]
    usual = [f"{base}/{home}" for base in bases for home in ("cann", "ascend-toolkit/latest")]
    usual += [home for base in bases for home in host.glob(f"{base}/cann-*")]
    chosen, others = (
        [found for home in homes if home and (found := _toolkit(host, home.rstrip("/")))]
        for homes in (named, usual)
    )
    others.sort(key=lambda toolkit: release_key(toolkit.version or ""), reverse=True)
    distinct: dict[str | None, Toolkit] = {}
    for toolkit in [*chosen, *others]:
        distinct.setdefault(toolkit.version, toolkit)
    return list(distinct.values())


def toolkit_with_compiler(host: Host) -> Toolkit:
    """The first of `toolkits`. A kernel must be built by the CANN whose runtime will load it."""
    remedy = f"Install the CANN toolkit, {COMPILES_FROM} or newer, and source its set_env.sh."
    cann = next(iter(toolkits(host)), None)
    if cann is None:
        raise error("no-compiler", "There is no CANN to compile the Ascend C kernels.", remedy)
    if cann.version and release_key(cann.version) < release_key(COMPILES_FROM):
        raise error("no-compiler", f"{cann} is too old to compile the Ascend C kernels.", remedy)
    places = [f"{cann.root}/{folder}/bisheng" for folder in BISHENG_FOLDERS]
    places += host.glob("*-linux/ccec_compiler/bin/bisheng", str(cann.root))
    compiler = first_program(host, [*places, "bisheng"])
    if compiler is None:
        raise error("no-compiler", f"{cann} in {cann.root} lacks its compiler, bisheng.", remedy)
    return replace(cann, compiler=compiler)


def _toolkit(host: Host, home: str) -> Toolkit | None:
    infos = [host.read(info) or "" for info in host.glob("*-linux/ascend_*_install.info", home)]
    stated = [search(r"^version=(\S+)", info) for info in infos]
    running = r"^toolkit_running_version=\[[^:\]]*:([^\]]+)\]"  # the release is after the colon
    stated.append(search(running, host.read(f"{home}/version.cfg")))
    scripts = [f"{folder}/set_env.sh" for folder in (home, posixpath.dirname(home))]
    script = next(filter(host.exists, scripts), None)
    version = next(filter(None, stated), None)
    if version is None and not (script and host.exists(home)):
        return None
    arch = search(r"^arch=(\S+)", "\n".join(infos))
    return Toolkit("npu", "CANN", version, root=home, script=script, arch=arch)


VENDOR = Vendor(
    "npu",
    "Ascend NPU",
    "npu",
    devices,
    toolkits,
    looks_for="npu-smi or /dev/davinci0",
    pci=r"19e5:d(100|500|80[0-9])",  # 19e5 alone is also Huawei's network cards and bridges
    variables=("ASCEND_RT_VISIBLE_DEVICES", "TORCH_DEVICE_BACKEND_AUTOLOAD"),
    plugin="torch_npu",
    frameworks=("paddle-custom-npu",),
    needs=torch_npu.CANN_NEEDS,
    compiler_toolkit=toolkit_with_compiler,
    arch_pattern="|".join(family for _, family in FAMILIES),
    example_arch="910b",
    arch_of=lambda npu, index: family_of(npu.get_device_name(index)) or "",
    gres="npu",
    collectives="hccl",
    collective_variables=torch_npu.hccl_variables,
    symptoms=faults.symptoms,
    errors=faults.ERRORS,
    components=faults.COMPONENTS,
)
