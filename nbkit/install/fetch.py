"""Download every wheel of a Plan. Nothing is installed or removed here.

`pip download` knows nothing of what is installed, and a vendor's torch may be on no index at all.
So pip is shown an empty placeholder wheel for each package that is already there or on its way.
"""

from __future__ import annotations

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from packaging.version import VERSION_PATTERN

from nbkit.display.message import message, option
from nbkit.display.steps import Steps
from nbkit.errors import NbkitError, error, fall_back
from nbkit.files import replacing
from nbkit.install import sources
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan
from nbkit.install.steps import Step, name_of
from nbkit.install.wheels import Wheel, platforms, requirements_in
from nbkit.machine import Machine, numbers

UNCHANGED = "Nothing was changed."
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
        got = fetch(plan, pip, folder, {}, other)
        while other and (missing := _needed_only_on(other, got)):
            pip.steps.total = 1  # a round of its own, which the plan could not foresee
            step = Step(missing, "The other machine's Python needs these.", plan.general)
            held = {**plan.held, **{name: wheel.version for name, wheel in got.items()}}
            got |= fetch(replace(plan, steps=(step,), held=held), pip, folder, {}, other)
    except OSError as failure:
        summary = f"{folder} cannot be written: {failure.strerror}."
        raise error(
            "cannot-write",
            summary,
            message("Free some space, or give {} another folder.", option("download")),
        ) from None
    return sorted(Path(wheel.location).name for wheel in got.values())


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
        with zipfile.ZipFile(wheel.location) as archive:
            files = (f for f in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", f))
            text = "".join(archive.read(file).decode(errors="replace") for file in files)
        here = requirements_in(text)
        for name, wanted in requirements_in(text, there).items():
            if name not in {*here, *got, *other.packages}:
                missing.add(f"{name}{wanted.specifier}")
    return tuple(sorted(missing))


def fetch(
    plan: Plan, pip: Pip, into: Path, installed: Mapping[str, str], other: Machine | None = None
) -> dict[str, Wheel]:
    """The wheels now in `into`, by package. `other` is the machine, where it is not this one."""
    named = {name_of(wanted) for step in plan.steps for wanted in step.requirements}
    fixed = dict(plan.held)
    others = {n: version for n, version in installed.items() if n not in {*named, *fixed}}
    _placeholders(pip.offers, others, with_requirements=True)
    got: dict[str, Wheel] = {}
    for optional, steps in groupby(enumerate(plan.steps, 1), lambda pair: pair[1].optional):
        before = dict(got), dict(fixed)
        try:
            for number, step in steps:
                names = ", ".join(map(name_of, step.requirements))
                pip.steps.begin(number, f"{'Building' if step.source else 'Downloading'} {names}")
                versions = {name: wheel.version for name, wheel in got.items()}
                for file in _download(step, plan, pip, into, versions, fixed, other):
                    wheel = _move(file, into / _name_for(file, step))
                    got[wheel.name] = wheel
                fixed.update({name: got[name].version for name in map(name_of, step.requirements)})
        except NbkitError as failure:
            if optional is None:
                raise
            go_on_without(optional, failure, pip.steps)
            for wheel in set(got.values()) - set(before[0].values()):
                Path(wheel.location).unlink()
            got, fixed = before
    return got


def go_on_without(what: str, failure: NbkitError, steps: Steps) -> None:
    steps.fail()
    remedy = failure.finding.remedy.removeprefix(f"{UNCHANGED} ")
    if "DGL" in what:
        remedy += message(" {} leaves DGL out.", option("dgl", "none"))
    fall_back(replace(failure.finding, remedy=remedy), f"Going on without {what}.", every_time=True)


def _download(
    step: Step,
    plan: Plan,
    pip: Pip,
    into: Path,
    versions: Mapping[str, str],
    fixed: Mapping[str, str],
    other: Machine | None,
) -> list[Path]:
    """One step's wheels. `versions` are of those that earlier steps got."""
    work = Path(tempfile.mkdtemp(dir=pip.scratch))
    (work / "limits.txt").write_text("\n".join(plan.limits))
    download = ["download", "--dest", str(work / "got"), "--only-binary", ":all:"]
    download += ["--constraint", str(work / "limits.txt"), *_platform_options(other)]
    if step.optional:  # an offline machine should not wait long
        download += ["--retries", "1"]
    wanted = [_filled_in(requirement, versions) for requirement in step.requirements]
    doing, options = f"get {' '.join(wanted)}", step.pip_options

    if step.source:
        wanted = [str(sources.build(name_of(wanted[0]), step.source, plan, pip, into, work))]
    elif step.vendor_only:
        pip.run([*download, "--no-deps", *options, *wanted], doing, UNCHANGED, _sealed(work))
        wanted = [str(file) for file in (work / "got").glob("*.whl")]
        options = plan.general
    if not step.alone:
        wanted += _placeholders(work / "fixed", fixed)
        _placeholders(work / "earlier", {n: v for n, v in versions.items() if n not in fixed})
        for offers in (pip.offers, work / "earlier"):
            download += ["--find-links", str(offers)]
    pip.run([*download, *options, *wanted], doing, UNCHANGED)
    return [file for file in (work / "got").glob("*.whl") if not file.name.endswith(_PLACEHOLDER)]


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


def _placeholders(
    folder: Path, versions: Mapping[str, str], with_requirements: bool = False
) -> list[str]:
    from importlib import metadata

    folder.mkdir(exist_ok=True)
    for name, version in versions.items():
        if not re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.IGNORECASE):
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
