"""One module for each kind of device. None of them imports torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nbkit.host import Host
from nbkit.machine import Device
from nbkit.vendors import cpu, nvidia


@dataclass(frozen=True)
class Vendor:
    toolkit: str
    # These two raise NbkitError with the reason when they cannot answer.
    devices: Callable[[Host], list[Device]]
    compiler: Callable[[Host], str]
    # Why this build of this torch release cannot drive these cards; None if it can.
    misfit: Callable[[str, tuple[int, int], Sequence[Device], str], str | None]


VENDORS = {
    "cpu": Vendor("C++", devices=lambda host: [], compiler=cpu.compiler, misfit=lambda *_: None),
    "cuda": Vendor("CUDA", devices=nvidia.devices, compiler=nvidia.compiler, misfit=nvidia.misfit),
}
