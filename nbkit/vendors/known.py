"""How a kind of error is described to the doctor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nbkit.errors import Finding
from nbkit.machine import Machine

UNLOADED = r"\.so[\w.]*: cannot open shared object"
NEW_KERNEL = (
    "Run `nbkit kernel` and choose the kernel that it adds; a restart is not enough. In a shell, "
    "source {} first."
)


@dataclass(frozen=True)
class KnownError:
    code: str
    pattern: str  # its named groups become evidence
    cause: str  # true on any machine, since a notebook shows it without looking at this one
    remedy: str
    shows: tuple[str, ...] = ()  # packages whose versions are evidence
    # Where the message has several causes: the codes of the symptoms that say which it is.
    settled_by: tuple[str, ...] = ()
    # Checks the finding against the machine, and corrects or sharpens it.
    refine: Callable[[Finding, Machine], Finding] = lambda finding, machine: finding
