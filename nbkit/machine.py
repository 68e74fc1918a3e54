"""Facts about a machine, and the choice of a device on it."""

from __future__ import annotations

import dataclasses
import json
import re
import shlex
import typing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Optional

from nbkit.display.message import command, message
from nbkit.errors import Finding, error

FORMAT = 1  # of Machine.to_json

# Optional is spelt out in these classes because Python 3.9 must evaluate their annotations.
# ruff: noqa: UP045


@dataclass(frozen=True)
class System:
    os: str
    arch: str
    glibc: Optional[str]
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
    driver: Optional[str] = None
    arch: Optional[str] = None  # "sm_89", "gfx942", "910b"; None where no tool would say
    memory_mib: Optional[int] = None
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Toolkit:
    kind: str
    name: str
    version: Optional[str]
    compiler: Optional[str] = None
    root: Optional[str] = None
    script: Optional[str] = None  # the vendor's own, which sets its environment up
    libraries: tuple[str, ...] = ()  # what must be on LD_LIBRARY_PATH where there is no script
    arch: Optional[str] = None  # the processor that it says it is for

    def __str__(self) -> str:
        return f"{self.name} {self.version or '(version unknown)'}"

    def activation(self) -> str:
        """Bash that lets the programs after it find the toolkit; empty if they need none.

        The loader reads its paths when a process starts, so no running Python can do this.
        """
        if self.script:
            return f"source {shlex.quote(self.script)}"
        if not self.libraries:
            return ""
        folders = shlex.quote(":".join(self.libraries))
        return (
            f"export ROCM_PATH={shlex.quote(self.root or '')}\n"
            f'export LD_LIBRARY_PATH={folders}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        )


@dataclass(frozen=True)
class Machine:
    """All that an install is planned from. As JSON it is also the bug report."""

    runtime: str
    system: System
    python: Python
    packages: dict[str, str]
    torch_build: Optional[str]  # "cpu", "cu128", "rocm6.4", "dtk25.04.2"; None without torch
    devices: tuple[Device, ...]
    toolkits: tuple[Toolkit, ...]  # best first within a kind
    variables: dict[str, str]  # only those known to steer a device or the loader, so never a token
    findings: tuple[Finding, ...]  # the probes that failed; evidence["device"] says whose

    def devices_of(self, kind: str) -> list[Device]:
        return [device for device in self.devices if device.kind == kind]

    def toolkits_of(self, kind: str) -> list[Toolkit]:
        return [toolkit for toolkit in self.toolkits if toolkit.kind == kind]

    def failed_probe(self, kind: str) -> Finding | None:
        return next((f for f in self.findings if f.evidence.get("device") == kind), None)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def load(cls, path: str) -> Machine:
        """Read what `nbkit info --json` printed."""
        remedy = message(
            "Make it on the machine in question with {}.", command("info --json > machine.json")
        )
        try:
            data = json.loads(Path(path).read_bytes())  # in UTF-8 or, from PowerShell, UTF-16
            if _typed(int, data["format"], "format") > FORMAT:
                raise error("newer-format", f"{path} is from a newer nbkit.", "Upgrade this one.")
            machine: Machine = _typed(cls, data, "the file")
            if len(numbers(machine.python.version)) < 2:
                raise ValueError(f"{machine.python.version!r} is not a version of Python")
            return machine
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as failure:
            summary = f"{path} is not a machine's description."
            raise error("bad-machine-file", summary, remedy, error=repr(failure)) from None


def _typed(kind: Any, value: Any, name: str) -> Any:
    """`value`, from JSON, as the type `kind`. Unknown fields are passed over."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return None if value is None else _typed(arguments[0], value, name)
    if origin is tuple:
        return tuple(_typed(arguments[0], entry, name) for entry in _typed(list, value, name))
    if origin is dict:
        return {key: _typed(str, entry, key) for key, entry in _typed(dict, value, name).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        given, hints = _typed(dict, value, name), typing.get_type_hints(kind)
        return kind(**{key: _typed(hints[key], given[key], key) for key in hints if key in given})
    if not isinstance(value, kind):
        raise TypeError(f"{name} should be of type {kind.__name__}")
    return value


@dataclass(frozen=True)
class Target:
    """What to compile for. A login node has a target and no device."""

    kind: str
    arch: str


@dataclass(frozen=True)
class DeviceChoice:
    """A parsed --device."""

    kind: str
    index: Optional[int] = None

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"


def numbers(version: Optional[str]) -> tuple[int, ...]:
    """The numbers in a version, for comparing. Vendors' versions often break PEP 440."""
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version or ""))


def release_of(version: Optional[str]) -> str:
    """2.9.0 for 2.9.0+cpu and for 2.9.0.post2."""
    found = re.match(r"[0-9]+(\.[0-9]+)*", version or "")
    return found[0] if found else ""
