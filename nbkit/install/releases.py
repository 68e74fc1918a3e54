"""Which torch releases exist, for which Pythons and in which builds, on Linux.

Sources: each release branch's build matrix in pytorch/test-infra, and torch's files on PyPI.
An unverified row has the builds of the nightly matrix, since its release branch was not seen.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.machine import Machine, numbers

# Arm has no ROCm build, and before torch 2.9 at most one CUDA build that a +cuNNN can name.
_ONE_ARM_BUILD = {(2, 8): ["cu129"], (2, 7): ["cu128"], (2, 6): ["cu126"]}


DEFAULT = (2, 13)  # the line that nbkit is tested on most


@dataclass(frozen=True)
class Release:
    version: str
    builds: str  # on PyTorch's own index, beside "cpu"; oldest first
    on_pypi: str  # the one build there, for x86-64
    pythons: tuple[int, int]  # the first and last minor version of Python 3
    verified: bool = True

    @property
    def line(self) -> tuple[int, int]:
        major, minor, _ = map(int, self.version.split("."))
        return major, minor

    def pypi_build(self, cpu_arch: str) -> str:
        return self.on_pypi if cpu_arch == "x86_64" or self.line >= (2, 11) else "cpu"

    def builds_for(self, cpu_arch: str) -> list[str]:
        builds = self.builds.split()
        if cpu_arch != "x86_64":
            cuda = [build for build in builds if build.startswith("cu")]
            builds = cuda if self.line >= (2, 9) else _ONE_ARM_BUILD.get(self.line, [])
        return ["cpu", *builds]

    def why_not_on(self, machine: Machine, build: str = "cpu") -> str | None:
        (first, last), python, glibc = self.pythons, machine.python.version, machine.system.glibc
        if not (3, first) <= numbers(python)[:2] <= (3, last):
            return f"it is built for Python 3.{first} to 3.{last}, and this is {python}"
        early = machine.system.arch != "x86_64" or build.startswith(("rocm", "cu126"))
        oldest = 28 if self.line >= ((2, 6) if early else (2, 7)) else 17
        if glibc and numbers(glibc) < (2, oldest):
            return f"it needs glibc 2.{oldest}, and this system has {glibc}"
        return None

    def companion(self, package: str) -> str | None:
        """The torchvision or torchaudio that goes with this torch; None leaves it to pip."""
        if self.line > (2, 14):
            return None
        if package == "torchaudio":  # its releases stop at 2.11, which works with later torches
            return self.version if self.line <= (2, 11) else "2.11.0"
        return f"0.{self.line[1] + 15}.{self.version.split('.')[2]}"


RELEASES = (  # newest first; the last patch of each line
    Release("2.16.0", "cu132 rocm10.0", "cu132", (11, 15), verified=False),
    Release("2.15.0", "cu130 cu132 rocm7.14 rocm10.0", "cu132", (11, 15), verified=False),
    Release("2.14.1", "cu126 cu130 cu132 rocm7.2 rocm7.14", "cu130", (10, 14)),
    Release("2.13.0", "cu126 cu130 cu132 rocm7.1 rocm7.2", "cu130", (10, 14)),
    Release("2.12.1", "cu126 cu130 cu132 rocm7.1 rocm7.2", "cu130", (10, 14)),
    Release("2.11.0", "cu126 cu128 cu130 rocm7.1 rocm7.2", "cu130", (10, 14)),
    Release("2.10.0", "cu126 cu128 cu130 rocm7.0 rocm7.1", "cu128", (10, 14)),
    Release("2.9.1", "cu126 cu128 cu130 rocm6.3 rocm6.4", "cu128", (10, 14)),
    Release("2.8.0", "cu126 cu128 cu129 rocm6.3 rocm6.4", "cu128", (9, 13)),
    Release("2.7.1", "cu118 cu126 cu128 rocm6.2.4 rocm6.3", "cu126", (9, 13)),
    Release("2.6.0", "cu118 cu124 cu126 rocm6.1 rocm6.2.4", "cu124", (9, 13)),
    Release("2.5.1", "cu118 cu121 cu124 rocm6.1 rocm6.2", "cu124", (9, 13)),
    Release("2.4.1", "cu118 cu121 cu124 rocm6.0 rocm6.1", "cu121", (8, 12)),
    Release("2.3.1", "cu118 cu121 rocm5.7 rocm6.0", "cu121", (8, 12)),
    Release("2.2.2", "cu118 cu121 rocm5.6 rocm5.7", "cu121", (8, 12)),
    Release("2.1.2", "cu118 cu121 rocm5.5 rocm5.6", "cu121", (8, 11)),
)


def by_preference() -> list[Release]:
    """The default, then older releases, then newer ones."""
    newer = [release for release in reversed(RELEASES) if release.line > DEFAULT]
    return [release for release in RELEASES if release.line <= DEFAULT] + newer


def sdists_for(build: str) -> tuple[str, ...]:
    """What a torch of this build requires that has no wheel.

    From ROCm 7.9, torch requires AMD's `rocm`, which is plain Python and published only as source.
    """
    version = build.removeprefix("rocm")
    if version == build or numbers(version) < (7, 9):
        return ()
    return (f"rocm=={version}.*" if len(numbers(version)) == 2 else f"rocm=={version}",)


def named(version: str) -> Release:
    """The release that --torch names. One newer than the table is taken to be like its newest."""
    match = re.fullmatch(r"([0-9]+)\.([0-9]+)(\.[0-9]+)?", version)
    if not match or (line := (int(match[1]), int(match[2]))) < RELEASES[-1].line:
        raise error(
            "bad-option",
            f"{version!r} is not a torch release that nbkit can install.",
            message(
                "Give 2.1 or later without a build tag, such as 2.13.0; the build follows {}.",
                option("device"),
            ),
        )
    for release in RELEASES:
        if release.line == line:
            return replace(release, version=version) if match[3] else release
    return replace(RELEASES[0], version=version if match[3] else f"{version}.0", pythons=(11, 99))
