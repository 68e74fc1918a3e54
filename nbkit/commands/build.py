"""Compile the kernels now, rather than at first use; or compile and run your own."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.commands import build_files
from nbkit.commands.options import Result, add_arch, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error, fall_back
from nbkit.ext.builder import Library, build
from nbkit.ext.recipe import Variant, cpu_target, recipe_for, target_for
from nbkit.ext.sources import DTYPES
from nbkit.ext.toolchains import toolchain_for
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_arch(parser)
    parser.add_argument(
        "--operators",
        nargs="*",
        choices=DTYPES,
        metavar="DTYPE",
        help=f"the graph operators too, for any of {', '.join(DTYPES)} (default: float32)",
    )
    build_files.add_options(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    if options.files or options.cell:
        if options.operators is not None:
            raise error("bad-option", "--operators is not for your own files.", "Build them apart.")
        return build_files.run(options, console)
    if any(getattr(options, name) for name in build_files.OPTIONS):
        remedy = "Name one, as in `nbkit build add.hip`."
        raise error("bad-option", "Those options are for files, and none is named.", remedy)
    host = Host()
    target, present = _target(host, options.device, options.arch)
    # All the recipes first, so that one which cannot be had is refused before minutes are spent.
    recipe = recipe_for(target, host)
    dtypes = [] if options.operators is None else dict.fromkeys(options.operators or ["float32"])
    families = toolchain_for(target.kind).families
    others = [recipe_for(target, host, Variant(f, dtype)) for dtype in dtypes for f in families]

    library = build(recipe, host, console, check=present)
    operators = {other.variant: build(other, host, console, check=present) for other in others}
    rows = [
        ("library", library.path),
        ("from", _origin(library)),
        ("self-check", "passed" if library.checked else "not run; it will be on first use"),
        *((str(variant), f"from {_origin(built)}") for variant, built in operators.items()),
    ]
    summary = {"device": target.kind, "arch": target.arch, **_fields(library)}
    if operators:
        summary["operators"] = [
            {"family": variant.family, "dtype": variant.dtype, **_fields(built)}
            for variant, built in operators.items()
        ]
    return summary, Report(Table(f"The {target.kind} kernels for {target.arch} are ready", rows))


def _origin(library: Library) -> str:
    return "the cache" if library.cached else f"source, in {library.seconds:.1f} s"


def _fields(library: Library) -> dict[str, Any]:
    return {
        "path": str(library.path),
        "cached": library.cached,
        "checked": library.checked,
        "seconds": library.seconds,
    }


def _target(host: Host, choice: DeviceChoice, arch: str | None) -> tuple[Target, bool]:
    """What to build for, and whether such a device is here to try it on."""
    if choice.kind == "cpu" and not arch:
        return cpu_target(), True
    machine = survey(host, compilers=False)
    selection = select(machine, choice, card_needed=False, arch=arch)
    if selection.passed_over:
        fall_back(selection.passed_over, "Building for the CPU.")
    return target_for(machine, selection, arch), not arch
