"""Which files of csrc/ make which library."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).with_name("csrc")
DTYPES = ("float32", "float16", "bfloat16")

# The files to compile for each family of kernels, in each folder of csrc/.
FAMILIES = {
    "training": {
        "cpu": ["bpr.cpp", "spmm.cpp", "top_k.cpp", "sampled_softmax.cpp", "sparse_products.cpp"],
        "gpu": ["training.cu"],
    },
    "sum": {"cpu": ["aggregate.cpp"], "gpu": ["aggregate.cu"]},
    "extreme": {"cpu": ["aggregate.cpp"], "gpu": ["aggregate.cu"]},
    "edgewise": {"cpu": ["combine.cpp", "softmax.cpp"], "gpu": ["edgewise.cu"]},
}
OPERATOR_FAMILIES = tuple(family for family in FAMILIES if family != "training")


@dataclass(frozen=True)
class Variant:
    """One library's worth of kernels. A program builds only those that it uses."""

    family: str
    dtype: str = "float32"

    def __str__(self) -> str:
        return self.family if self == TRAINING else f"{self.dtype} {self.family}"

    @property
    def defines(self) -> list[str]:
        if self == TRAINING:
            return []
        return [
            f"-DNB_VALUE={self.dtype.capitalize()}",
            f"-DNB_EXTREME={self.family == 'extreme':d}",
        ]

    def units(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in (*FAMILIES[self.family][folder], "host.cpp")]


TRAINING = Variant("training")


def sources_of(units: list[str]) -> dict[str, str]:
    """These files of csrc/, and all that they include from there."""
    sources, waiting = {}, list(units)
    while waiting:
        name = waiting.pop()
        if name not in sources and (name in units or (SOURCES / name).is_file()):
            sources[name] = (SOURCES / name).read_text(encoding="utf-8")
            for header in re.findall(r'^#include "(.+)"', sources[name], re.MULTILINE):
                waiting.append(posixpath.normpath(posixpath.join(name, "..", header)))
    return sources
