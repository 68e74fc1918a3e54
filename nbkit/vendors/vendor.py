"""What a vendor provides. No code outside a vendor's own files tests for its name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.utils import canonicalize_name

from nbkit.errors import Finding, NbkitError
from nbkit.host import Host
from nbkit.machine import Device, Machine, Target, Toolkit
from nbkit.vendors.known import Component, KnownError


def _first(toolkits: Sequence[Toolkit], torch_build: str | None) -> Toolkit | None:
    return next(iter(toolkits), None)


@dataclass(frozen=True)
class Vendor:
    kind: str  # as --device spells it
    name: str  # of one device, in a sentence
    torch_device: str

    # Probes. `devices` raises NbkitError where a device may be present and cannot be described.
    devices: Callable[[Host], list[Device]]
    toolkits: Callable[[Host], list[Toolkit]] = lambda host: []  # best first; needs no device
    best_toolkit: Callable[[Sequence[Toolkit], str | None], Toolkit | None] = _first
    # Whether its toolkit is there only for its devices: it is then known by its files alone, and
    # is loaded before anything runs. Otherwise torch's wheels bring their own runtime.
    dedicated_toolkit: bool = True
    looks_for: str = "driver"  # what `devices` finds none of where there is no such device
    pci: str | None = None  # matches "vendor:device class" of its devices on the PCI bus
    variables: tuple[str, ...] = ()  # those that steer it; the first selects devices
    harmless: tuple[str, ...] = ()  # codes of failed probes after which `auto` may take the CPU

    # Packages
    plugin: str | None = None  # the module that teaches torch this device
    paddle_plugin: str | None = None  # the distribution that teaches Paddle
    frameworks: tuple[str, ...] = ()  # other distributions of its own, which no install moves
    needs: tuple[str, ...] = ()  # ordinary packages that its toolkit imports
    downloads: str | None = None  # where its torch or plug-in is, if no index serves it
    # The build's name, from the version of a torch that is the vendor's own.
    own_build: Callable[[str], str | None] = lambda version: None
    # Given `torch.version`: several vendors' builds of torch call their devices "cuda".
    drives: Callable[[Any, Host], bool] = lambda version, host: True

    # Compiling
    compiler_toolkit: Callable[[Host], Toolkit] | None = None  # runs nothing; raises if none
    driver_libraries: tuple[str, ...] = ()  # folders to link against, outside the toolkit
    arch_pattern: str | None = None  # what --arch takes
    example_arch: str | None = None
    # Given torch's module for the device, such as torch.cuda, and an index. Empty if unknown.
    arch_of: Callable[[Any, int | None], str] = lambda module, index: ""
    # Given an architecture and torch's `get_arch_list()`, which is not empty.
    has_kernels: Callable[[str, Sequence[str]], bool] = lambda arch, built_for: True

    # Jobs
    gres: str | None = None  # Slurm's usual name for it
    job_setup: Callable[[str | None], list[str]] = lambda arch: []  # lines of bash
    collectives: str | None = None  # its back end in torch.distributed
    # Given the installed versions: what keeps a failed collective from killing the process.
    collective_variables: Callable[[Mapping[str, str]], dict[str, str]] = lambda packages: {}

    # The doctor
    symptoms: Callable[[Machine], Iterable[Finding]] = lambda machine: ()
    errors: tuple[KnownError, ...] = ()
    components: tuple[Component, ...] = ()

    @property
    def package(self) -> str:
        """The distribution through which torch reaches the device."""
        return canonicalize_name(self.plugin or "torch")

    def toolkit_on(self, machine: Machine) -> Toolkit | None:
        return self.best_toolkit(machine.toolkits_of(self.kind), machine.torch_build)

    def is_on(self, machine: Machine) -> bool:
        """Whether the machine has any of this vendor's hardware or software."""
        kind = self.kind
        found = machine.devices_of(kind) or machine.toolkits_of(kind) or machine.failed_probe(kind)
        return bool(found) or self.depends_on_torch(machine)

    def depends_on_torch(self, machine: Machine) -> bool:
        """Whether replacing the installed torch would break this vendor's stack."""
        has_plugin = self.plugin is not None and self.package in machine.packages
        return has_plugin or bool(self.own_build(machine.packages.get("torch", "")))

    def target(self, module: Any, index: int | None, host: Host) -> Target:
        """What to compile for, for a device that torch sees.

        An old torch may not say. The vendor's tool will then do, if all its devices are alike.
        """
        archs = {self.arch_of(module, index)}
        if archs == {""} and self.arch_pattern:
            with suppress(NbkitError):
                archs = {device.arch or "" for device in self.devices(host)}
        return Target(self.kind, archs.pop() if len(archs) == 1 else "")
