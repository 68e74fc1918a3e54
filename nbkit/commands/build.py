"""Compile the kernels now, rather than at first use."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_arch, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error, fall_back
from nbkit.ext.builder import build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.ext.toolchains import TOOLCHAINS
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_arch(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    target, present = _target(host, options.device, options.arch)
    library = build(recipe_for(target, host), host, console, check=present)
    rows = [
        ("library", library.path),
        ("from", "the cache" if library.cached else f"source, in {library.seconds:.1f} s"),
        ("self-check", "passed" if library.checked else "not run; it will be on first use"),
    ]
    summary = {
        "device": target.kind,
        "arch": target.arch,
        "path": str(library.path),
        "cached": library.cached,
        "checked": library.checked,
        "seconds": library.seconds,
    }
    return summary, Report(Table(f"The {target.kind} kernels for {target.arch} are ready", rows))


def _target(host: Host, choice: DeviceChoice, arch: str | None) -> tuple[Target, bool]:
    """What to build for, and whether such a device is here to try it on."""
    if choice.kind == "cpu" and not arch:
        return cpu_target(), True
    selection = select(survey(host, compilers=False), choice, card_needed=False, arch=arch)
    if selection.passed_over:
        fall_back(selection.passed_over, "Building for the CPU.")
    if selection.kind == "cpu":
        return cpu_target(), True
    found = next((card.arch for card in selection.cards), None)
    if not (arch or found) and selection.kind in TOOLCHAINS:
        summary = "There is no card here to read the architecture from."
        raise error("no-device", summary, "Name it, as in `--arch sm_90`.")
    return Target(selection.kind, arch or found or ""), not arch
