"""Errors of PyTorch Geometric's compiled companions."""

from __future__ import annotations

from dataclasses import replace

from nbkit.display.message import message
from nbkit.doctor.remedies import USE_THE_STAND_INS, pyg_wheel_page, to_replace
from nbkit.errors import Finding
from nbkit.machine import Machine
from nbkit.survey import PYG_COMPANIONS
from nbkit.vendors.known import KnownError

_COMPANION = "(?P<package>{})".format("|".join(PYG_COMPANIONS).replace("_", "[-_]"))


def _by_what_is_installed(finding: Finding, machine: Machine) -> Finding:
    name = finding.evidence["package"].replace("_", "-")
    if version := machine.packages.get(name):
        remedy = to_replace(name.replace("-", "_"), machine)
        return replace(finding, remedy=remedy, evidence={**finding.evidence, name: version})
    page = pyg_wheel_page(machine)
    return replace(finding, remedy=message("{} Or take a wheel from {}.", finding.remedy, page))


ERRORS = (
    KnownError(
        "pyg-companion",
        rf"(Failed building wheel for|Failed to build|Could not build wheels for) `?{_COMPANION}",
        "PyPI has only the source of PyG's companions, so pip tried to compile one, and failed.",
        USE_THE_STAND_INS,
        ("torch",),
        refine=_by_what_is_installed,
    ),
    KnownError(
        "pyg-companion",
        rf"(requires|needs) (either |the )?['`]{_COMPANION}",
        "This part of PyG needs a compiled companion, which is not installed or does not load.",
        USE_THE_STAND_INS,
        refine=_by_what_is_installed,
        is_symptom=True,
    ),
    KnownError(
        "pyg-companion",
        rf"No matching distribution found for {_COMPANION}",
        "pip found no build of this companion of PyG for this Python and this torch.",
        USE_THE_STAND_INS,
        ("torch",),
        refine=_by_what_is_installed,
    ),
    KnownError(
        "extension-mismatch",
        rf"PyTorch and {_COMPANION} were compiled with different CUDA",
        "This companion of PyG was built for another CUDA than torch.",
        USE_THE_STAND_INS,
        ("torch",),
        refine=_by_what_is_installed,
    ),
)
