"""Errors of torch itself, and of the packages that are compiled against it."""

from __future__ import annotations

from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.doctor.remedies import USE_THE_STAND_INS
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.survey import TAKES_NUMPY_2
from nbkit.vendors.known import LIBRARY, KnownError, doubted, filled_in


def _torch_first(finding: Finding, machine: Machine) -> Finding:
    remedy = finding.remedy
    if "torch" not in machine.packages:
        remedy = message("Run {} first, for torch. {}", command("install"), remedy)
    if "companion" in finding.evidence:
        remedy = message("{} To compile the real one instead: {}", USE_THE_STAND_INS, remedy)
    return replace(finding, remedy=remedy)


def _name_the_class(finding: Finding, machine: Machine) -> Finding:
    if name := finding.evidence.get("class"):
        return replace(finding, remedy=finding.remedy.replace("[CLASS]", f"[{name}]"))
    return finding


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
        "static-tls",
        rf"{LIBRARY}: cannot allocate memory in static TLS block",
        "A library that must be loaded early, as libgomp must on Arm, was loaded too late.",
        "Run `export LD_PRELOAD={library}`, and then start Python or Jupyter from that shell.",
        refine=filled_in,
    ),
    KnownError(
        "library-shadowed",
        r"cuDNN version incompatibility",
        "Another cuDNN was loaded in place of the one that came with torch.",
        "Before Python starts, take the other cuDNN's folder out of LD_LIBRARY_PATH.",
        ("torch",),
    ),
    KnownError(
        "weights-only",
        r"(?s:\A(?=(.*?Unsupported global: GLOBAL (?P<class>[\w.]*\w))?).*?)"
        r"Weights only load failed",
        "Since torch 2.6, torch.load refuses any class that you have not allowed, because loading "
        "one can run code from the file.",
        "If the class only holds data, as PyG's and DGL's graphs do, import it and call "
        "`torch.serialization.add_safe_globals([CLASS])` before loading. "
        "`torch.serialization.get_unsafe_globals_in_checkpoint(path)` lists all that a file needs.",
        ("torch",),
        refine=_name_the_class,
    ),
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
        r"operator torchvision::\w+ does not exist",
        "torchvision was built for another torch.",
        message(
            "Run {}, and install it again from the index that torch came from.",
            command("uninstall torchvision", "pip"),
        ),
        ("torch", "torchvision"),
    ),
    KnownError(
        "build-isolation",
        r"(?s:\A(?=.*(pip-build-env|requirements to build|get_requires_for|build backend))"
        r"(?=(.*?(?P<companion>torch[-_](scatter|sparse|cluster|spline)\w*))?).*?)"
        r"No module named 'torch'",
        "The package's setup.py imports torch, and it was built in an isolated environment that "
        "has none.",
        "Add `--no-build-isolation` to that `pip install`, with setuptools and wheel installed.",
        ("torch",),
        refine=_torch_first,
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
