"""NVIDIA GPUs and nvcc."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nbkit.errors import NbkitError, error
from nbkit.host import Host, Outcome
from nbkit.machine import Device, Toolkit, numbers
from nbkit.vendors.nvidia import builds, choice, faults
from nbkit.vendors.tools import ask, first_program, search, table_rows, tool_failure
from nbkit.vendors.vendor import Vendor

SMI_PLACES = ("nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi")
FAILURES = (
    (
        "version mismatch",
        "driver-library-mismatch",
        "The driver was upgraded while the old one is still loaded. Reboot the machine.",
    ),
    (
        "couldn't communicate",
        "driver-not-loaded",
        "Install or load the NVIDIA driver; in a container, start it with `--gpus all`.",
    ),
)


def devices(host: Host) -> list[Device]:
    smi = first_program(host, SMI_PLACES)
    if smi is None:
        return _from_proc(host) or _jetson(host)

    def query(fields: str) -> Outcome:
        return ask(host, smi, f"--query-gpu={fields}", "--format=csv")

    outcome = query("name,driver_version,compute_cap,memory.total")
    if "compute_cap" in outcome.output and outcome.status:  # older drivers lack that field
        outcome = query("name,driver_version,memory.total")
    if "No devices were found" in outcome.output:
        return []
    gpus = read_query(outcome.output)
    if not gpus and outcome.status is not None:
        gpus = read_table(ask(host, smi).output)
    if not gpus:
        raise tool_failure("nvidia-smi", outcome, FAILURES)
    return gpus


def read_query(text: str) -> list[Device]:
    """The GPUs in the output of `nvidia-smi --query-gpu=... --format=csv`."""
    lines = [line for line in text.replace("\0", "").splitlines() if "," in line]
    start = next((n for n, line in enumerate(lines) if line.startswith("name,")), len(lines))
    gpus: list[Device] = []
    for row in csv.DictReader(lines[start:], skipinitialspace=True, quoting=csv.QUOTE_NONE):
        driver = row.get("driver_version") or ""
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", driver):
            continue
        level = re.fullmatch(r"([0-9]+)\.([0-9])", row.get("compute_cap") or "")
        memory = re.match(r"[0-9]{1,9}", row.get("memory.total [MiB]") or "")
        arch = f"sm_{level[1]}{level[2]}" if level else None
        mib = int(memory[0]) if memory else None
        gpus.append(Device("cuda", len(gpus), row["name"], driver, arch, mib))
    return gpus


def read_table(text: str) -> list[Device]:
    """Plain `nvidia-smi`: it cuts names short and has no architecture, so it is a last resort."""
    driver = search(r"(?:Driver|KMD) Version: *([0-9.]+)", text)
    newest_cuda = search(r"CUDA (?:UMD )?Version: *([0-9.]+)", text)
    rows = [row for row in table_rows(text) if len(row) == 3]
    gpus: list[Device] = []
    for first, second in zip(rows, rows[1:]):
        if named := re.fullmatch(r"[0-9]+\s+(.+?)\s+(On|Off|N/A|WDDM|TCC)", first[0]):
            memory = search(r"/\s*([0-9]{1,9})MiB", second[1])
            size, details = int(memory) if memory else None, {"max_cuda": newest_cuda or "unknown"}
            gpus.append(Device("cuda", len(gpus), named[1], driver, None, size, details))
    return gpus


def _from_proc(host: Host) -> list[Device]:
    """Some containers are given the GPU and not the tool."""
    driver = _loaded_driver(host)
    infos = map(host.read, host.glob("/proc/driver/nvidia/gpus/*/information"))
    name = next((search(r"^Model:(.+)$", info) for info in infos), None) or "NVIDIA GPU"
    nodes = host.glob("/dev/nvidia[0-9]*") if driver else []
    return [Device("cuda", index, name, driver) for index in range(len(nodes))]


def _jetson(host: Host) -> list[Device]:
    """Before JetPack 6 there is no nvidia-smi."""
    chip = search(r"nvidia,(tegra[0-9]+)", host.read("/proc/device-tree/compatible"))
    arch = builds.JETSONS.get(chip or "")
    return [Device("cuda", 0, "Tegra GPU", arch=arch)] if arch else []


def _loaded_driver(host: Host) -> str | None:
    version = host.read("/proc/driver/nvidia/version")
    return search(r"^NVRM version:.*?\s([0-9]{3,}(?:\.[0-9]+)+)\s", version)


def driver_version(host: Host) -> str | None:
    """nvidia-smi is slow, and is asked only where /proc does not say, as under WSL."""
    with suppress(NbkitError):
        return _loaded_driver(host) or next((gpu.driver for gpu in devices(host)), None)
    return None


def compilers(host: Host) -> list[str]:
    """Every nvcc here, without running one: the user's own choice first, then the newest."""
    homes = filter(None, (host.env.get("CUDA_HOME"), host.env.get("CUDA_PATH")))
    places = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    places += sorted(host.glob("/usr/local/cuda-*/bin/nvcc"), key=numbers, reverse=True)
    # A kernel may run in a conda environment that was never activated.
    prefixes = filter(None, ("/opt/cuda", host.env.get("CONDA_PREFIX"), sys.prefix))
    places += [f"{prefix}/bin/nvcc" for prefix in prefixes]
    for site in filter(None, sys.path):  # only from CUDA 13 on do NVIDIA's wheels hold an nvcc
        places += reversed(host.glob("nvidia/cu*/bin/nvcc", site))
    distinct: dict[str, str] = {}
    for nvcc in filter(None, map(host.which, places)):
        distinct.setdefault(host.resolve(nvcc), nvcc)
    return list(distinct.values())


