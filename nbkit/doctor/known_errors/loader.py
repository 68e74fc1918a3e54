"""What the dynamic loader says when a library of any package does not load."""

from __future__ import annotations

from dataclasses import replace

from nbkit.display.message import command, message
from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.vendors.known import LIBRARY, KnownError, doubted, filled_in

_FROM_SOURCE = message(
    "build it from source ({})",
    command("install --force-reinstall --no-deps --no-binary NAME NAME", "pip"),
)


def _against_this_glibc(finding: Finding, machine: Machine) -> Finding:
    glibc = machine.system.glibc
    if glibc and numbers(glibc) >= numbers(finding.evidence["needs"]):
        return doubted(finding, f"glibc is {glibc}")
    return replace(finding, evidence={**finding.evidence, "glibc": glibc or "none"})


def _against_this_path(finding: Finding, machine: Machine) -> Finding:
    if path := machine.variables.get("LD_LIBRARY_PATH"):
        return replace(finding, evidence={**finding.evidence, "LD_LIBRARY_PATH": path})
    remedy = message(
        "LD_LIBRARY_PATH is not set here, so the copy may be another wheel's or conda's: "
        "{} lists wheels of the wrong version, and importing torch first loads its own. "
        "If it was set where the error arose: {}",
        command("check", "pip"),
        finding.remedy,
    )
    return replace(finding, remedy=remedy)


# Whichever vendor's or package's library it is, these are the cause.
CAUSES = (
    KnownError(
        "static-tls",
        rf"{LIBRARY}: cannot allocate memory in static TLS block",
        "A library that must be loaded early, as libgomp must on Arm, was loaded too late.",
        "Run `export LD_PRELOAD={library}`, and then start Python or Jupyter from that shell.",
        refine=filled_in,
    ),
    KnownError(
        "glibc-too-old",
        r"version .(?P<needs>GLIBC_[\d.]+)' not found( \(required by (?P<library>[^\s)]+))?",
        "A wheel needs a newer C library, glibc, than the system has.",
        message(
            "Install an older release of that package, or {}. If it is optional, as PyG's "
            "extensions are, uninstall it. Or use a newer system or container.",
            _FROM_SOURCE,
        ),
        refine=_against_this_glibc,
    ),
    KnownError(
        "libstdcxx-too-old",
        rf"({LIBRARY}: )?version .(?P<needs>(GLIBCXX|CXXABI)_[\d.]+)' not found",
        "The libstdc++ that was loaded is older than a package needs.",
        message(
            "In conda, run {}. Before Python starts, put the folder of the newer one "
            "(conda's lib, or a newer GCC's lib64) first on LD_LIBRARY_PATH. Or take the "
            "package and {}.",
            command("install -c conda-forge libstdcxx-ng", "conda"),
            _FROM_SOURCE,
        ),
    ),
)

# Tried last: a vendor or a package may know more about the same words.
LAST = (
    KnownError(
        "library-shadowed",
        r"(undefined symbol: \w+, version|symbol \w+,? version \S+ not defined in file) \S+"
        r"|\.so[\w.]*: version .[\w.]+' not found"
        r"|/(torch/lib|nvidia)/\S+: undefined symbol|cuDNN version incompatibility",
        "Another copy of a library was loaded in place of the one that the package came with.",
        "Before Python starts, take the other copy's folder (often a CUDA toolkit's lib64) out of "
        "LD_LIBRARY_PATH, or put the package's own (such as site-packages/nvidia/NAME/lib) first.",
        ("torch",),
        refine=_against_this_path,
    ),
)
