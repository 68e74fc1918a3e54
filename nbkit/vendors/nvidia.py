"""NVIDIA cards and nvcc."""

from __future__ import annotations

import csv
import re

from nbkit.errors import NbkitError, error
from nbkit.host import Host, Outcome
from nbkit.machine import Device, Toolkit
from nbkit.vendors.vendor import Vendor, ask, first_program, search, table_rows, tool_failure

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
        return _from_proc(host)

    def query(fields: str) -> Outcome:
        return ask(host, smi, f"--query-gpu={fields}", "--format=csv")

    outcome = query("name,driver_version,compute_cap,memory.total")
    if "compute_cap" in outcome.output and outcome.status:  # older drivers lack that field
        outcome = query("name,driver_version,memory.total")
    if "No devices were found" in outcome.output:
        return []
    cards = read_query(outcome.output)
    if not cards and outcome.status is not None:
        cards = read_table(ask(host, smi).output)
    if not cards:
        raise tool_failure("nvidia-smi", outcome, FAILURES)
    return cards


def read_query(text: str) -> list[Device]:
    """The cards in the output of `nvidia-smi --query-gpu=... --format=csv`."""
    lines = [line for line in text.replace("\0", "").splitlines() if "," in line]
    start = next((n for n, line in enumerate(lines) if line.startswith("name,")), len(lines))
    cards: list[Device] = []
    for row in csv.DictReader(lines[start:], skipinitialspace=True, quoting=csv.QUOTE_NONE):
        driver = row.get("driver_version") or ""
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", driver):
            continue
        level = re.fullmatch(r"([0-9]+)\.([0-9])", row.get("compute_cap") or "")
        memory = re.match(r"[0-9]{1,9}", row.get("memory.total [MiB]") or "")
        arch = f"sm_{level[1]}{level[2]}" if level else None
        mib = int(memory[0]) if memory else None
        cards.append(Device("cuda", len(cards), row["name"], driver, arch, mib))
    return cards


def read_table(text: str) -> list[Device]:
    """Plain `nvidia-smi`: it cuts names short and has no architecture, so it is a last resort."""
    driver = search(r"(?:Driver|KMD) Version: *([0-9.]+)", text)
    newest_cuda = search(r"CUDA (?:UMD )?Version: *([0-9.]+)", text)
    rows = [row for row in table_rows(text) if len(row) == 3]
    cards: list[Device] = []
    for first, second in zip(rows, rows[1:]):
        if named := re.fullmatch(r"[0-9]+\s+(.+?)\s+(On|Off|N/A|WDDM|TCC)", first[0]):
            memory = search(r"/\s*([0-9]{1,9})MiB", second[1])
            size, details = int(memory) if memory else None, {"max_cuda": newest_cuda or "unknown"}
            cards.append(Device("cuda", len(cards), named[1], driver, None, size, details))
    return cards


def _from_proc(host: Host) -> list[Device]:
    """Some containers are given the card and not the tool."""
    version = host.read("/proc/driver/nvidia/version")
    driver = search(r"^NVRM version:.*?\s([0-9]{3,}(?:\.[0-9]+)+)\s", version)
    infos = map(host.read, host.glob("/proc/driver/nvidia/gpus/*/information"))
    name = next((search(r"^Model:(.+)$", info) for info in infos), None) or "NVIDIA GPU"
    nodes = host.glob("/dev/nvidia[0-9]*") if driver else []
    return [Device("cuda", index, name, driver) for index in range(len(nodes))]


def compiler(host: Host) -> str:
    """nvcc. It needs no card, so this works on a login node."""
    homes = filter(None, (host.env.get("CUDA_HOME"), host.env.get("CUDA_PATH")))
    places = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    if found := first_program(host, places):
        return found
    raise error(
        "no-compiler",
        "The CUDA compiler, nvcc, was not found.",
        "Install the CUDA toolkit (or `module load cuda`), or set CUDA_HOME to where it is.",
        tried=", ".join(places),
    )


def toolkits(host: Host) -> list[Toolkit]:
    try:
        nvcc = compiler(host)
    except NbkitError:
        return []
    return [
        Toolkit("cuda", "CUDA", search(r" V([0-9.]+)", ask(host, nvcc, "--version").output), nvcc)
    ]


VENDOR = Vendor(
    "cuda",
    "NVIDIA card",
    "cuda",
    devices,
    toolkits,
    gres="gpu",
    variables=("CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST"),
    pci=r"10de:\w+ 030[02]",
)
