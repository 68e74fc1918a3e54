"""Fit a project's requirements to this machine.

uv resolves them with the stack's own packages left out. Whenever uv, a build or a trial import
fails because of one pin, that pin is relaxed and uv starts again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from nbkit.display.message import message, option
from nbkit.errors import Finding, error, without_secrets
from nbkit.install.fetch import Downloads
from nbkit.install.pip import UNCHANGED
from nbkit.install.project import stack_names
from nbkit.install.project.requirements import TYPED, Need, Project, Revision
from nbkit.install.project.surroundings import Surroundings
from nbkit.install.project.uv import Answer, Uv
from nbkit.install.project.wheelhouse import Wheelhouse, needs_a_compiler, version_of
from nbkit.install.steps import Stack, name_of, version_in
from nbkit.install.wheels import Wheel, is_version, meets, requirements_in
from nbkit.machine import numbers

_NO_WHEEL = "It has no wheel for this Python and system."
_NEVER = 'sys_platform == "never"'  # how uv is told to leave a package out


class Failure(NamedTuple):
    package: str  # which was being imported
    error: str
    culprits: list[str]  # the packages in the traceback, innermost first


Trial = Callable[[Collection[Wheel], Iterable[str]], Iterable[Failure]]


@dataclass
class Fit:
    """What a project's requirements came to."""

    packages: dict[str, str]  # the versions that are to be installed
    revisions: list[Revision]
    notes: list[str]
    failures: dict[str, Finding] = field(default_factory=dict)  # of packages that do not import


