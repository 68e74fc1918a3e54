"""Time a training step beside tuned torch and the authors' way."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from nbkit.commands.options import Result, add_training, settings_from
from nbkit.display.console import Console
from nbkit.display.report import Report, Table, plural
from nbkit.errors import error


def add_options(parser: argparse.ArgumentParser) -> None:
    add_training(parser, "batch", "recdim", "layer", "seed")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each (default: 9)")


def run(options: argparse.Namespace, console: Console) -> Result:
    settings = settings_from(options)
    if options.rounds < 1:
        raise error("bad-option", f"rounds cannot be {options.rounds}.", "It must be 1 or more.")

    from nbkit.bench.race import race
    from nbkit.recsys.training import prepare

    data, kernels = prepare(options.dataset, settings, str(options.device), console)
    timings = race(data, settings, kernels, options.rounds, console)
    rows = [
        (
            t.name,
            *(f"{ms:.2f}" for ms in (t.median_ms, t.best_ms, t.worst_ms)),
            f"{t.ratio:.1f}x",
            f"{t.update_error:.0e}",
        )
        for t in timings
    ]
    header = "", "median ms", "best", "worst", "time over nbkit's", "update error"
    title = f"One training step on {data.name}, {plural(options.rounds, 'interleaved round')}"
    summary = {
        "device": str(kernels.device),
        "backend": kernels.name,
        "dataset": data.summary(),
        "step": [asdict(timing) for timing in timings],
    }
    return summary, Report(Table(title, rows, header))
