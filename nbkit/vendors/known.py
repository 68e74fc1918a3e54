"""How a kind of error is described to the doctor, and checked against a machine.

A remedy gives `nbkit install` a sentence of its own, which is replaced where that would not help.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from nbkit.display.message import command, filled, message
from nbkit.errors import Finding
from nbkit.machine import Machine, Toolkit

LIBRARY = r"""(?<![^\s'"(`])(?P<library>[^\s'"(`]+\.so[\w.]*)"""
NEW_KERNEL = message(
    "Run {} and choose the kernel that it adds; a restart is not enough.", command("kernel")
)

Refine = Callable[[Finding, Machine], Finding]


@dataclass(frozen=True)
class KnownError:
    code: str
    pattern: str  # its named groups become evidence
    cause: str  # follows from the text alone, since a notebook shows it without a survey
    remedy: str
    shows: tuple[str, ...] = ()  # packages whose versions are evidence
    # Where the message has several causes: the codes of the symptoms that say which it is.
    settled_by: tuple[str, ...] = ()
    refine: Refine = lambda finding, machine: finding  # corrects or sharpens it for a machine
    asks_for_gpu: bool = False  # it is also what a program gets for "cuda" where there is no GPU
    is_symptom: bool = False  # it only wraps another error, so any clue in the text comes first


@dataclass(frozen=True)
class Component:
    """A vendor's driver, toolkit or add-on, for when one of its libraries or modules is missing."""

    name: str
    code: str | None  # of the finding; None for the code that any other library gets
    libraries: str  # matches their names, without "lib" and ".so"
    how_to_get: str
    places: tuple[str, ...] = ()  # globs of the folders where it is usually installed
    modules: tuple[str, ...] = ()


def filled_in(finding: Finding, machine: Machine) -> Finding:
    """Puts the evidence into the remedy's {fields}, each as one word of the shell."""
    words = {name: shlex.quote(value) for name, value in finding.evidence.items()}
    return replace(finding, remedy=filled(finding.remedy, words))


def doubted(finding: Finding, fact: str) -> Finding:
    """For a cause that `fact`, of this machine, rules out here."""
    summary = message(
        "{} But here {}, so the error is from another Python or machine.", finding.summary, fact
    )
    return replace(
        finding, summary=summary, remedy=message("What follows is for that one. {}", finding.remedy)
    )


def toolkit_not_loaded(finding: Finding, machine: Machine, toolkit: Toolkit | None) -> Finding:
    """The finding's own remedy is for a machine that lacks the toolkit."""
    if toolkit is None or not toolkit.root:
        return replace(finding, evidence={**finding.evidence, "toolkit": "none was found here"})
    evidence = {**finding.evidence, "toolkit": f"{toolkit} in {toolkit.root}"}
    folder = f"{toolkit.root}/lib"
    if folder in machine.variables.get("LD_LIBRARY_PATH", ""):
        summary = f"A library of {toolkit} was not found, though its environment is loaded here."
        remedy = (
            "If the error came from a job or another kernel, load the toolkit there too. Otherwise "
            "the toolkit is incomplete, or of another version than the package was built for."
        )
        return Finding(finding.code, summary, remedy, evidence)
    line = (
        toolkit.activation() or f'export LD_LIBRARY_PATH={shlex.quote(folder)}:"$LD_LIBRARY_PATH"'
    )
    remedy = f"In a shell, run this before Python starts:\n{line}"
    if toolkit.activation() and "ipykernel" in machine.packages:
        remedy = message("{} {}", NEW_KERNEL, remedy)
    return replace(finding, remedy=remedy, evidence=evidence)