class Fitting:
    """`supply` plans the stack's packages that turn out to be needed, such as torchvision.

    `trial` imports some packages of those that are coming. A dry run has none.
    """

    def __init__(
        self,
        project: Project,
        downloads: Downloads,
        supply: Callable[[set[str]], Stack],
        trial: Trial | None,
    ) -> None:
        self.project, self.downloads, self.supply = project, downloads, supply
        self.pip, self.trial = downloads.pip, trial
        self.around = Surroundings(downloads, is_dry_run=trial is None)
        self.needs = list(project.needs)
        self.aside = set(filter(self._why_set_aside, [*stack_names.known(), *self._names()]))
        self.relaxed: dict[str, str] = {}  # and why
        self.stack_needs = [need for need in self.around.needs if need.name not in self.aside]
        self.preferred = {n: v for n, v in self.around.versions.items() if is_version(v)}
        staying = {n: v for n, v in self.around.installed.items() if n not in self.around.coming}
        sources = _sources(project, downloads.plan.general)
        self.uv = Uv(self.pip, sources, downloads.into, staying)
        self.house = Wheelhouse(downloads, sources)

    def run(self) -> Fit:
        """Unless it is a dry run, `downloads` then holds the project's wheels too."""
        self._build_places()
        for name in self._outgrown_sources(need.requirement for need in self.needs):
            self._relax(name, _NO_WHEEL)
        while True:
            count = self._decisions()
            pins = self._resolve()
            if self._outgrown_sources(pins.values()):
                continue
            wheels = self.house.fetch(pins, self._hashes())
            if self._decisions() > count:
                continue
            needs = [*self.needs, *self.project.constraints, *self._needs_of(pins, wheels)]
            self._relax_misfits(wheels, needs)
            if self._decisions() > count:
                continue
            supplied = self.supply({*pins, *(need.name for need in needs)})
            failures = self._try(wheels, needs, supplied)
            if self._decisions() == count:
                return self._conclude(pins, wheels, needs, supplied, failures)

    def _decisions(self) -> int:
        """It only grows, and has a bound, so the search ends."""
        return len(self.aside) + len(self.relaxed) + len(self.house.unbuildable)

    def _names(self) -> set[str]:
        return {need.name for need in self.needs}

    def _why_set_aside(self, name: str) -> str | None:
        return stack_names.why_set_aside(name, self.around.versions)

    def _relax(self, name: str, reason: str) -> None:
        self.relaxed[name] = reason
        self.pip.steps.log(f"Relaxing the pin on {name}. {reason}", is_news=True)

    def _build_places(self) -> None:
        """A folder or a repository has no name or requirements until it is a wheel."""
        for place, asked_by in self.project.places.items():
            wheel = self.house.build(place)
            extras = re.search(r"\[[\w, -]*\]$", place)
            address = f"{wheel.name}{extras[0] if extras else ''} @ {Path(wheel.location).as_uri()}"
            self.needs.append(Need(Requirement(address), asked_by))
        self.aside |= set(filter(self._why_set_aside, self._names()))

    def _outgrown_sources(self, wanted: Iterable[Requirement]) -> list[str]:
        """The packages that have no wheel for what is `wanted`, and one for a later release.

        From now on they must come as wheels: an old source can take minutes to fail to build.
        """

        def wheel_of(*lines: object) -> str | None:
            pins = self.uv.resolve(lines, ["--no-deps", "--only-binary=:all:"]).pins
            return version_of(next(iter(pins.values()))) if pins else None

        def is_outgrown(pin: Requirement) -> bool:
            lowest = min(numbers(clause.version) for clause in pin.specifier)
            return not wheel_of(pin) and numbers(wheel_of(pin.name)) > lowest

        pins = [
            pin
            for pin in wanted
            if pin.specifier
            and name_of(pin.name) not in {*self.aside, *self.house.wheel_only}
            and not meets(self.preferred.get(name_of(pin.name)), pin)
        ]
        if not pins or wheel_of(*pins):
            return []
        with ThreadPoolExecutor(8) as pool:
            names = [name_of(pin.name) for pin in compress(pins, pool.map(is_outgrown, pins))]
        self.house.wheel_only.update(names)
        return names

    def _resolve(self) -> dict[str, Requirement]:
        """Empty if it has decided something that calls for another try."""
        wanted = [need.requirement for need in self.needs if need.name not in self.aside]
        theirs = (n.requirement for n in self.project.constraints if n.name not in self.relaxed)
        overrides = [f"{name}; {_NEVER}" for name in self.aside]
        for name in self.relaxed:
            extras = {
                e for need in self.needs if need.name == name for e in need.requirement.extras
            }
            overrides.append(f"{name}[{','.join(extras)}]")
        constraints = [*self._limits(), *theirs]
        answer = self.uv.resolve(
            wanted, self.house.binary_options(), constraints, overrides, self.preferred
        )
        if unlisted := set(filter(self._why_set_aside, answer.pins or answer.names)) - self.aside:
            self.aside |= unlisted
        elif answer.pins is not None:
            return answer.pins
        elif answer.unbuildable:
            self.house.give_up_building(answer.unbuildable, answer.output)
        else:
            self._relax_what_is_in_the_way(answer)
        return {}

    def _limits(self) -> list[str]:
        needs = (f"{need.name}{need.requirement.specifier}" for need in self.stack_needs)
        return [*self.downloads.plan.limits, *needs]

    def _relax_what_is_in_the_way(self, answer: Answer) -> None:
        if not answer.is_unsatisfiable:
            remedy = message("{} Fix the cause or choose another {}.", UNCHANGED, option("index"))
            summary = "The requirements could not be resolved."
            raise error("install-failed", summary, remedy, uv=answer.explanation[:600])
        for name, cause in self.house.unbuildable.items():
            if name in answer.names and not self._exists(name):
                raise needs_a_compiler(name, cause)
        disputed = [r for r in answer.disputed if name_of(r.name) not in self.relaxed]
        for wanted in disputed:
            if reason := self._why_impossible(wanted):
                return self._relax(name_of(wanted.name), reason)
        # The pins disagree. That is the project's own fault, unless one of them was relaxed.
        moved = sorted(answer.names & {*self.relaxed, *self.house.wheel_only})
        own = [name_of(r.name) for r in disputed if name_of(r.name) in self._names()]
        if moved and own:
            return self._relax(own[0], f"It conflicts with the {moved[0]} that works here.")
        raise error(
            "unmet-requirements",
            "These requirements cannot be met.",
            message("{} Correct them, or choose another {}.", UNCHANGED, option("index")),
            uv=answer.explanation[:900],
        )

    def _why_impossible(self, wanted: Requirement) -> str | None:
        """None if this pin could be met by itself, or if no other version could be either."""
        name, limits = name_of(wanted.name), self._limits()
        if self._exists(wanted, limits) or not self._exists(name, limits):
            return None
        if not self._exists(wanted):
            return _NO_WHEEL
        for need in self.stack_needs:
            limit = f"{name}{need.requirement.specifier}"
            if need.name == name and not self._exists(wanted, [limit]):
                return f"{need.asked_by} needs {limit}."
        return "This machine's stack needs another version."

    def _exists(self, wanted: object, limits: Iterable[str] = ()) -> bool:
        options = ["--no-deps", *self.house.binary_options()]
        return self.uv.resolve([wanted], options, limits).pins is not None

    def _hashes(self) -> dict[str, tuple[str, ...]]:
        return {n.name: n.hashes for n in self.needs if n.hashes and n.name not in self.relaxed}

    def _needs_of(self, pins: dict[str, Requirement], wheels: dict[str, Wheel]) -> Iterator[Need]:
        for name, pin in pins.items():
            text = wheels[name].metadata() if name in wheels else self.around.metadata(name)
            version = wheels[name].version if name in wheels else version_of(pin)
            for extra in ["", *pin.extras]:
                for wanted in requirements_in(text, {"extra": extra}).values():
                    wanted.marker = None
                    yield Need(wanted, f"{name} {version}")

    def _held_back(self, needs: list[Need]) -> set[str]:
        """The packages that a pin keeps from their newest version."""
        pins = (n for n in needs if re.search(r"<|==|~=", str(n.requirement.specifier)))
        return {need.name for need in pins} - self.relaxed.keys()

    def _relax_misfits(self, wheels: dict[str, Wheel], needs: list[Need]) -> None:
        """Compiled code means what it says about torch and NumPy. Python code seldom does."""
        for name in sorted(self._held_back(needs) & wheels.keys()):
            if any(tag.platform != "any" for tag in wheels[name].tags):
                for other, wanted in requirements_in(wheels[name].metadata()).items():
                    here = self.around.versions.get(other)
                    if other in ("torch", "numpy") and here and not meets(here, wanted):
                        self._relax(name, f"It is compiled for {other}{wanted.specifier}.")

    def _try(self, wheels: dict[str, Wheel], needs: list[Need], supplied: Stack) -> list[Failure]:
        if self.trial is None:
            return []
        for step in supplied.steps:
            self.downloads.add(step)
        coming = Surroundings(self.downloads, is_dry_run=False).coming | wheels
        held_back = self._held_back(needs) & wheels.keys()
        typed = {need.name for need in self.needs if need.asked_by == TYPED}
        tried = sorted((held_back | typed | self.relaxed.keys()) & wheels.keys())
        if tried:
            self.pip.steps.log(f"Trying to import {', '.join(tried)}", is_news=True)
        failures = list(self.trial(coming.values(), tried))
        for failure in failures:
            # What the user typed is the project itself, and another release is another project.
            culprit = next((name for name in failure.culprits if name in held_back - typed), None)
            if culprit and culprit not in self.relaxed:
                self._relax(culprit, f"It does not import here: {failure.error}")
        return failures

    def _conclude(
        self,
        pins: dict[str, Requirement],
        wheels: dict[str, Wheel],
        needs: list[Need],
        supplied: Stack,
        failures: list[Failure],
    ) -> Fit:
        packages = {name: wheel.version for name, wheel in wheels.items()}
        steps = (step for step in supplied.steps if step.optional not in self.downloads.lacking)
        for wanted in (wanted for step in steps for wanted in step.requirements):
            got = self.downloads.wheels.get(name_of(wanted))
            packages[name_of(wanted)] = got.version if got else version_in(wanted)
        versions = {**self.around.versions, **packages}
        revisions = list(self.project.revisions)
        for need in needs:
            reason = self.relaxed.get(need.name) or self._why_set_aside(need.name)
            provider = stack_names.provider_of(need.name)
            version = versions.get(provider)
            is_met = provider == need.name and not need.requirement.url and version is not None
            if reason and not (is_met and meets(version, need.requirement)):
                instead = "nothing" if version is None else f"{provider} {version}".strip()
                asked = without_secrets(str(need.requirement))
                revisions.append(Revision(asked, need.asked_by, instead, reason))
        notes = [
            f"{need.asked_by} needs {need.requirement}, and will have {packages[need.name]}."
            for need in self.around.broken_by(packages, besides=pins)
        ]
        for wheel in wheels.values() if self.trial else ():
            self.downloads.add_resolved(wheel)
        findings = {failure.package: _not_importing(failure) for failure in failures}
        return Fit(packages, list(dict.fromkeys(revisions)), [*supplied.notes, *notes], findings)


def _sources(project: Project, general: tuple[str, ...]) -> list[tuple[str, ...]]:
    """pip's options for where to look. --index outranks the project's own index."""
    if general[:1] == ("--no-index",):
        return [general[:1], general[1:]]
    return [*project.pip_options, *([general] if general else [])]


def _not_importing(failure: Failure) -> Finding:
    return Finding(
        "import-failed",
        f"{failure.package} does not import.",
        "If it needs a package that it does not declare, install again with that one added.",
        {"error": failure.error},
    )
