"""A module that Python did not find, or a name that a module lacks."""

from __future__ import annotations

import os
import shlex
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from nbkit.display.message import command, message
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.clues.libraries import to_expose
from nbkit.doctor.remedies import USE_THE_BRIDGE, to_install, to_replace
from nbkit.doctor.search import Search
from nbkit.doctor.trace import Trace, package_of
from nbkit.errors import Finding
from nbkit.machine import Machine
from nbkit.vendors import VENDORS
from nbkit.vendors.known import doubted, toolkit_not_loaded

_MODULE = r"No module named '(?P<module>\w[\w.]*)'"
_NAMES = (
    r"cannot import name '(?P<name>\w+)' from (partially initialized module )?"
    r"'(?P<module>\w[\w.]*)'",
    r"module '(?P<module>\w[\w.]*)' (from '[^']+' )?has no attribute '(?P<name>\w+)'",
)


def find(trace: Trace) -> Iterator[Clue]:
    for pattern in (_MODULE, *_NAMES):
        for line, found in trace.matches(pattern):
            module, name = found["module"], found.groupdict().get("name")
            importer = trace.package_before(found.start(), but=module.partition(".")[0])
            if "/dgl/" in trace.text and not importer and not module.startswith("dgl"):
                importer = "dgl"  # which is often built from source
            if name or "." in module:
                yield MissingPart(line, module, importer, tuple(trace.files), name)
            else:
                yield MissingPackage(line, module, importer)


@dataclass(frozen=True)
class MissingPackage(Clue):
    module: str
    importer: str | None

    @property
    def hint(self) -> str | None:
        is_ours = to_install(self.module) or self.importer == "dgl" or self._toolkit()
        return f"This Python has no {self.module}." if is_ours else None

    def _toolkit(self) -> tuple[str, str, str] | None:
        """The kind of device, the toolkit and how to get it, if the module is a toolkit's own."""
        for kind, vendor in VENDORS.items():
            for component in vendor.components:
                if self.module in component.modules:
                    return kind, component.name, component.how_to_get
        return None

    def investigate(self, search: Search) -> Finding | None:
        for path in search.modules(self.module, search.toolkit_python_folders())[:1]:
            summary = f"{self.module} is part of a toolkit whose environment was not loaded."
            remedy = to_expose(path, search, "PYTHONPATH")
            return Finding(
                "toolkit-not-loaded", summary, remedy, {"error": self.line, "found": path}
            )
        return None

    def infer(self, machine: Machine, search: Search | None) -> Finding:
        module, evidence = self.module, {"error": self.line}
        if toolkit := self._toolkit():
            kind, name, remedy = toolkit
            summary = f"{module} is part of {name}, whose environment was not loaded."
            finding = Finding("toolkit-not-loaded", summary, remedy, evidence)
            return toolkit_not_loaded(finding, machine, VENDORS[kind].toolkit_on(machine))
        code = {"torch": "torch-not-installed", "dgl": "dgl-not-installed"}.get(module)
        if self.importer == "dgl" and not code:
            code = "dgl-missing-packages"
        summary = f"{module} is not installed in the Python that ran this."
        finding = Finding(code or "module-missing", summary, self._how_to_get(search), evidence)
        here = search.modules(module, search.python_path) if search else []
        if here or canonicalize_name(module) in machine.packages:
            python = machine.python.executable
            remedy = (
                f"Run the program with {python}, or install {module} in the Python that ran it."
            )
            return replace(doubted(finding, f"{module} is installed"), remedy=remedy)
        if elsewhere := search and search.modules(module, search.other_python_folders()):
            return replace(
                finding,
                remedy=message("{} Or use the Python that has it.", finding.remedy),
                evidence={**evidence, "another Python has": "\n".join(elsewhere[:3])},
            )
        return finding

    def _how_to_get(self, search: Search | None) -> str:
        if remedy := to_install(self.module):
            return remedy
        if self.importer == "dgl":
            return USE_THE_BRIDGE
        importer = search and search.provider(self.importer)
        if importer and (needed := importer.requirement_on(self.module)):
            line = command(f"install {shlex.quote(str(needed))}", "pip")
            return message("{} requires it. Run {}.", importer, line)
        # A guess could install a stranger's package: sklearn, cv2 and yaml all have other names.
        return (
            f"Install the package that provides {self.module}. Its name on PyPI may be different."
        )


@dataclass(frozen=True)
class MissingPart(Clue):
    """A submodule or a name is missing from a package that was found."""

    module: str
    importer: str | None
    files: tuple[str, ...]
    name: str | None

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def part(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module

    @property
    def hint(self) -> str | None:
        if self.importer and "attribute" not in self.line:
            return f"{self.importer} imports {self.part}, which this {self.package} lacks."
        return None

    def investigate(self, search: Search) -> Finding | None:
        """A file beside the script, or in the working folder, comes before an installed package."""
        if self.package in map(package_of, (self.line, *self.files)):
            return None  # the error shows that the installed one was imported
        beside = [os.path.dirname(os.path.abspath(file)) for file in self.files[:1]]
        folders = [*beside, *filter(None, map(self._folder_above, self.files)), os.getcwd()]
        proper = [sysconfig.get_path("stdlib"), *search.sites]
        local = search.modules(self.package, [f for f in folders if f not in proper])
        installed = search.modules(self.package, proper)
        if not local or not installed or package_of(local[0]):
            return None
        return Finding(
            "module-shadowed",
            f"`import {self.package}` finds {local[0]}, which hides the installed {self.package}.",
            "Rename it, or if it is a source checkout, run the program from another folder. Then "
            "restart Python.",
            {"error": self.line, "hidden": installed[0]},
        )

    def _folder_above(self, file: str) -> str | None:
        above, found, _ = file.partition(f"/{self.package}/")
        return above if found and not package_of(file) else None

    def infer(self, machine: Machine, search: Search | None) -> Finding | None:
        package, evidence = self.package, {"error": self.line}
        is_compiled = not self.name and self.module.rpartition(".")[2].startswith("_")
        if is_compiled and (above := next(filter(None, map(self._folder_above, self.files)), None)):
            return Finding(
                "module-shadowed",
                f"{package} was imported from its source folder, where {self.part} is not built.",
                f"Run the program from another folder than {above}, so that Python finds the "
                f"installed {package}.",
                evidence,
            )
        provider = search.provider(package) if search else None
        importer = search.provider(self.importer) if search else None
        if version := provider.version if provider else machine.packages.get(package):
            evidence[package] = version
        if is_compiled and not self.importer:
            summary = f"{package} lacks its own {self.part}: it is damaged, or for another Python."
            return Finding("module-missing", summary, to_replace(package, machine), evidence)
        if not self.importer:
            return None  # the user's own line, which may only be misspelt
        user = importer or self.importer
        summary = f"{user} uses {self.part}, which this release of {package} does not have."
        remedy = f"Upgrade {self.importer}, or install the {package} that it was written for."
        needed = importer and provider and importer.requirement_on(provider.name)
        if (
            needed
            and provider
            and not needed.specifier.contains(provider.version, prereleases=True)
        ):
            line = command(f"install {shlex.quote(str(needed))}", "pip")
            remedy = message("{} requires {}. Run {}.", user, needed, line)
        elif search and search.modules(package, [sysconfig.get_path("stdlib")]):
            summary = (
                f"{user} uses {self.part}, which Python {machine.python.version} does not have."
            )
            remedy = f"Upgrade {self.importer}, or use the Python that it was written for."
        if self.importer == "dgl":
            remedy = USE_THE_BRIDGE
        return Finding("version-conflict", summary, remedy, evidence)
