"""Download every wheel of a Plan. Nothing is installed or removed here.

`pip download` knows nothing of what is installed, and a vendor's torch may be on no index at all.
So pip is shown an empty placeholder wheel for each package that is already there or on its way.
"""

from __future__ import annotations

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from nbkit.display.message import message, option
from nbkit.display.steps import Steps
from nbkit.errors import NbkitError, error, fall_back
from nbkit.files import replacing
from nbkit.install import sources
from nbkit.install.pip import NO_COMPILERS, UNCHANGED, Pip, PipError
from nbkit.install.plan import Plan
from nbkit.install.steps import Extra, Step, name_of
from nbkit.install.wheels import Wheel, is_version, platforms, requirements_in
from nbkit.machine import Machine, numbers

_PLACEHOLDER = "-0placeholder-py3-none-any.whl"


def download_for(plan: Plan, other: Machine | None, pip: Pip, folder: Path) -> list[str]:
    """Fill `folder` so that the plan can be applied offline. Returns the files' names."""
    if other and any(step.source for step in plan.steps):
        raise error(
            "bad-option",
            "A build from source is for this machine.",
            message("Leave out {}.", option("machine")),
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        downloads = Downloads(plan, pip, folder, {}, other)
        downloads.add_planned()
        while other and (missing := _needed_only_on(other, downloads.wheels)):
            downloads.add(Step(missing, "The other machine's Python needs these.", plan.general))
    except OSError as failure:
        summary = f"{folder} cannot be written: {failure.strerror}."
        raise error(
            "cannot-write",
            summary,
            message("Free some space, or give {} another folder.", option("download")),
        ) from None
    return sorted(Path(wheel.location).name for wheel in downloads.wheels.values())


def _needed_only_on(other: Machine, got: Mapping[str, Wheel]) -> tuple[str, ...]:
    """pip evaluates conditions such as python_version < "3.10" for the Python that runs it."""
    there = {
        "python_version": _python_of(other),
        "python_full_version": other.python.version,
        "platform_machine": other.system.arch,
        "platform_system": other.system.os,
    }
    missing = set()
    for wheel in got.values():
        text = wheel.metadata()
        here = requirements_in(text)
        for name, wanted in requirements_in(text, there).items():
            if name not in {*here, *got, *other.packages}:
                missing.add(f"{name}{wanted.specifier}")
    return tuple(sorted(missing))


class Downloads:
    """Wheels gathered in the folder `into`. `other` is their machine, where it is not this one."""

    def __init__(
        self,
        plan: Plan,
        pip: Pip,
        into: Path,
        installed: Mapping[str, str],
        other: Machine | None = None,
    ) -> None:
        self.plan, self.pip, self.into = plan, pip, into
        self.installed, self.other = installed, other
        self.wheels: dict[str, Wheel] = {}
        self.steps: list[Step] = []  # those whose wheels are here
        self.lacking: list[Extra] = []
        fixed = {*plan.held, *(name for step in plan.steps for name in step.names)}
        others = {name: version for name, version in installed.items() if name not in fixed}
        write_placeholders(pip.offers, others, with_requirements=True)

    def add_planned(self) -> None:
        for _, group in groupby(enumerate(self.plan.steps, 1), lambda pair: pair[1].optional):
            self._add_together(list(group))

    def add(self, step: Step) -> None:
        """One that the plan could not foresee. Its log goes under the present step."""
        if step not in self.steps and step.optional not in self.lacking:
            self._add_together([(None, step)])

    def add_resolved(self, wheel: Wheel) -> None:
        """One whose requirements have been seen to. It takes the place of any other version."""
        earlier = self.wheels.get(wheel.name)
        if earlier != wheel:
            if earlier:
                Path(earlier.location).unlink()
            file = Path(wheel.location)
            self.wheels[wheel.name] = _move(file, self.into / file.name)
        self.steps.append(Step((wheel.name,), "The project needs it.", ("--no-deps",)))

    def _add_together(self, numbered: Sequence[tuple[int | None, Step]]) -> None:
        """If these steps are optional and one fails, none of them counts."""
        wheels, steps = dict(self.wheels), list(self.steps)
        try:
            for number, step in numbered:
                if number:
                    doing = "Building" if step.source else "Making" if step.make else "Downloading"
                    self.pip.steps.begin(number, f"{doing} {', '.join(step.names)}")
                for file in self._download(step, Path(tempfile.mkdtemp(dir=self.pip.scratch))):
                    wheel = _move(file, self.into / _name_for(file, step))
                    self.wheels[wheel.name] = wheel
                self.steps.append(step)
        except NbkitError as failure:
            if step.optional is None:
                raise
            go_on_without([step.optional], failure, self.pip.steps)
            for wheel in set(self.wheels.values()) - set(wheels.values()):
                Path(wheel.location).unlink()
            self.wheels, self.steps = wheels, steps
            self.lacking.append(step.optional)

    def _download(self, step: Step, work: Path) -> list[Path]:
        if step.make:
            return step.make(work)
        plan, pip = self.plan, self.pip
        versions = {name: wheel.version for name, wheel in self.wheels.items()}
        fixed = {**plan.held, **{n: versions[n] for done in self.steps for n in done.names}}
        (work / "limits.txt").write_text("\n".join(plan.limits))
        download = ["download", "--dest", str(work / "got"), "--only-binary", ":all:"]
        download += ["--constraint", str(work / "limits.txt"), *_platform_options(self.other)]
        if step.optional:  # an offline machine should not wait long
            download += ["--retries", "1"]
        wanted = [_filled_in(requirement, versions) for requirement in step.requirements]
        doing, options = f"get {' '.join(wanted)}", step.pip_options

        for sdist in step.sdists:
            self._offer_built(sdist, options)
        if step.source:
            wanted = [
                str(sources.build(name_of(wanted[0]), step.source, plan, pip, self.into, work))
            ]
        elif step.vendor_only:
            pip.run([*download, "--no-deps", *options, *wanted], doing, UNCHANGED, _sealed(work))
            wanted = [str(file) for file in (work / "got").glob("*.whl")]
            options = plan.general
        if not step.alone:
            wanted += write_placeholders(work / "fixed", fixed)
            earlier = {name: version for name, version in versions.items() if name not in fixed}
            write_placeholders(work / "earlier", earlier)
            for offers in (pip.offers, work / "earlier"):
                download += ["--find-links", str(offers)]
        pip.run([*download, *options, *wanted], doing, UNCHANGED)
        return [file for file in work.glob("got/*.whl") if not file.name.endswith(_PLACEHOLDER)]

    def _offer_built(self, sdist: str, options: Sequence[str]) -> None:
        build = ["wheel", "--no-deps", "--use-pep517", "--wheel-dir", str(self.pip.offers)]
        try:
            self.pip.run([*build, *options, sdist], f"build {sdist}", UNCHANGED, NO_COMPILERS)
        except PipError as failure:
            if failure.unbuildable:  # if the index only lacks it, its torch may not need it
                raise


def go_on_without(extras: Sequence[Extra], failure: NbkitError, steps: Steps) -> None:
    steps.fail()
    remedy = failure.finding.remedy.removeprefix(f"{UNCHANGED} ")
    for extra in extras:
        if extra.opt_out:
            remedy += message(" {} leaves {} out.", extra.opt_out, extra.title)
    instead = f"Going on without {' and '.join(extra.title for extra in extras)}."
    fall_back(replace(failure.finding, remedy=remedy), instead, every_time=True)


def _move(file: Path, target: Path) -> Wheel:
    try:
        file.replace(target)
    except OSError:  # to another disk, where half a wheel must never bear the whole one's name
        with file.open("rb") as source, replacing(target) as copy:
            shutil.copyfileobj(source, copy)
    return Wheel.parse(str(target))


def _name_for(file: Path, step: Step) -> str:
    """pip installs a wheel that is meant for another Python only under a name that hides that."""
    borrowed = any(option.startswith("--python-version") for option in step.pip_options)
    return re.sub(r"-cp\d+-cp\d+-", "-py3-none-", file.name) if borrowed else file.name


def _filled_in(requirement: str, versions: Mapping[str, str]) -> str:
    return re.sub(r"(?<===)\{([\w-]+)\}$", lambda found: versions[found[1]], requirement)


def _sealed(work: Path) -> dict[str, str]:
    """Variables that outrank any further source in pip's configuration."""
    (work / "empty").mkdir()
    nowhere = (work / "empty").as_uri()
    return {"PIP_EXTRA_INDEX_URL": nowhere, "PIP_FIND_LINKS": nowhere}


def write_placeholders(
    folder: Path, versions: Mapping[str, str], with_requirements: bool = False
) -> list[str]:
    from importlib import metadata

    folder.mkdir(exist_ok=True)
    for name, version in versions.items():
        if not is_version(version):
            continue  # pip ignores such a package too
        stem = f"{name.replace('-', '_')}-{version.replace('-', '_')}"
        with zipfile.ZipFile(folder / f"{stem}{_PLACEHOLDER}", "w") as wheel:
            bare = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            real = metadata.distributions(name=name) if with_requirements else ()
            text = next((package.read_text("METADATA") for package in real), None)
            wheel.writestr(f"{stem}.dist-info/METADATA", text or bare)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return [str(file) for file in folder.iterdir()]


def _platform_options(machine: Machine | None) -> Iterable[str]:
    if machine is None:
        return []
    tags = (f"--platform={tag}" for tag in platforms(machine.system))
    return [f"--python-version={_python_of(machine)}", *tags]


def _python_of(machine: Machine) -> str:
    return "{}.{}".format(*numbers(machine.python.version))
