"""The settings of a run. The defaults are the paper's. This module needs no torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from nbkit.errors import NbkitError, error

_WHOLE_NUMBERS = {
    "batch": (1, 2**29),
    "recdim": (1, 2**20),
    "layer": (0, 100),
    "epochs": (0, 10**9),
    "seed": (0, 2**64 - 1),
}


@dataclass(frozen=True)
class Settings:
    batch: int = 2048
    recdim: int = 64
    layer: int = 3
    lr: float = 1e-3
    decay: float = 1e-4
    topks: Sequence[int] = (20,)
    epochs: int = 1000
    seed: int = 2020

    def __post_init__(self) -> None:
        for name, (least, most) in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise _bad(name, value, f"a whole number from {least} to {most:,}")
            object.__setattr__(self, name, int(value))
        for name, may_be_zero in (("lr", False), ("decay", True)):
            value = getattr(self, name)
            number = float(value) if isinstance(value, Real) else math.nan
            if not (0 < number < math.inf or (may_be_zero and number == 0)):
                raise _bad(name, value, "0 or more" if may_be_zero else "a number above 0")
            object.__setattr__(self, name, number)
        object.__setattr__(self, "topks", list_lengths(self.topks))


def list_lengths(topks: object) -> tuple[int, ...]:
    """`topks` in order, with 20 among them so that every run can be set beside the paper."""
    given: list[Any] = list(topks) if isinstance(topks, (list, tuple, range)) else [topks]
    if not all(isinstance(k, Integral) and 1 <= int(k) < 2**31 for k in given):
        raise _bad("topks", topks, "whole numbers of 1 or more, such as [10, 20]")
    return tuple(sorted({20, *map(int, given)}))


def _bad(name: str, value: object, wanted: str) -> NbkitError:
    return error("bad-option", f"{name} cannot be {value!r}.", f"It must be {wanted}.")
