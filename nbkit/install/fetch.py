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
from pathlib import Path

from nbkit.errors import error
from nbkit.install.paddle_source import build_plugin
from nbkit.install.pip import Pip
from nbkit.install.plan import Plan
from nbkit.install.steps import Wheel, name_of
from nbkit.machine import Machine, numbers

UNCHANGED = "Nothing was changed."
_PLACEHOLDER = "-0placeholder-py3-none-any.whl"


def download_for(
    plan: Plan, machine: Machine, pip: Pip, folder: Path, elsewhere: bool
) -> list[str]:
    """Fill `folder` so that `machine` can carry out the plan offline. Returns the files' names."""
    if elsewhere and any(step.source for step in plan.steps):
        raise error("bad-option", "--from-source builds for this machine.", "Leave out --machine.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        got = fetch(plan, pip, folder, {}, machine if elsewhere else None)
    except OSError as failure:
        summary = f"{folder} cannot be written: {failure.strerror}."
        raise error("read-only", summary, "Give --download another folder.") from None
    return sorted(Path(wheel.location).name for wheel in got.values())


def fetch(
    plan: Plan, pip: Pip, into: Path, installed: Mapping[str, str], other: Machine | None = None
) -> dict[str, Wheel]:
    """The wheels now in `into`, by package. `other` is the machine, where it is not this one."""
    named = {name_of(wanted) for step in plan.steps for wanted in step.requirements}
    fixed = dict(plan.held)
    present = pip.scratch / "present"
    optional = {n: version for n, version in installed.items() if n not in {*named, *fixed}}
    _placeholders(present, optional, with_requirements=True)
    got: dict[str, Wheel] = {}
    for step in plan.steps:
        work = Path(tempfile.mkdtemp(dir=pip.scratch))
        (work / "limits.txt").write_text("\n".join(plan.limits))
        download = ["download", "--dest", str(work / "got"), "--only-binary", ":all:"]
        download += ["--constraint", str(work / "limits.txt"), *_platform_options(other)]
        versions = {name: wheel.version for name, wheel in got.items()}
        wanted = [_filled_in(requirement, versions) for requirement in step.requirements]
        doing, options = f"get {' '.join(wanted)}", step.pip_options

        if step.source:
            wanted = [str(build_plugin(step.source, pip, into, work))]
        elif step.vendor_only:
            pip.run([*download, "--no-deps", *options, *wanted], doing, UNCHANGED, _sealed(work))
            wanted = [str(file) for file in (work / "got").glob("*.whl")]
            options = plan.general
        earlier = {name: version for name, version in versions.items() if name not in fixed}
        wanted += _placeholders(work / "fixed", fixed)
        _placeholders(work / "earlier", earlier)
        offers = ["--find-links", str(present), "--find-links", str(work / "earlier")]
        pip.run([*download, *offers, *options, *wanted], doing, UNCHANGED)

        for file in (work / "got").glob("*.whl"):
            if not file.name.endswith(_PLACEHOLDER):
                wheel = Wheel.parse(shutil.move(str(file), str(into / file.name)))
                got[wheel.name] = wheel
        fixed.update({name: got[name].version for name in map(name_of, step.requirements)})
    return got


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

    from packaging.version import VERSION_PATTERN

    folder.mkdir()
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
    glibc = (*numbers(machine.system.glibc), 2, 17)[1]
    tags = [f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)] + ["manylinux2014", "linux"]
    python = ".".join(map(str, numbers(machine.python.version)[:2]))
    return [f"--python-version={python}", *(f"--platform={t}_{machine.system.arch}" for t in tags)]
