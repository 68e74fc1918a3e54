"""NVIDIA: the cards, nvcc, and which CUDA builds of torch can drive them."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host, Outcome
from nbkit.machine import Device

SMI_SECONDS = 15  # without persistence mode, waking eight cards takes several seconds
SMI_PLACES = ("nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi")

# The oldest Linux driver for each major version of CUDA. Any minor version runs on it.
# Source: astral-sh/uv, crates/uv-torch/src/backend.rs.
OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}

NO_CARD = Finding(
    "no-device",
    "This machine has no NVIDIA card.",
    "Use `--device cpu`. On Colab, choose a GPU under Runtime > Change runtime type.",
)

# nvidia-smi's words, our code, and the remedy.
SMI_FAILURES = (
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
    smi = next(filter(None, map(host.which, SMI_PLACES)), None)
    if smi is None:
        if host.glob("/proc/driver/nvidia/gpus/*") and host.glob("/dev/nvidia[0-9]*"):
            raise error(
                "probe-failed",
                "There is an NVIDIA card, but no nvidia-smi to describe it.",
                "Put nvidia-smi on PATH, or use `--device cpu`.",
            )
        return []

    def query(fields: str) -> Outcome:
        return host.run([smi, f"--query-gpu={fields}", "--format=csv"], SMI_SECONDS)

    outcome = query("name,driver_version,compute_cap,memory.total")
    if "compute_cap" in outcome.output and outcome.status:  # older drivers lack that field
        outcome = query("name,driver_version,memory.total")
    if "No devices were found" in outcome.output:
        return []
    cards = read_query(outcome.output) if outcome.status == 0 else []
    if not cards:
        raise _smi_failure(outcome)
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
        memory = re.match(r"[0-9]+", row.get("memory.total [MiB]") or "")
        arch = f"sm_{level[1]}{level[2]}" if level else None
        mib = int(memory[0]) if memory else None
        cards.append(Device("cuda", len(cards), row["name"], driver, arch, mib))
    return cards


def _smi_failure(outcome: Outcome) -> NbkitError:
    code, remedy = next(
        ((code, remedy) for words, code, remedy in SMI_FAILURES if words in outcome.output),
        ("probe-failed", "Run nvidia-smi yourself, and mend the driver until it lists the card."),
    )
    said = " ".join(outcome.output.split())[:300] if outcome.status is not None else ""
    return error(
        code,
        "nvidia-smi is installed but lists no card.",
        f"{remedy} To go on without the card, use `--device cpu`.",
        said=said or outcome.last_words,
    )


def compiler(host: Host) -> str:
    """nvcc. It needs no card, so this works on a login node."""
    homes = filter(None, (host.env.get("CUDA_HOME"), host.env.get("CUDA_PATH")))
    places = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    for place in places:
        if found := host.which(place):
            return found
    raise error(
        "no-compiler",
        "The CUDA compiler, nvcc, was not found.",
        "Install the CUDA toolkit (or `module load cuda`), or set CUDA_HOME to where it is.",
        tried=", ".join(places),
    )


def built_for(cuda: tuple[int, int], torch: tuple[int, int], cpu_arch: str) -> tuple[int, ...]:
    """The compute capabilities in PyTorch's own wheels, as 10 * major + minor.

    Source: pytorch/pytorch pull requests 175253 and 182849.
    """
    if cpu_arch == "aarch64":
        return (80, 90, *((100, 120) if cuda >= (12, 8) else ()), *((110,) if cuda[0] > 12 else ()))
    if cuda < (12, 0):
        return (37, 50, 60, 70, 75, 80, 86, 90)
    if cuda < (12, 8):
        return (50, 60, 70, 75, 80, 86, 90)
    has_volta = cuda[0] == 12 and (2, 8) <= torch <= (2, 10)
    return (*((70,) if has_volta else ()), 75, 80, 86, 90, 100, 120)


def misfit(
    build: str, torch: tuple[int, int], cards: Sequence[Device], cpu_arch: str
) -> str | None:
    tag = re.fullmatch(r"cu([0-9]+)([0-9])", build)
    if not tag:
        return f"a {build} build cannot use an NVIDIA card"
    cuda = int(tag[1]), int(tag[2])
    oldest = OLDEST_DRIVER.get(cuda[0], "0")
    for card in cards:
        if _numbers(card.driver) < _numbers(oldest):
            return f"{build} needs driver {oldest} or newer, and this one is {card.driver}"
        if card.arch is None:
            continue
        level = int(card.arch.removeprefix("sm_"))
        # Code for X.Y runs on X.Z when Z >= Y.
        if not any(level // 10 * 10 <= at <= level for at in built_for(cuda, torch, cpu_arch)):
            return f"{build} has no kernels for the {card.name} ({card.arch})"
    return None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
