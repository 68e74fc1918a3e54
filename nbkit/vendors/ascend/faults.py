"""What goes wrong with CANN and torch_npu."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding
from nbkit.machine import Machine, Toolkit, numbers, release_of
from nbkit.vendors.ascend import torch_npu
from nbkit.vendors.known import Component, KnownError, doubted, toolkit_not_loaded

_DRIVER_LIBRARIES = "/usr/local/Ascend/driver/lib64/driver"
_GET_CANN = (
    "Install CANN, or set ASCEND_HOME_PATH to where it is, and source its set_env.sh before Python "
    "starts."
)

COMPONENTS = (
    Component(
        "the Ascend driver",
        "driver-not-mounted",
        r"ascend_hal|drvdsmi\w*|dcmi",
        "Install the driver on the host. In a container, mount /usr/local/Ascend/driver, and put "
        f"{_DRIVER_LIBRARIES} on LD_LIBRARY_PATH.",
        ("/usr/local/Ascend/driver",),
    ),
    Component(
        "NNAL",
        "nnal-not-loaded",
        r"atb\w*|asdops",
        "Install NNAL, and `source /usr/local/Ascend/nnal/atb/set_env.sh` before Python starts.",
        ("/usr/local/Ascend/nnal/atb/latest", "~/Ascend/nnal/atb/latest"),
    ),
    Component(
        "CANN",
        "toolkit-not-loaded",
        r"hccl|ascend(?!_hal)\w*|acl\w+|ge_\w+|opapi|nnopbase|msprof\w*|profapi|exe_graph|mmpa",
        _GET_CANN,
        modules=("tbe", "te"),
    ),
)


def symptoms(machine: Machine) -> Iterator[Finding]:
    packages, toolkit = machine.packages, _cann(machine)
    plugin, torch = packages.get("torch-npu"), packages.get("torch", "not installed")
    if plugin is None:
        return
    remedy = message("Run {}.", command("install --device npu"))
    evidence = {"torch": torch, "torch_npu": plugin, "toolkit": str(toolkit or "not found")}
    if release_of(plugin) != release_of(torch):
        yield Finding("plugin-mismatch", "torch_npu is for another torch.", remedy, evidence)
    elif machine.torch_build != "cpu":
        yield Finding("two-accelerators", "torch_npu needs a CPU build of torch.", remedy, evidence)
    if toolkit is None or toolkit.version is None:
        summary = "torch_npu is installed without CANN, so even `import torch` may fail."
        yield Finding(
            "no-toolkit",
            summary,
            message("Install CANN, or {}.", command("uninstall torch_npu", "pip")),
            evidence,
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


def _cann(machine: Machine) -> Toolkit | None:
    return next(iter(machine.toolkits_of("npu")), None)


def _not_loaded(finding: Finding, machine: Machine) -> Finding:
    return toolkit_not_loaded(finding, machine, _cann(machine))


def _name_the_package(finding: Finding, machine: Machine) -> Finding:
    cann, chip = _cann(machine), next((npu.arch for npu in machine.devices_of("npu")), None)
    if not (cann and cann.version and chip):
        return finding
    renamed = torch_npu.release_key(cann.version) >= torch_npu.release_key("8.5.0")
    package = f"Ascend-cann-{chip}-ops" if renamed else f"Ascend-cann-kernels-{chip}"
    evidence = {"chip": chip, "toolkit": str(cann), "look for": f"{package}_{cann.version}"}
    return replace(finding, evidence={**finding.evidence, **evidence})


def _against_this_numpy(finding: Finding, machine: Machine) -> Finding:
    numpy = machine.packages.get("numpy", "2")
    return doubted(finding, f"NumPy is {numpy}") if numbers(numpy) < (2,) else finding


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
        "cann-no-operators",
        r"does not has any binary|AclOpKernelInit failed|Cannot parse json for config file.*/opp/"
        r"|Parse dynamic kernel config fail|aclnn\w+ not in libopapi",
        "CANN's operator package is missing, or is the one for another chip or CANN.",
        "Install the one for this chip and this CANN from hiascend.com: Ascend-cann-kernels-CHIP, "
        "or from CANN 8.5 on, Ascend-cann-CHIP-ops.",
        refine=_name_the_package,
    ),
    KnownError(
        "two-accelerators",
        r"Two accelerators cannot be used at the same time",
        "torch_npu needs torch's CPU build, and this is a CUDA build.",
        message("Run {}.", command("install --device npu")),
        ("torch", "torch-npu"),
    ),
    KnownError(
        "toolkit-not-loaded",
        r"Failed to load the backend extension: torch_npu",
        "torch imports torch_npu by itself, and that failed: most often, for want of CANN's "
        "environment.",
        _GET_CANN,
        ("torch", "torch-npu"),
        settled_by=("plugin-mismatch", "two-accelerators"),
        refine=_not_loaded,
        is_symptom=True,
    ),
    KnownError(
        "cann-numpy-2",
        r"`?np\.float_`? was removed|'numpy' has no attribute 'float_'",
        "CANN, or whatever raised this, uses names that NumPy 2 removed.",
        message("Run {} and restart Python.", command('install "numpy<2"', "pip")),
        ("numpy",),
        refine=_against_this_numpy,
    ),
    KnownError(
        "cann-numpy-2",
        r"AclSetCompileopt.*500001",
        "CANN's operator compiler did not start: most often, because of NumPy 2.",
        message("Run {} and restart Python.", command('install "numpy<2"', "pip")),
        ("numpy",),
        settled_by=("cann-numpy-2", "cann-missing-packages"),
        refine=_against_this_numpy,
    ),
    KnownError(
        "cann-missing-packages",
        r"init env failed|build op model failed|\bE[HC]\d{4}.*import",
        "CANN's operator compiler lacks a Python package that it does not declare.",
        message("Run {}, which adds them.", command("install --device npu")),
        ("decorator", "sympy", "attrs", "psutil"),
        settled_by=("cann-numpy-2", "cann-missing-packages"),
    ),
    KnownError(
        "device-in-use",
        r"dcmi.*(device is used|-8020)",
        "Another container holds this NPU.",
        "Free it or map another, then run `npu-smi info`. Reinstalling cannot help.",
    ),
)
