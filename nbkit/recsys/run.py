"""When a run stops and where it is kept: the options that change no step. Needs no torch."""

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

    def __post_init__(self) -> None:
        if self.patience is not None:
            if not isinstance(self.patience, Integral) or self.patience < 0:
                raise error(
                    "bad-option",
                    f"patience cannot be {self.patience!r}.",
                    "It must be a number of epochs, or 0 for no early stopping.",
                )
            object.__setattr__(self, "patience", int(self.patience))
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
