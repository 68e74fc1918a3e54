"""Which torch_npu goes with which CANN. Its .postN selects the CANN; the rest is its torch.

Sources: Ascend/pytorch, COMPATIBILITY.en.md; the Pythons are those of its files on PyPI.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from nbkit.machine import numbers

# CANN's Python code imports these and declares none. Source: Ascend/cann-container-image.
CANN_NEEDS = (
    *("attrs", "cython", "decorator", "sympy", "cffi", "pyyaml", "pathlib2", "psutil"),
    *("protobuf", "scipy", "requests", "absl-py"),
)


class Pairing(NamedTuple):
    version: str
    pythons: range  # minor versions of Python 3


def _row(*entries: tuple[str, int, int]) -> list[Pairing]:
    return [Pairing(version, range(first, last + 1)) for version, first, last in entries]


# Huawei's table lists this one under 9.0.0. Its own DGL guide and image pair it with 9.1.0.
FROM_THE_GUIDE = "9.1.0", "2.9.0.post2"
# On PyPI, and newer than Huawei's table. 2.14.0's README names CANN 9.1.0; the rest are inferred.
NEWER_THAN_THE_TABLE = (
    *("2.13.0", "2.14.0", "2.12.0.post3", "2.11.0.post3", "2.10.0.post7", "2.9.0.post9"),
)

# fmt: off
BY_CANN = {  # newest first; within a row, best first
    "9.1.0": _row(("2.9.0.post2", 10, 13), ("2.12.0", 10, 13), ("2.11.0", 10, 13),
                  ("2.10.0.post4", 10, 13), ("2.9.0.post6", 10, 13), ("2.7.1.post8", 9, 13),
                  *((version, 10, 14) for version in NEWER_THAN_THE_TABLE)),
    "9.0.0": _row(("2.10.0.post2", 10, 13), ("2.9.0.post2", 10, 13), ("2.8.0.post4", 9, 13),
                  ("2.7.1.post4", 9, 13)),
    "8.5.0": _row(("2.9.0", 10, 12), ("2.8.0.post2", 9, 12), ("2.7.1.post2", 9, 12),
                  ("2.6.0.post5", 9, 12)),
    "8.3.RC1": _row(("2.8.0", 9, 11), ("2.7.1", 9, 11), ("2.6.0.post3", 9, 11),
                    ("2.1.0.post17", 8, 11)),
    "8.2.RC1": _row(("2.6.0", 9, 11), ("2.5.1.post1", 9, 11), ("2.1.0.post13", 8, 11)),
    "8.1.RC1": _row(("2.5.1", 9, 11), ("2.4.0.post4", 8, 11), ("2.3.1.post6", 8, 11),
                    ("2.1.0.post12", 8, 11)),
    "8.0.0": _row(("2.4.0.post2", 8, 11), ("2.3.1.post4", 8, 11), ("2.1.0.post10", 8, 11)),
    "8.0.RC3": _row(("2.4.0", 8, 11), ("2.3.1.post2", 8, 11), ("2.1.0.post8", 8, 11)),
    "8.0.RC2": _row(("2.3.1", 8, 10), ("2.2.0.post2", 8, 10), ("2.1.0.post6", 8, 10)),
    "8.0.RC1": _row(("2.2.0", 8, 10)),  # its 2.1.0.post4 is not on PyPI
    "7.0.0": _row(("2.1.0", 8, 10)),
    "7.0.RC1": _row(("2.1.0rc1", 8, 10)),
}
# fmt: on


def release_key(version: str) -> tuple[int, ...]:
    """CANN's order: 8.0.RC3 comes before 8.0.0, and 8.5.0.alpha002 counts as 8.5.0."""
    major, minor, last = (*numbers(version), 0, 0, 0)[:3]
    return major, minor, int(not re.match(r"[0-9]+\.[0-9]+\.RC", version.upper())), last


def row_for(cann: str) -> str | None:
    """This CANN's row, or else the nearest: of its own series if there is one, and not newer."""
    key = release_key(cann)
    series = [row for row in BY_CANN if release_key(row)[:2] == key[:2]]
    older = [row for row in series or BY_CANN if release_key(row) <= key]
    return next(iter(older or reversed(series)), None)


def pairings_for(cann: str) -> list[Pairing]:
    """Best first. The guide's exception says nothing about a CANN later than its own."""
    pairings, (guides, exception) = BY_CANN.get(row_for(cann) or "", []), FROM_THE_GUIDE
    is_later = release_key(cann) > release_key(guides)
    return [pairing for pairing in pairings if not (is_later and pairing.version == exception)]


def needs_numpy_1(cann: str) -> bool:
    """CANN 8.2 is known to use names that NumPy 2 removed, and 9.1 is known not to."""
    return release_key(cann)[0] < 9


def hccl_variables(packages: Mapping[str, str]) -> dict[str, str]:
    """By default a failed collective kills the process. Mode 2 only gives up the communicator, but
    the releases from before CANN 8.5 refuse it; their mode 0 leaves the failure to the caller."""
    version = numbers(packages.get("torch-npu"))
    first = [numbers(pairing.version) for pairing in BY_CANN["8.5.0"]]
    takes_2 = version >= max(first) or any(version[:3] == f[:3] and version >= f for f in first)
    return {"HCCL_ASYNC_ERROR_HANDLING": "2" if takes_2 else "0"}