def compiler(host: Host) -> str:
    """The first nvcc. It needs no GPU, so this works on a login node."""
    for nvcc in compilers(host):
        return nvcc
    raise error(
        "no-compiler",
        "The CUDA compiler, nvcc, was not found.",
        "Install the CUDA toolkit (or `module load cuda`), or set CUDA_HOME to where it is.",
        tried="CUDA_HOME, CUDA_PATH, PATH, /usr/local/cuda*, CONDA_PREFIX, NVIDIA's wheels",
    )


def toolkits(host: Host) -> list[Toolkit]:
    """One for each version, since the nvcc on PATH is often a script that starts another."""
    distinct: dict[str, Toolkit] = {}
    for nvcc in compilers(host):
        version = search(r" V([0-9.]+)", ask(host, nvcc, "--version").output)
        distinct.setdefault(version or nvcc, Toolkit("cuda", "CUDA", version, nvcc))
    return [*distinct.values(), *choice.nvrtcs(host)]


def _first_nvcc(found: Sequence[Toolkit], torch_build: str | None) -> Toolkit | None:
    """The one that other people's builds use. nbkit's own go by `choice.ranked`."""
    return next((toolkit for toolkit in found if toolkit.name != choice.NVRTC), None)


def job_setup(arch: str | None) -> list[str]:
    return [f"export TORCH_CUDA_ARCH_LIST={builds.capability(arch)}"] if arch else []


def nccl_variables(packages: Mapping[str, str]) -> dict[str, str]:
    """Mode 2 gives up a broken communicator without killing the process."""
    prefix = "TORCH_" if numbers(packages.get("torch", "2.2")) >= (2, 2) else ""
    return {f"{prefix}NCCL_ASYNC_ERROR_HANDLING": "2"}


VENDOR = Vendor(
    "cuda",
    "NVIDIA GPU",
    "cuda",
    devices,
    toolkits,
    best_toolkit=_first_nvcc,
    dedicated_toolkit=False,
    looks_for="NVIDIA driver that lists a GPU",
    pci=r"10de:\w+ 030[02]",
    variables=("CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST"),
    drives=lambda version, host: not version.hip,
    arch_pattern=r"sm_[1-9][0-9]{1,2}",
    example_arch="sm_90",
    arch_of=lambda cuda, index: "sm_{}{}".format(*cuda.get_device_capability(index)),
    has_kernels=builds.has_kernels,
    gres="gpu",
    job_setup=job_setup,
    collectives="nccl",
    collective_variables=nccl_variables,
    symptoms=faults.symptoms,
    errors=faults.ERRORS,
    components=faults.COMPONENTS,
)
