"""What goes wrong with DGL's wheels. The bridge gets round nearly all of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from nbkit.display.message import command, message, option
from nbkit.doctor.remedies import USE_THE_BRIDGE
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.vendors.known import KnownError, Refine, doubted

GRAPHBOLT_TORCHES = ("2.0.0", "2.0.1", "2.1.0", "2.1.1", "2.1.2", "2.2.0", "2.2.1")  # of DGL 2.1.0
_DGL = ("dgl", "torch")
_NO_CUDA = "This DGL is a CUDA build, and the CUDA libraries that it needs cannot be found."
_FIND_CUDA = message(
    "{} To keep this build, give torch the same CUDA tag, and before Python starts "
    "`export LD_LIBRARY_PATH=$CUDA_HOME/lib64:$LD_LIBRARY_PATH`.",
    USE_THE_BRIDGE,
)


def symptoms(machine: Machine) -> Iterator[Finding]:
    packages = machine.packages
    dgl, torch = packages.get("dgl", ""), packages.get("torch", "not installed")
    if dgl.startswith("0.1."):
        summary = "pip took a DGL from 2018, because no newer one is built for this Python."
        yield Finding("dgl-ancient", summary, USE_THE_BRIDGE, {"dgl": dgl})
    if dgl.startswith("2.1.0+cu") and torch.split("+")[0] not in GRAPHBOLT_TORCHES:
        summary = f"DGL {dgl} imports only beside torch 2.0.0 to 2.2.1."
        yield Finding("dgl-torch-version", summary, USE_THE_BRIDGE, {"torch": torch})
    if dgl == "2.1.0" and (missing := [n for n in ("pandas", "psutil") if n not in packages]):
        summary, evidence = "DGL imports packages that are not installed.", ", ".join(missing)
        yield Finding("dgl-missing-packages", summary, USE_THE_BRIDGE, {"missing": evidence})
    if dgl and "dgl-ascend" in packages:
        summary = "dgl and dgl-ascend install the same files over each other."
        yield Finding(
            "dgl-twice",
            summary,
            message("Run {}, and install one.", command("uninstall dgl dgl-ascend", "pip")),
        )


def _by_its_build(finding: Finding, machine: Machine) -> Finding:
    if "+cu" not in machine.packages.get("dgl", ""):
        return finding
    return replace(finding, code="dgl-cuda-libraries", summary=_NO_CUDA, remedy=_FIND_CUDA)


def _only_if(package: str, is_at_fault: Callable[[tuple[int, ...]], bool]) -> Refine:
    def refine(finding: Finding, machine: Machine) -> Finding:
        version = machine.packages.get(package)
        if version is None or is_at_fault(numbers(version)):
            return finding
        return doubted(finding, f"{package} is {version}")

    return refine


ERRORS = (
    KnownError(
        "dgl-ancient",
        r"(?s:\A(?=.*/dgl/).*?)(name '\w+' from 'collections'|'collections' has no attribute)",
        "This DGL is too old for Python 3.10 and later. pip takes one from 2018 where it finds no "
        "newer wheel.",
        USE_THE_BRIDGE,
        _DGL,
        refine=_only_if("dgl", lambda version: version < (1,)),
    ),
    KnownError(
        "dgl-post-release-torch",
        r"_pytorch_[\d.]+\.post\d+\.so",
        "DGL looks for a library named after torch's exact version, and this torch's has a .post.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-torch-version",
        r"(Cannot find|Unable to locate the) DGL C\+\+"
        r"|lib(graphbolt|dgl_sparse)_pytorch_\S+ cannot open",
        "DGL ships one library for each torch release that it knew, and has none for this one.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-library-unloadable",
        r"Cannot load (Graphbolt|DGL) C\+\+",
        "One of DGL's compiled libraries did not load, and the message does not say why.",
        USE_THE_BRIDGE,
        _DGL,
        refine=_by_its_build,
        is_symptom=True,
    ),
    KnownError(
        "dgl-torchdata-too-new",
        r"No module named 'torchdata(\.(datapipes|dataloader2))?'",
        "torchdata's datapipes are missing: 0.10 removed them, and DGL 2.1 to 2.3 import them.",
        message(
            "{} For any other program, run {}.",
            USE_THE_BRIDGE,
            command('install "torchdata<0.10"', "pip"),
        ),
        (*_DGL, "torchdata"),
        refine=_only_if("torchdata", lambda version: version >= (0, 10)),
    ),
    KnownError(
        "dgl-torchdata-too-old",
        r"cannot import name '\w+' from 'torch\.utils\.data\.datapipes",
        "This torchdata imports a name that torch has dropped.",
        message(
            "{} To keep this DGL, run {}.",
            USE_THE_BRIDGE,
            command("install torchdata==0.9.0", "pip"),
        ),
        (*_DGL, "torchdata"),
        refine=_only_if("torchdata", lambda version: version < (0, 9)),
    ),
    KnownError(
        "dgl-host",
        r"(HTTP error|Client Error|Could not fetch|NameResolution|Max retries).*data\.dgl\.ai"
        r"|data\.dgl\.ai.*(403|Forbidden|Max retries)",
        "DGL's wheel host refuses, and its domain is reported to have lapsed.",
        message("{} That needs only PyPI.", USE_THE_BRIDGE),
    ),
    KnownError(
        "dgl-cpu-build",
        r"Device API (cuda|gpu) is not enabled",
        "The program asked for a GPU, and a CPU build of DGL knows none without nbkit's bridge.",
        USE_THE_BRIDGE,
        _DGL,
        asks_for_gpu=True,
    ),
    KnownError(
        "dgl-cpu-build",
        r"(distribution found for|requirement) dgl[-_]cu"
        r"|(?s:\A(?=.*to_dgl_context).*?)KeyError: '\w+'",
        "PyPI has only DGL's CPU build, which by itself knows no other device.",
        USE_THE_BRIDGE,
        _DGL,
    ),
    KnownError(
        "dgl-wheel-not-found",
        r"(distribution found for|satisfies the requirement) dgl\S*\+cu",
        "pip found no such CUDA build: -f needs the page of links for that CUDA, not a wheel's "
        "address, and there are builds for Python 3.12 and older only.",
        message(
            "{} {} finds the page, where there is one.", USE_THE_BRIDGE, option("dgl", "native")
        ),
    ),
)
