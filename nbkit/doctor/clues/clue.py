"""What every kind of clue provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from nbkit.doctor.search import Search
from nbkit.errors import Finding
from nbkit.machine import Machine


@dataclass(frozen=True)
class Clue(ABC):
    """Something that an error names, and that can be looked for."""

    line: str

    @property
    @abstractmethod
    def hint(self) -> str | None:
        """What a notebook says under the error. None if it may be the user's own mistake."""

    def investigate(self, search: Search) -> Finding | None:
        """What the files on this machine prove, if they prove anything."""
        return None

    @abstractmethod
    def infer(self, machine: Machine, search: Search | None) -> Finding | None:
        """What follows otherwise. There is no `search` of a machine that is only described."""
