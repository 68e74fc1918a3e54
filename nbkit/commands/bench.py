"""Time a training step, the graph operators, layers and sampling beside their peers."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.errors import error
from nbkit.recsys.train.config import Settings

PARTS = ("step", "operators", "layers", "pyg", "sampling")
_SETTINGS = ("batch", "recdim", "layer", "seed")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", default="demo", help="as for train (default: demo)")
    for name in _SETTINGS:
        option = Settings.declared()[name]
        text = f"{option.help} (default: {option.default})"
        parser.add_argument(f"--{name}", type=int, default=option.default, help=text)
    add_device(parser)
    parser.add_argument(
        "--rounds", type=int, default=9, help="timed turns for each library (default: 9)"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="time only these")


def run(options: argparse.Namespace, console: Console) -> Result:
    settings = Settings(**{name: getattr(options, name) for name in _SETTINGS})
    if options.rounds < 1:
        raise error("bad-option", f"rounds cannot be {options.rounds}.", "It must be 1 or more.")

    from nbkit.bench.parts import benchmark
    from nbkit.recsys.train.api import prepare

    data, backend = prepare(options.dataset, settings, str(options.device), console)
    return benchmark(data, settings, backend, options.only, options.rounds, console)
