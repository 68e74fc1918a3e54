"""Import downloaded packages before they are installed, to see whether a pinned version works.

Metadata cannot say: pandas 1.5 does not declare that it fails beside NumPy 2.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import re
import site
import sys
import tempfile
import traceback
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from nbkit import bridges
from nbkit.install.pip import UNCHANGED, Pip
from nbkit.install.project.fitting import Failure
from nbkit.install.wheels import Wheel

_SECONDS = 600
_REPORT = "nbkit-trial "
_NOT_THE_PACKAGE = ("test", "tests", "docs", "examples", "scripts", "benchmarks")


def failed_imports(
    pip: Pip, activation: str, wheels: Collection[Wheel], tried: Iterable[str]
) -> Iterator[Failure]:
    """`wheels` are unpacked to the side, in front of what is installed. `tried` names some."""
    files = {wheel.name: _files_in(wheel) for wheel in wheels}
    modules = {name: module for name in tried if (module := _main_module(name, files[name]))}
    if not modules:
        return
    owners = {file: name for name in files for file in files[name]}
    with tempfile.TemporaryDirectory(dir=pip.scratch) as side:
        unpack = ["install", "--target", side, "--no-index", "--no-deps", "--no-compile", "-q"]
        pip.run([*unpack, *(wheel.location for wheel in wheels)], "unpack the wheels", UNCHANGED)
        while modules:
            asked = {"side": side, "modules": list(modules.values())}
            outcome = pip.host.call(
                import_each, _SECONDS, {"MPLBACKEND": "Agg"}, activation, **asked
            )
            reports = [json.loads(text) for text in re.findall(f"{_REPORT}(.*)", outcome.output)]
            if len(reports) < len(modules):  # the next one ended Python
                its_own = re.split(f"{_REPORT}.*", outcome.output)[-1]
                reports.append([replace(outcome, output=its_own).last_error_line, []])
            for name, (error, frames) in zip(list(modules), reports):
                del modules[name]
                if error:
                    culprits = (owners.get(file.removeprefix(f"{side}/")) for file in frames[::-1])
                    yield Failure(name, error[:200], [*filter(None, culprits), name])


def import_each(side: str, modules: list[str]) -> None:
    """In a subprocess. It prints as it goes, because any import may crash."""
    sys.path.insert(0, side)
    site.addsitedir(side)
    importlib.invalidate_caches()
    sys.argv[1:] = []
    with contextlib.suppress(Exception):  # the install's own check reports a broken stack
        bridges.enable_by_default()
    for module in modules:
        error, frames = None, []
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as failure:
            first_line = str(failure).strip().partition("\n")[0]
            error = f"{type(failure).__name__}: {first_line}"
            frames = [frame.filename for frame in traceback.extract_tb(failure.__traceback__)]
        sys.stdout.write(f"\n{_REPORT}{json.dumps([error, frames])}\n")
        sys.stdout.flush()


def _files_in(wheel: Wheel) -> list[str]:
    with zipfile.ZipFile(wheel.location) as archive:
        return [name for name in archive.namelist() if name.endswith((".py", ".so"))]


def _main_module(name: str, files: list[str]) -> str | None:
    """The module that is named like the package, or else its largest folder of code."""
    sizes = Counter(re.split(r"[/.]", file)[0] for file in files)
    named = (top for top in sizes if top.lower() == name.replace("-", "_"))
    folders = (top for top, _ in sizes.most_common() if f"{top}/__init__.py" in files)
    return next(named, None) or next((top for top in folders if top not in _NOT_THE_PACKAGE), None)
