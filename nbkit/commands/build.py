"""Compile the kernels now, rather than at first use; or compile and run your own."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.backends.selfcheck import check_library
from nbkit.commands import build_files
from nbkit.commands.options import Result, add_arch, add_device
from nbkit.display.console import Console
from nbkit.display.message import command, message, option
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.ext.builder import BuiltLibrary, SelfCheck, build, retry_failed_builds
from nbkit.ext.recipe import choose_target, operator_variants, recipe_for
from nbkit.ext.sources import DTYPES
from nbkit.host import Host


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
            problem = message("{} is not for your own files.", option("operators"))
            raise error("bad-option", problem, "Build them in a separate command.")
        return build_files.run(options, console)
    if any(getattr(options, name) for name in build_files.OPTIONS):
        remedy = message("Name one, as in {}.", command("build add.hip"))
        raise error("bad-option", "Those options are for files, and none is named.", remedy)
    host = Host()
    target, present = choose_target(host, options.device, options.arch)
    dtypes = [] if options.operators is None else options.operators or ["float32"]
    check = SelfCheck(check_library, options.device.index) if present else None
    # All the recipes first, so that an unavailable one is refused before minutes are spent.
    recipe = recipe_for(target, host)
    others = [recipe_for(target, host, variant) for variant in operator_variants(target, dtypes)]

    retry_failed_builds(host)
    library = build(recipe, host, console, check)
    operators = {other.variant: build(other, host, console, check) for other in others}
    why_not_now = library.postponed or "it needs the device"
    rows = [
        ("library", library.path),
        ("from", _origin(library)),
        ("compiler", library.compiler),
        ("self-check", "passed" if library.checked else f"on first use; {why_not_now}"),
        *((str(variant), f"from {_origin(built)}") for variant, built in operators.items()),
    ]
    summary = {"device": target.kind, "arch": target.arch, **_fields(library)}
    if operators:
        summary["operators"] = [
            {"family": variant.family, "dtype": variant.dtype, **_fields(built)}
            for variant, built in operators.items()
        ]
    return summary, Report(Table(f"The {target.kind} kernels for {target.arch} are ready", rows))


def _origin(library: BuiltLibrary) -> str:
    return "the cache" if library.cached else f"source, in {library.seconds:.1f} s"


def _fields(library: BuiltLibrary) -> dict[str, Any]:
    return {
        "path": str(library.path),
        "compiler": library.compiler,
        "cached": library.cached,
        "checked": library.checked,
        "seconds": library.seconds,
    }
