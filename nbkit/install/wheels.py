"""What a wheel's file name says, and which wheels a machine can use."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import VERSION_PATTERN

from nbkit.errors import error, without_secrets
from nbkit.install.index import is_url
from nbkit.machine import Machine, System, numbers

_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}  # by glibc's minor version


@dataclass(frozen=True)
class Wheel:
    """A wheel given by its address. Its file name says all that a plan needs."""

    location: str
    name: str
    version: str  # as the vendor spelled it: normalising would turn dtk24.04 into dtk24.4
    tags: frozenset[Tag]

    @classmethod
    def parse(cls, location: str) -> Wheel:
        file = os.path.basename(unquote(urlsplit(location).path) if is_url(location) else location)
        try:  # without the local version, which vendors write in ways that PEP 440 forbids
            name, _, _, tags = parse_wheel_filename(re.sub(r"\+[^-]*", "", file))
        except ValueError:
            summary = f"{without_secrets(location)} is not named like a wheel."
            raise error("bad-option", summary, "Give the .whl file its original name.") from None
        return cls(location, name, file.split("-")[1], tags)

    @classmethod
    def find(cls, text: str) -> Wheel:
        """From a URL or a path as the user typed it."""
        wheel = cls.parse(text if is_url(text) else os.path.abspath(os.path.expanduser(text)))
        if not is_url(text) and not os.path.isfile(wheel.location):
            raise error("bad-option", f"There is no file {wheel.location}.", "Check the path.")
        return wheel

    def metadata(self) -> str:
        """Of a wheel on this disk."""
        with zipfile.ZipFile(self.location) as archive:
            files = (f for f in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", f))
            return "".join(archive.read(file).decode(errors="replace") for file in files)

    def require_fit(self, machine: Machine) -> None:
        python, system = numbers(machine.python.version)[:2], machine.system
        ours, where = "cp{}{}".format(*python), platforms(system)
        abis = [ours, f"{ours}t"]  # a Machine does not say whether its Python is free-threaded
        fitting = {tag for abi in abis for tag in cpython_tags(python, [abi], where)}
        if self.tags.isdisjoint({*fitting, *compatible_tags(python, ours, where)}):
            libc = f" with glibc {system.glibc}" if system.glibc else ""
            raise error(
                "wheel-does-not-fit",
                f"That {self.name} wheel is for {' or '.join(sorted(map(str, self.tags)))}.",
                f"Nothing was changed. It needs one for {ours} on {system.os} {system.arch}{libc}.",
            )


def requirements_in(
    metadata: str, there: Mapping[str, str] | None = None
) -> dict[str, Requirement]:
    """What a package needs, by name, here or under the marker variables `there`."""
    found: dict[str, Requirement] = {}
    for line in re.findall(r"(?m)^Requires-Dist: (.+)$", metadata):
        with suppress(ValueError):  # pip cannot read it either
            wanted = Requirement(line.strip())
            if wanted.marker is None or wanted.marker.evaluate({"extra": "", **(there or {})}):
                found[canonicalize_name(wanted.name)] = wanted
    return found


def is_version(text: str) -> bool:
    """Whether PEP 440 allows it."""
    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))


def meets(version: str | None, wanted: Requirement) -> bool:
    """`version` is None for a package that is absent."""
    if version is None or not is_version(version):
        return version is not None and not wanted.specifier
    return wanted.specifier.contains(version, prereleases=True)


def platforms(system: System) -> list[str]:
    """Its platform tags, best first. `packaging` can list only those of the running Linux."""
    if system.os == "Darwin":  # its release is not recorded, so pip has the last word
        return list(mac_platforms((99, 0), system.arch))
    if system.os == "Windows":
        return [f"win_{system.arch.lower()}"]
    names = [] if system.glibc else ["musllinux_1_2", "musllinux_1_1"]
    for minor in range((*numbers(system.glibc), 0, 0)[1], 4, -1):
        names += filter(None, [f"manylinux_2_{minor}", _ALIASES.get(minor)])
    return [f"{name}_{system.arch}" for name in [*names, "linux"]]
