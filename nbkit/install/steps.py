"""What is asked of an install, and what a plan is made of."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from nbkit.errors import error, without_secrets
from nbkit.host import normalised
from nbkit.install.index import Index
from nbkit.machine import DeviceChoice, Machine, numbers


@dataclass(frozen=True)
class Wheel:
    """A wheel given by its address. Its file name says all that a plan needs."""

    location: str
    name: str
    version: str
    tags: str  # "cp311-cp311-manylinux_2_28_x86_64"

    @classmethod
    def parse(cls, text: str) -> Wheel:
        is_url = re.match(r"(https?|file)://", text)
        location = text if is_url else os.path.abspath(os.path.expanduser(text))
        file = os.path.basename(unquote(urlsplit(text).path) if is_url else text)
        found = re.fullmatch(r"([\w.]+)-([0-9][^-]*)(?:-[0-9][^-]*)?((?:-[^-]+){3})\.whl", file)
        if not found:
            raise error(
                "bad-option",
                f"{without_secrets(text)} is not named like a wheel.",
                "Give the .whl file under the name that its maker gave it.",
            )
        if not is_url and not os.path.isfile(location):
            raise error("bad-option", f"There is no file {location}.", "Check the path.")
        return cls(location, normalised(found[1]), found[2], found[3][1:])

    def require_fit(self, machine: Machine) -> None:
        python, abi, platform = self.tags.split("-")
        ours = "cp{}{}".format(*numbers(machine.python.version))
        wrong_python = abi.startswith("cp") and ours not in python.split(".")
        if wrong_python or not (platform == "any" or machine.system.arch in platform):
            raise error(
                "wheel-does-not-fit",
                f"That {self.name} wheel is for {self.tags}.",
                f"Nothing was changed. It needs one for {ours} and {machine.system.arch}.",
            )


@dataclass(frozen=True)
class Request:
    device: DeviceChoice
    index: Index
    torch: str | None = None
    arch: str | None = None  # of cards that are not here
    wheels: tuple[Wheel, ...] = ()
    paddle: str | None = None  # a version, or "nightly"
    source: str | None = None  # the repository to build Paddle's plug-in, or DGL, from
    elsewhere: bool = False  # the cards are on another machine
    works: bool = False  # what is installed was seen to compute, whatever the tables say
    pypi_only: bool = False  # pip's sources were not asked for, so expect no more than PyPI
    dgl: str | None = None  # "bridge", "native" or "none"; None is the bridge if it can be had
    dgl_index: str | None = None  # where DGL's own CUDA wheels are; giving it is the consent
    dgl_works: bool | None = None  # whether the installed one computes unaided, if it was tried

    def wheel(self, name: str) -> Wheel | None:
        return next((wheel for wheel in self.wheels if wheel.name == name), None)


@dataclass(frozen=True)
class Step:
    """Wheels to get. A requirement may say {name} for the version that an earlier step got."""

    requirements: tuple[str, ...]
    reason: str
    pip_options: tuple[str, ...] = ()
    vendor_only: bool = False  # these names are looked for at pip_options and nowhere else
    source: str | None = None  # built from this repository, not downloaded
    optional: str | None = None  # what goes missing, with a warning, if a step so named fails
    replaces: tuple[str, ...] = ()  # packages of another name that own the same files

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
    return normalised(re.split(r"[^\w.-]", requirement)[0])
