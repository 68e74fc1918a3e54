"""Compile the kernels now, rather than at first use."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.errors import error
from nbkit.ext.builder import build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--arch", help="build for a card that is not here, such as sm_90")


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
    if arch and choice.kind == "cpu":
        raise error("bad-option", "--arch is for cards.", "The CPU build is for this processor.")
    if arch:
        return Target("cuda", arch), False
    if choice.kind == "cpu":
        return cpu_target(), True
    kind, cards = select(survey(host), choice, card_needed=False)
    if kind == "cpu":
        return cpu_target(), True
    if not cards or not cards[0].arch:
        raise error(
            "no-device",
            "There is no card here to read the architecture from.",
            "Name it, as in `--arch sm_90`.",
        )
    return Target(kind, cards[0].arch), True
