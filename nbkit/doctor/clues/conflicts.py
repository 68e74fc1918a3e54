"""Packages whose requirements conflict, in the words of `pip install`, `pip check` and uv."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nbkit.display.message import command, message
from nbkit.doctor.clues.clue import Clue
from nbkit.doctor.search import Search
from nbkit.doctor.trace import Trace
from nbkit.errors import Finding
from nbkit.machine import Machine
from nbkit.survey import frameworks
from nbkit.vendors.known import doubted

_DEMAND = (
    r"(?:(?<![\w.-])(?P<by>[\w.-]+(?: |==)\d\S*) (?:requires|has requirement|depends on)"
    r"|The user requested(?: \(constraint\))?|you require) "
    r"(?P<needs>[\w.-]+(?:\[[\w,]+\])?(?:(?:,| and )?(?:[<>=!~]=|[<>])[\w.*+]*[\w*])+)"
)


def find(trace: Trace) -> Iterator[Conflict]:
    lines, demands = [], []
    for line, found in trace.matches(_DEMAND):
        try:
            demands.append(
                (found["by"] or "your command", Requirement(found["needs"].replace(" and ", ",")))
            )
        except InvalidRequirement:
            continue
        lines.append(line)
    if demands:
        first = canonicalize_name(demands[0][1].name)
        on_it = tuple(demand for demand in demands if canonicalize_name(demand[1].name) == first)
        yield Conflict(lines[0], first, on_it)


@dataclass(frozen=True)
class Conflict(Clue):
    package: str
    demands: tuple[tuple[str, Requirement], ...]  # who asks, and for what

    @property
    def hint(self) -> None:
        return None  # pip's own message says as much

    def infer(self, machine: Machine, search: Search | None) -> Finding:
        package = self.package
        version = (search.host.packages() if search else machine.packages).get(package)
        evidence = {by: f"requires {needed}" for by, needed in self.demands[:6]}
        evidence[f"{package} here"] = version or "not installed"
        unmet = [
            (by, needed)
            for by, needed in self.demands
            if not (version and needed.specifier.contains(version, prereleases=True))
        ]
        by, needed = (unmet or self.demands)[0]
        if len(self.demands) > 1 and len(unmet) < len(self.demands):
            remedy = f"Keep {package} {version}, and change {by} to ask for that release."
        elif package in frameworks() and version:
            remedy = (
                f"Keep {package} {version}, which is built for this machine. In place of {by}, use "
                "a release that is made for it."
            )
        elif len(self.demands) > 1:
            remedy = f"Relax one of these requirements, so that one release of {package} meets all."
        else:
            remedy = message("Run {}.", command(f"install {shlex.quote(str(needed))}", "pip"))
        summary = f"The requirements on {package} are not all met."
        finding = Finding("version-conflict", summary, remedy, evidence)
        return finding if unmet else doubted(finding, f"{package} is {version}")
