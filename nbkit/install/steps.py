"""What is asked of an install, and what a plan is made of."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from nbkit.install.index import Index
from nbkit.install.wheels import Wheel as Wheel
from nbkit.machine import DeviceChoice


@dataclass(frozen=True)
class Request:
    device: DeviceChoice
    index: Index
    torch: str | None = None
    arch: str | None = None  # of accelerators that are not here
    wheels: tuple[Wheel, ...] = ()
    paddle: str | None = None  # a version, or "nightly"
    source: str | None = None  # the repository to build Paddle's plug-in, or DGL, from
    elsewhere: bool = False  # the accelerators are on another machine
    works: bool = False  # what is installed was seen to compute, whatever the tables say
    pypi_only: bool = False  # pip's sources were not asked for, so expect no more than PyPI
    dgl: str | None = None  # "bridge", "native" or "none"; None is the bridge where available
    dgl_index: str | None = None  # where DGL's own CUDA wheels are; giving it is the consent
    dgl_autoload: bool = False  # add the hook that turns the bridge on in every Python
    pyg: str | None = None  # one of stacks.pyg's routes; None leaves PyG out
    has_project: bool = False  # a project's requirements follow the plan
    # For the libraries' installed builds that were tried: whether each computes without nbkit.
    working: Mapping[str, bool] = field(default_factory=dict)

    def wheel(self, name: str) -> Wheel | None:
        return next((wheel for wheel in self.wheels if wheel.name == name), None)


class Extra(NamedTuple):
    """Something that an install can do without."""

    title: str
    opt_out: str | None = None  # the option that stops it from being tried


@dataclass(frozen=True)
class Step:
    """Wheels to get. A requirement may say {name} for the version that an earlier step got."""

    requirements: tuple[str, ...]
    reason: str
    pip_options: tuple[str, ...] = ()
    vendor_only: bool = False  # these names are looked for at pip_options and nowhere else
    source: str | None = None  # built from this repository, not downloaded
    optional: Extra | None = None  # what goes missing, with a warning, if one of its steps fails
    replaces: tuple[str, ...] = ()  # packages of another name that own the same files
    sdists: tuple[str, ...] = ()  # dependencies that must first be built into wheels
    make: Callable[[Path], list[Path]] | None = field(default=None, compare=False)  # in a folder

    @property
    def names(self) -> list[str]:
        return [name_of(wanted) for wanted in self.requirements]

    @property
    def alone(self) -> bool:
        """Whether its wheels go in without what they say they require."""
        return "--no-deps" in self.pip_options


@dataclass
class Stack:
    """What one kind of device needs."""

    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    limits: tuple[str, ...] = ()  # constraints on every step, such as "numpy<2"
    torch: str | None = None  # the release that a step installs
    build: str | None = None  # and its build
    plugin: str | None = None  # the version of torch_npu that there will be


def name_of(requirement: str) -> str:
    """The package that a requirement or a wheel's address names."""
    if "/" in requirement:
        return Wheel.parse(requirement).name
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def version_in(requirement: str) -> str:
    """The version that a requirement or a wheel's address names exactly, or an empty string."""
    if "/" in requirement:
        return Wheel.parse(requirement).version
    return requirement.partition("==")[2].lstrip("=")
