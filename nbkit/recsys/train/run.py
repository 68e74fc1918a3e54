"""When a run stops, where it is kept and who runs it: what changes no step. Needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

from nbkit.errors import error


@dataclass(frozen=True)
class Run:
    patience: int | None = None  # None: watch validation if there is any. 0: never
    knn: bool = True
    out: Path | None = None
    resume: bool = False
    save_every: float = 60  # seconds
    must_save: bool = False  # a command has no model to hand back if the last save fails
    nproc: int | None = None
    torchrun: bool = False  # whether the other ranks have been started already

    def __post_init__(self) -> None:
        if self.patience is not None:
            if not isinstance(self.patience, Integral) or self.patience < 0:
                raise error(
                    "bad-option",
                    f"patience cannot be {self.patience!r}.",
                    "It must be a number of epochs, or 0 for no early stopping.",
                )
            object.__setattr__(self, "patience", int(self.patience))
        if self.nproc is not None:
            if not isinstance(self.nproc, Integral) or self.nproc < 1:
                summary = f"nproc cannot be {self.nproc!r}."
                raise error("bad-option", summary, "It must be a number of processes, 1 or more.")
            object.__setattr__(self, "nproc", int(self.nproc))
        if not (isinstance(self.save_every, (Real, float)) and self.save_every >= 0):
            raise error(
                "bad-option",
                f"save_every cannot be {self.save_every!r}.",
                "It must be a number of seconds, 0 or more.",
            )
        if not isinstance(self.resume, bool) or (self.resume and self.out is None):
            raise error(
                "bad-option",
                "resume is a switch, and continues the run in the file that out names.",
                "Give `--out FILE --resume`; in Python, out=FILE, resume=True.",
            )
