"""The packages that a project will find: those installed, and those that the plan brings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import metadata

from packaging.utils import canonicalize_name

from nbkit.install.fetch import Downloads
from nbkit.install.project.requirements import Need
from nbkit.install.steps import name_of, version_in
from nbkit.install.wheels import meets, requirements_in

_MUST_KEEP_WORKING = ("nbkit-accel", "jupyterlab", "notebook")


class Surroundings:
    def __init__(self, downloads: Downloads, is_dry_run: bool) -> None:
        plan, self.installed = downloads.plan, downloads.installed
        named = {name for step in downloads.steps for name in step.names}
        self.coming = {
            name: wheel
            for name, wheel in downloads.wheels.items()
            if name in named or name not in self.installed
        }
        self.versions = {**self.installed, **{n: wheel.version for n, wheel in self.coming.items()}}
        for wanted in (r for step in plan.steps for r in step.requirements) if is_dry_run else ():
            self.versions[name_of(wanted)] = version_in(wanted)
        self._roots = [*plan.held, *named, *_MUST_KEEP_WORKING]

    def metadata(self, name: str) -> str:
        if name in self.coming:
            return self.coming[name].metadata()
        found = (package.read_text("METADATA") for package in metadata.distributions(name=name))
        return next(found, None) or ""

    def needs_of(self, name: str) -> Iterator[Need]:
        """Those that are met now."""
        for other, wanted in requirements_in(self.metadata(name)).items():
            if meets(self.versions.get(other) or None, wanted):
                yield Need(wanted, f"{name} {self.versions[name]}")

    @cached_property
    def needs(self) -> list[Need]:
        """What torch, the notebook and nbkit require, at any depth. No pin may break these."""
        found, names = list[Need](), [name for name in self._roots if name in self.versions]
        for name in names:  # which grows
            for need in self.needs_of(name):
                found.append(need)
                names += {need.name} - set(names)
        return [need for need in found if need.requirement.specifier]

    def broken_by(self, versions: dict[str, str], besides: Iterable[str]) -> Iterator[Need]:
        """The needs of other installed packages that `versions` no longer meet."""
        for name in sorted(self.installed.keys() - set(map(canonicalize_name, besides))):
            for need in self.needs_of(name):
                if need.name in versions and not meets(versions[need.name], need.requirement):
                    yield need
