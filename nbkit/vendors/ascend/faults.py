"""What goes wrong with CANN and torch_npu."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbkit.errors import Finding
from nbkit.machine import Machine, numbers, release_of
from nbkit.vendors.ascend import torch_npu
from nbkit.vendors.known import NEW_KERNEL, UNLOADED, KnownError


def symptoms(machine: Machine) -> Iterator[Finding]:
    packages, toolkit = machine.packages, next(iter(machine.toolkits_of("npu")), None)
    plugin, torch = packages.get("torch-npu"), packages.get("torch", "not installed")
    if plugin is None:
        return
    remedy = "Run `nbkit install --device npu`."
    evidence = {"torch": torch, "torch_npu": plugin, "toolkit": str(toolkit or "not found")}
    if release_of(plugin) != release_of(torch):
        yield Finding("plugin-mismatch", "torch_npu is for another torch.", remedy, evidence)
    elif machine.torch_build != "cpu":
        yield Finding("two-accelerators", "torch_npu needs a CPU build of torch.", remedy, evidence)
    if toolkit is None or toolkit.version is None:
        summary = "torch_npu is installed without CANN, so even `import torch` may fail."
        yield Finding(
            "no-toolkit", summary, "Install CANN, or `pip uninstall torch_npu`.", evidence
        )
        return
    pairings = torch_npu.pairings_for(toolkit.version)
    if plugin not in [pairing.version for pairing in pairings]:
        summary = "Huawei's table does not pair this torch_npu with this CANN. It may still work."
        yield Finding("cann-pairing", summary, remedy, evidence)
    if torch_npu.needs_numpy_1(toolkit.version) and numbers(packages.get("numpy")) >= (2,):
        summary = "CANN 8 uses names that NumPy 2 removed."
        yield Finding("cann-numpy-2", summary, remedy, {"numpy": packages["numpy"]})
    if missing := [name for name in torch_npu.CANN_NEEDS if name not in packages]:
        summary = "CANN imports packages that are not installed."
        yield Finding("cann-missing-packages", summary, remedy, {"missing": ", ".join(missing)})


def _name_the_toolkit(finding: Finding, machine: Machine) -> Finding:
    found = ", ".join(f"{kit} in {kit.root}" for kit in machine.toolkits_of("npu"))
    return replace(finding, evidence={**finding.evidence, "toolkit": found or "none found"})


ERRORS = (
    KnownError(
        "nnal-mismatch",
        r"(nnal|libatb|libtbe_adapter)\S*: undefined symbol",
        "NNAL, an add-on to CANN, does not match CANN's version or torch's C++ ABI.",
        "Install the NNAL of this CANN's version, and `source nnal/atb/set_env.sh --cxx_abi=N`, "
        "with N from `torch.compiled_with_cxx11_abi()`.",
        ("torch", "torch-npu"),
    ),
    KnownError(
        "nnal-not-loaded",
        rf"libatb{UNLOADED}",
        "libatb belongs to NNAL, which has a set-up script of its own.",
        "Before Python starts, `source /usr/local/Ascend/nnal/atb/set_env.sh`.",
    ),
    KnownError(
        "toolkit-not-loaded",
        rf"lib(hccl|ascend\w*|acl\w*|ge_runner|opapi|nnopbase){UNLOADED}",
        "Python was started without CANN's environment, or CANN is not installed.",
        NEW_KERNEL.format("CANN's set_env.sh"),
        ("torch-npu",),
        refine=_name_the_toolkit,
    ),
    KnownError(
        "plugin-mismatch",
        r"torch_npu\S*: undefined symbol",
        "torch_npu was built for another release of torch.",
        "Run `nbkit install --device npu`, which installs the two as a pair.",
        ("torch", "torch-npu"),
    ),
    KnownError(
        "two-accelerators",
        r"Two accelerators cannot be used at the same time",
        "torch_npu needs torch's CPU build, and this is a CUDA build.",
        "Run `nbkit install --device npu`.",
        ("torch", "torch-npu"),
    ),
    KnownError(
        "toolkit-not-loaded",
        r"Failed to load the backend extension: torch_npu",
        "torch imports torch_npu by itself, and that failed: most often, for want of CANN's "
        "environment.",
        NEW_KERNEL.format("CANN's set_env.sh"),
        ("torch", "torch-npu"),
    ),
    KnownError(
        "cann-numpy-2",
        r"AclSetCompileopt.*500001|`?np\.float_`? was removed|'numpy' has no attribute 'float_'",
        "CANN, or whatever raised this, uses names that NumPy 2 removed.",
        'Run `pip install "numpy<2"` and restart; on Ascend, `nbkit install --device npu` does it.',
        ("numpy",),
    ),
    KnownError(
        "cann-missing-packages",
        r"init env failed|build op model failed|No module named '(tbe|te)'|\bE[HC]\d{4}.*import",
        "CANN's operator compiler lacks a Python package that it does not declare.",
        "Run `nbkit install --device npu`, which adds them.",
        ("decorator", "sympy", "attrs", "psutil"),
    ),
    KnownError(
        "device-in-use",
        r"dcmi.*(device is used|-8020)",
        "Another container holds this NPU.",
        "Free it or map another, then run `npu-smi info`. Reinstalling cannot help.",
    ),
)
