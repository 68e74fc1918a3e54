"""Errors of torch itself, and of the packages that are compiled against it."""

from __future__ import annotations

import re
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.survey import TAKES_NUMPY_2
from nbkit.vendors.known import LIBRARY, KnownError, doubted, unless_installed

PYG = ("pyg_lib", "torch_scatter", "torch_sparse", "torch_cluster", "torch_spline_conv")


def _rebuild(finding: Finding, machine: Machine) -> Finding:
    text = " ".join(finding.evidence.values()).replace("libpyg", "pyg_lib")
    if package := next((name for name in PYG if name in text.replace("-", "_")), None):
        line, build = numbers(machine.packages.get("torch"))[:2], machine.torch_build or ""
        has_page = len(line) == 2 and re.fullmatch(r"cpu|cu\d+", build)
        page = "/torch-{}.{}.0+{}.html".format(*line, build) if has_page else ""
        wheel = f"Take {package} from this torch's page at https://data.pyg.org/whl, if it has one"
        if page:
            options = f"--force-reinstall --no-deps --no-index -f https://data.pyg.org/whl{page}"
            wheel += message(": {}", command(f"install {package} {options}", "pip"))
        remedy = message(
            "{}. Otherwise run {}: PyG itself runs without it.",
            wheel,
            command(f"uninstall {package}", "pip"),
        )
        return replace(finding, remedy=remedy)
    inside = re.search(r"-packages/(\w+)", finding.evidence.get("library", ""))
    return (
        replace(finding, summary=f"{inside[1]} was built for another torch.") if inside else finding
    )


def _torch_first(finding: Finding, machine: Machine) -> Finding:
    if "torch" in machine.packages:
        return finding
    return replace(
        finding, remedy=message("Run {} first, for torch. {}", command("install"), finding.remedy)
    )


def _against_this_build(finding: Finding, machine: Machine) -> Finding:
    if machine.torch_build in (None, "cpu"):
        return finding
    remedy = "If torch was replaced after Python started, restart Python or the kernel."
    return replace(doubted(finding, f"torch is built for {machine.torch_build}"), remedy=remedy)


def _against_this_numpy(finding: Finding, machine: Machine) -> Finding:
    numpy, torch = machine.packages.get("numpy"), machine.packages.get("torch")
    if numpy is None:
        return replace(
            finding,
            summary="NumPy is not installed.",
            remedy=message("Run {}.", command("install numpy", "pip")),
        )
    if numbers(numpy) < (2,):
        return doubted(finding, f"NumPy is {numpy}")
    if torch and numbers(torch) < TAKES_NUMPY_2:
        return replace(finding, summary=f"torch {torch} cannot use NumPy 2.")
    return finding


def _ninja(finding: Finding, machine: Machine) -> Finding:
    if "ninja" in machine.packages:
        return finding
    return replace(
        finding, remedy=message("Run {}. {}", command("install ninja", "pip"), finding.remedy)
    )


ERRORS = (
    KnownError(
        "torch-cpu-build",
        r"Torch not compiled with CUDA enabled",
        "The program asked for a GPU, and torch is a CPU build.",
        message("Run {}.", command("install")),
        ("torch",),
        refine=_against_this_build,
        asks_for_gpu=True,
    ),
    KnownError(
        "companion-mismatch",
        r"operator torchvision::\w+ does not exist|lib_?torchaudio\S*: undefined symbol",
        "torchvision or torchaudio was built for another torch.",
        "Remove it with `pip uninstall`, and install it again from the index that torch came from.",
        ("torch", "torchvision", "torchaudio"),
    ),
    KnownError(
        "extension-mismatch",
        # The symbol is in one of torch's C++ namespaces, and torch itself is not who lacks it.
        rf"(?<![^\s'\"(])(?!\S*/torch/lib/){LIBRARY}: undefined symbol: "
        r"_Z[A-Z]*(2at|3c10|5torch|6caffe2)"
        r"|PyTorch and \w+ were compiled with different CUDA",
        "A compiled extension was built for another torch.",
        message(
            "Install its wheel for this torch, or build it again: {}.",
            command(
                "install --force-reinstall --no-deps --no-cache-dir --no-build-isolation "
                "--no-binary NAME NAME",
                "pip",
            ),
        ),
        ("torch",),
        refine=_rebuild,
    ),
    KnownError(
        "build-isolation",
        r"(?s:\A(?=.*(pip-build-env|requirements to build|get_requires_for|build backend)).*?)"
        r"No module named 'torch'",
        "The package's setup.py imports torch, and it was built in an isolated environment that "
        "has none.",
        "Add `--no-build-isolation` to that `pip install`, with setuptools and wheel installed.",
        ("torch",),
        refine=_torch_first,
    ),
    KnownError(
        "torch-not-installed",
        r"No module named 'torch'",
        "torch is not installed in the Python that ran this.",
        message("Run {}.", command("install")),
        refine=unless_installed("torch"),
    ),
    KnownError(
        "built-for-numpy-1",
        r"compiled using NumPy 1\.x|Numpy is not available|_ARRAY_API not found",
        "A package that was compiled for NumPy 1, as torch before 2.3 is, cannot use NumPy 2.",
        message(
            "Upgrade that package, or run {}. Then restart Python.",
            command('install "numpy<2"', "pip"),
        ),
        ("numpy", "torch"),
        refine=_against_this_numpy,
    ),
    KnownError(
        "no-ninja",
        r"Ninja is required",
        "torch runs the ninja program, and it is not on this process's PATH.",
        "In Python, run `import os, ninja; os.environ['PATH'] += os.pathsep + ninja.BIN_DIR`.",
        ("ninja",),
        refine=_ninja,
    ),
)
