"""Facts about a machine, and the choice of a device on it."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import Any

from nbkit.errors import Finding, error

FORMAT = 1  # of Machine.to_json

DEVICE_KINDS = ("auto", "cpu", "cuda")
_RESERVED_KINDS = ("rocm", "dcu", "npu", "gcu")


@dataclass(frozen=True)
class System:
    os: str
    arch: str
    glibc: str | None
    cpu: str
    cores: int


@dataclass(frozen=True)
class Python:
    version: str
    executable: str
    externally_managed: bool  # PEP 668: pip refuses to install here


@dataclass(frozen=True)
class Device:
    kind: str  # as --device spells it
    index: int
    name: str
    driver: str
    arch: str | None  # "sm_89"; None where the driver is too old to say
    memory_mib: int | None


@dataclass(frozen=True)
class Toolkit:
    name: str
    compiler: str
    version: str | None


@dataclass(frozen=True)
class Machine:
    """All that an install is planned from. As JSON it is also the bug report."""

    runtime: str
    system: System
    python: Python
    packages: dict[str, str]
    torch_build: str | None  # "cpu", "cu128", "rocm6.4"; None without torch
    devices: tuple[Device, ...]
    toolkits: tuple[Toolkit, ...]
    findings: tuple[Finding, ...]  # the probes that failed

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


@dataclass(frozen=True)
class Target:
    """What to compile for. A login node has a target and no card."""

    kind: str
    arch: str


@dataclass(frozen=True)
class DeviceChoice:
    """A parsed --device."""

    kind: str
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> DeviceChoice:
        match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,2}))?", text.strip().lower())
        remedy = f"Use one of {', '.join(DEVICE_KINDS)}; cuda:1 names the second card."
        if match and match[1] in _RESERVED_KINDS:
            raise error("unsupported-device", f"This release cannot use {match[1]}.", remedy)
        if not match or match[1] not in DEVICE_KINDS:
            raise error("bad-option", f"{text!r} is not a device.", remedy)
        return cls(match[1], int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"
