"""The settings of a run. The defaults are the paper's. This module needs no torch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from nbkit.errors import NbkitError, error

LOSSES = {"bpr": "BPR", "softmax": "Softmax"}  # and what an epoch's line calls each
SAMPLINGS = ("user", "interaction")  # what is drawn uniformly
PRESETS = ("paper", "fast")
COLDEST = 0.025  # below this temperature, a chance of exp(-2 / temperature) is lost in float32

_WHOLE_NUMBERS = {
    "batch": (1, 2**29),
    "recdim": (1, 2**20),
    "layer": (0, 100),
    "epochs": (0, 10**9),
    "seed": (0, 2**64 - 1),
    "negatives": (2, 2**14),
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
    loss: str = "bpr"
    sampling: str = "user"
    negatives: int = 256  # this and the temperature belong to the softmax loss
    temperature: float = 0.12

    def __post_init__(self) -> None:
        for name, (least, most) in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise _bad(name, value, f"a whole number from {least} to {most:,}")
            object.__setattr__(self, name, int(value))
        for name, may_be_zero in (("lr", False), ("decay", True), ("temperature", False)):
            value = getattr(self, name)
            number = float(value) if isinstance(value, Real) else math.nan
            if not (0 < number < math.inf or (may_be_zero and number == 0)):
                raise _bad(name, value, "0 or more" if may_be_zero else "a number above 0")
            object.__setattr__(self, name, number)
        if self.temperature < COLDEST:
            raise _bad("temperature", self.temperature, f"{COLDEST} or more")
        for name, known in (("loss", tuple(LOSSES)), ("sampling", SAMPLINGS)):
            if getattr(self, name) not in known:
                raise _bad(name, getattr(self, name), " or ".join(known))
        if self.loss == "softmax" and self.batch < 2:
            raise _bad("batch", self.batch, "2 or more: a pair's negatives are the others' items")
        object.__setattr__(self, "topks", list_lengths(self.topks))


def settings_for(preset: str, given: Mapping[str, Any], pairs: int = 1, items: int = 1) -> Settings:
    """The preset's settings for so many training pairs and items, but for those `given`.

    A value of None is not given. Leave out the sizes to check the options before reading data.
    """
    if preset not in PRESETS:
        raise _bad("preset", preset, " or ".join(PRESETS))
    chosen = {name: value for name, value in given.items() if value is not None}
    return Settings(**{**(_fast(pairs, items) if preset == "fast" else {}), **chosen})


def _fast(pairs: int, items: int) -> dict[str, Any]:
    """One rule for every data set, chosen on validation by benchmarks/choose_preset.py.

    Each step passes over the whole graph, so an epoch has about 50 however large that is, until
    the batch reaches its limit. The rate is what lets a number move by 0.1 in an epoch.
    """
    group, pairs, items = Settings.negatives, max(pairs, 1), max(items, 1)
    batch = min(math.ceil(pairs / (50 * group)) * group, 2**20)
    return {
        "loss": "softmax",
        "sampling": "interaction",
        "layer": 1,
        "epochs": 20,
        "batch": batch,
        "lr": round(min(max(0.1 * batch / pairs, 0.0005), 0.01), 4),
        "temperature": round(min(max(1.6 / items**0.25, 0.1), 0.3), 2),
    }


def list_lengths(topks: object) -> tuple[int, ...]:
    """`topks` in order, with 20 among them so that every run can be set beside the paper."""
    given: list[Any] = list(topks) if isinstance(topks, (list, tuple, range)) else [topks]
    if not all(isinstance(k, Integral) and 1 <= int(k) < 2**31 for k in given):
        raise _bad("topks", topks, "whole numbers of 1 or more, such as [10, 20]")
    return tuple(sorted({20, *map(int, given)}))


def _bad(name: str, value: object, wanted: str) -> NbkitError:
    return error("bad-option", f"{name} cannot be {value!r}.", f"It must be {wanted}.")
