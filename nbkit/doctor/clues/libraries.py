"""A shared library that the loader did not find."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbkit.display.message import message
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.remedies import USE_THE_BRIDGE, to_install, to_replace
from nbkit.doctor.search import Search
from nbkit.doctor.trace import Trace, package_of
from nbkit.errors import Finding
from nbkit.machine import Machine
from nbkit.vendors import VENDORS
from nbkit.vendors.known import LIBRARY, NEW_KERNEL, Component, toolkit_not_loaded
from nbkit.vendors.vendor import Vendor

_ELSEWHERE = (
    "Start the job or kernel that failed with the same environment as this Python. Kernels and "
    "batch jobs do not read .bashrc."
)


def find(trace: Trace) -> Iterator[MissingLibrary]:
    for line, found in trace.matches(rf"{LIBRARY}: cannot open shared object"):
        opened = re.search(
            r"(\S+) with error", line
        )  # Paddle names the plug-in that it was loading
        package = package_of(opened[1]) if opened else trace.package_before(found.start())
        if re.search(r"(?i)graphbolt|libdgl", trace.text):  # often quoted without its frames
            package = package or "dgl"
        yield MissingLibrary(line, found["library"], package, opened[1] if opened else "")


@dataclass(frozen=True)
class MissingLibrary(Clue):
    name: str  # or a whole path, where a package asked for its own file
    package: str | None  # that needs it
    needed_by: str

    @property
    def hint(self) -> str:
        owners = self._owners()
        names = " or ".join(dict.fromkeys(component.name for _, component in owners))
        return (
            f"The loader did not find {self.name}{f', which is part of {names}' if names else ''}."
        )

    def investigate(self, search: Search) -> Finding | None:
        if "/" in self.name:
            return None
        owner = self._owner(search.machine)
        code = self._code((owner and owner[1].code) or "library-not-on-path")
        evidence = {"error": self.line}
        if user := search.provider(self.package):
            evidence["needed by"] = str(user)
        if loaded := search.loaded(self.name):
            summary = f"This Python finds {self.name}, so the error is from another environment."
            return Finding(code, summary, _ELSEWHERE, {**evidence, "found": loaded.path})
        if copy := next(search.copies(self.name), None):
            summary = (
                f"{self.name} is on this machine, in a folder that the loader does not search."
            )
            if provider := search.owner(copy.path):
                evidence["provided by"] = str(provider)
            remedy = to_expose(copy.path, search)
            if provider and provider.name == "torch" and self.package != "torch":
                remedy = "Import torch first, which loads that library."
            return Finding(code, summary, remedy, {**evidence, "found": copy.path})
        others = [copy.path for copy in search.copies(self.name, any_version=True)]
        if others and ".so." in self.name:
            summary = (
                f"{self.package or 'The program'} was built for {self.name}, and this machine has "
                "only other versions of that library."
            )
            remedy = message(
                "{} Or install the release of {} that has {}. A link to another version may crash.",
                to_replace(self.package, search.machine),
                owner[1].name if owner else "the library",
                self.name,
            )
            evidence["found"] = "\n".join(others[:3])
            return Finding(self._code("library-version"), summary, remedy, evidence)
        return None

    def infer(self, machine: Machine, search: Search | None) -> Finding:
        evidence = {"error": self.line}
        if "/" in self.name:
            package = package_of(self.name) or self.package
            summary = f"{package or 'The program'} looked for a file of its own, which is missing."
            return Finding("library-missing", summary, to_replace(package, machine), evidence)
        if search:
            evidence["searched"] = "the loader's path, the installed packages and the toolkits"
        if owner := self._owner(machine):
            return self._of_a_vendor(*owner, machine, evidence, was_searched=bool(search))
        if re.match(r"lib(torch|c10)", self.name):
            summary = f"{self.package or 'An extension'} was built for another build of torch."
            remedy = to_replace(self.package, machine)
            if "torch" not in machine.packages:
                summary, remedy = f"{self.name} is part of torch.", to_install("torch") or ""
            evidence["torch"] = machine.packages.get("torch", "not installed")
            return Finding("extension-mismatch", summary, remedy, evidence)
        word = shlex.quote(self.name)
        return Finding(
            "library-missing",
            f"No copy of {self.name} was found on this machine." if search else self.hint,
            f"Install the system package that has it, which `apt-file search {word}` or "
            f"`dnf provides {word}` names. If it is in a folder of your own, put that folder "
            "on LD_LIBRARY_PATH before Python starts.",
            evidence,
        )

    def _of_a_vendor(
        self,
        vendor: Vendor,
        component: Component,
        machine: Machine,
        evidence: dict[str, str],
        was_searched: bool,
    ) -> Finding:
        code = self._code(component.code or "library-missing")
        has_device = bool(machine.devices_of(vendor.kind))
        candidates = [component] if has_device else [each for _, each in self._owners()]
        finding = Finding(code, self.hint, " ".join(c.how_to_get for c in candidates), evidence)
        if code == "dgl-cuda-libraries":
            summary = f"This DGL is a CUDA build. {self.hint}"
            return replace(finding, summary=summary, remedy=USE_THE_BRIDGE)
        if code == "driver-not-mounted" and has_device:
            summary = f"The driver is there, but its {self.name} is not on the loader's path."
            return replace(finding, summary=summary)
        if code == "library-missing" and self.package:
            either = message("{} {}", to_replace(self.package, machine), finding.remedy)
            return replace(finding, remedy=either)
        if code != "toolkit-not-loaded":
            return finding
        toolkit = vendor.toolkit_on(machine)
        if toolkit and toolkit.root and was_searched:
            summary = f"{toolkit} is installed, but no {self.name} was found in it."
            remedy = (
                f"Install the rest of {toolkit}, or the release that the package was built for."
            )
            return Finding(
                "library-missing", summary, remedy, {**evidence, "toolkit": toolkit.root}
            )
        return toolkit_not_loaded(finding, machine, toolkit)

    def _owners(self) -> list[tuple[Vendor, Component]]:
        """By the library's name, or else by the vendor whose plug-in needs it."""
        stem = self.name.removeprefix("lib").partition(".so")[0]
        every = [(vendor, part) for vendor in VENDORS.values() for part in vendor.components]
        named = [(vendor, part) for vendor, part in every if re.fullmatch(part.libraries, stem)]
        return named or [
            (vendor, part)
            for vendor, part in every
            if part.code == "toolkit-not-loaded" and f"-{vendor.kind}.so" in self.needed_by
        ]

    def _owner(self, machine: Machine) -> tuple[Vendor, Component] | None:
        """DTK and ROCm share most names, so the one that is here goes first."""
        return max(self._owners(), key=lambda owner: owner[0].is_on(machine), default=None)

    def _code(self, usual: str) -> str:
        is_cudas = any(component.name == "CUDA" for _, component in self._owners())
        return "dgl-cuda-libraries" if is_cudas and self.package == "dgl" else usual


def to_expose(path: str, search: Search, variable: str = "LD_LIBRARY_PATH") -> str:
    """How to put the folder of `path` on a search path."""
    folder = posixpath.dirname(path)
    line = f'export {variable}={shlex.quote(folder)}"${{{variable}:+:${variable}}}"'
    if script := search.script_for(folder, variable):
        line = f"source {shlex.quote(script)}"
    remedy = f"In a shell, run this before Python or Jupyter starts:\n{line}"
    machine = search.machine
    loaded_by_nbkit = [
        kit.script for vendor in VENDORS.values() if (kit := vendor.toolkit_on(machine))
    ]
    if script and script in loaded_by_nbkit and "ipykernel" in machine.packages:
        return message("{} {}", NEW_KERNEL, remedy)
    return remedy
