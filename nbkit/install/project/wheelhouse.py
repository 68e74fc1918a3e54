"""Turn what uv chose into wheels: downloaded, or built from source if that needs no compiler."""

from __future__ import annotations

import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from nbkit.display.message import command, message
from nbkit.errors import NbkitError, error, without_secrets
from nbkit.install.fetch import Downloads
from nbkit.install.pip import NO_COMPILERS, UNCHANGED, PipError
from nbkit.install.wheels import Wheel, meets


class Wheelhouse:
    """`sources` are pip's options for where to look. Nothing is fetched twice."""

    def __init__(self, downloads: Downloads, sources: Sequence[tuple[str, ...]]) -> None:
        self.downloads, self.pip = downloads, downloads.pip
        self.sources = [word for source in sources for word in source]
        self.wheel_only: set[str] = set()
        self.unbuildable: dict[str, str] = {}  # and what the build said
        self._fetched: dict[str, Wheel] = {}  # by the line that pip was given

    def binary_options(self) -> list[str]:
        """For pip and uv alike."""
        return [f"--only-binary={name}" for name in {*self.wheel_only, *self.unbuildable}]

    def give_up_building(self, name: str, output: str) -> None:
        if name in self.unbuildable:  # it comes from an address, so there is no other version
            raise needs_a_compiler(name, _cause(output))
        self.unbuildable[name] = _cause(output)

    def build(self, place: str) -> Wheel:
        """From a folder, an archive or an address."""
        if place not in self._fetched:
            try:
                (self._fetched[place],) = self._wheels(["--", place], f"get {place}")
            except PipError as failure:
                if "git clone" in failure.output or "subprocess-exited" not in failure.output:
                    raise
                raise needs_a_compiler(without_secrets(place), _cause(failure.output)) from None
        return self._fetched[place]

    def fetch(
        self, pins: Mapping[str, Requirement], hashes: Mapping[str, Sequence[str]]
    ) -> dict[str, Wheel]:
        """Those that are not installed already. Empty if it has had to give up building one."""
        wheels, lines = {}, {}
        for name, pin in pins.items():
            planned = self.downloads.wheels.get(name)
            if pin.url:
                wheels[name] = self.build(f"{name} @ {pin.url}")
            elif meets(self.downloads.installed.get(name), pin):
                continue
            elif planned and meets(planned.version, pin) and name not in hashes:
                wheels[name] = planned
            else:
                lines[name] = " ".join([f"{name}=={version_of(pin)}", *hashes.get(name, ())])
        missing = {name: line for name, line in lines.items() if line not in self._fetched}
        file = self.pip.scratch / "wanted.txt"
        for is_hashed in (True, False):  # pip takes hashes for all of its lines or for none
            if some := [line for name, line in missing.items() if (name in hashes) == is_hashed]:
                file.write_text("\n".join(some), encoding="utf-8")
                try:
                    got = self._wheels(["--requirement", str(file)], "get the project's packages")
                except PipError as failure:
                    if failure.unbuildable is None or failure.unbuildable not in missing:
                        raise
                    self.give_up_building(failure.unbuildable, failure.output)
                    return {}
                self._fetched |= {missing[wheel.name]: wheel for wheel in got}
        return wheels | {name: self._fetched[line] for name, line in lines.items()}

    def _wheels(self, wanted: list[str], doing: str) -> list[Wheel]:
        folder = tempfile.mkdtemp(dir=self.pip.scratch)
        words = ["wheel", "--no-deps", "--use-pep517", "--wheel-dir", folder, *self.sources]
        self.pip.run([*words, *self.binary_options(), *wanted], doing, UNCHANGED, NO_COMPILERS)
        return [Wheel.parse(str(file)) for file in Path(folder).glob("*.whl")]


def version_of(pin: Requirement) -> str:
    return next((clause.version for clause in pin.specifier), "")


def needs_a_compiler(name: str, cause: str) -> NbkitError:
    return error(
        "unmet-requirements",
        f"{name} has no wheel for this machine, and its source did not build.",
        message(
            "{} nbkit builds with the compilers switched off. If it needs one, run {}, and then "
            "install again.",
            UNCHANGED,
            command(f"install --no-deps {shlex.quote(name)}", "pip"),
        ),
        build=cause,
    )


def _cause(output: str) -> str:
    """The last error that a build printed, leaving out the installer's own remarks."""
    errors = re.findall(r"(?m)^\s*((?:[\w.]*(?:Error|Exception)|error|ERROR|cause): .*)$", output)
    own = (e for e in errors if not re.search(r"subprocess-exited|[Ff]ailed[ -]|generation", e))
    return without_secrets([*errors[:1], *own][-1] if errors else "it failed")[:300]
