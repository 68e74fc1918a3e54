"""Time a training step, the graph operators and DGL's layers beside their peers."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table, plural
from nbkit.errors import error
from nbkit.recsys.train.config import Settings

if TYPE_CHECKING:
    from nbkit.bench.timing import Timing

PARTS = ("step", "operators", "layers")
_SETTINGS = {
    "batch": "triples in a step",
    "recdim": "features of each node",
    "layer": "rounds of propagation",
    "seed": "fixes the initial vectors and the samples",
}
_HEADER = "median ms", "best", "worst", "time over nbkit's", "difference"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", default="demo", help="as for train (default: demo)")
    for name, text in _SETTINGS.items():
        default = getattr(Settings, name)
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{text} ({default})")
    add_device(parser)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each (default: 9)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="time only these")


def run(options: argparse.Namespace, console: Console) -> Result:
    settings = Settings(**{name: getattr(options, name) for name in _SETTINGS})
    rounds, width = options.rounds, settings.recdim
    if rounds < 1:
        raise error("bad-option", f"rounds cannot be {rounds}.", "It must be 1 or more.")

    from nbkit.bench.layers import race_layers
    from nbkit.bench.operators import race_operators
    from nbkit.bench.peers import peers_on
    from nbkit.bench.steps import race_steps
    from nbkit.recsys.train.api import prepare

    data, backend = prepare(options.dataset, settings, str(options.device), console)
    device, blocks = backend.device, []
    summary: dict[str, Any] = {"device": str(device), "backend": backend.name}
    summary.update(dataset=data.summary(), step=[], operators={}, layers={})

    def record(part: str, title: str, races: Iterable[tuple[str, list[Timing]]]) -> None:
        console.say(f"Timing the {part}...")
        rows = []
        for name, timings in races:
            summary[part][name] = [asdict(timing) for timing in timings]
            rows += [("" if i else name, *_row(timing)) for i, timing in enumerate(timings)]
        blocks.append(Table(title, rows, ("", "", *_HEADER)))

    with peers_on(device) as peers:
        if "step" in options.only:
            console.say("Timing the step...")
            timings = race_steps(data, settings, backend, peers, rounds)
            summary["step"] = list(map(asdict, timings))
            for entry in summary["step"]:
                entry["update_error"] = entry.pop("error")
            title = f"One training step on {data.name}, {plural(rounds, 'interleaved round')}"
            blocks.append(Table(title, list(map(_row, timings)), ("", *_HEADER)))
        if "operators" in options.only:
            races = race_operators(data.adjacency(), width, device, peers, rounds)
            record("operators", f"Graph operators, forward, {plural(width, 'feature')}", races)
        if "layers" in options.only and peers.dgl and device.type == "cpu":
            races = race_layers(data.adjacency(), width, device, rounds)
            record(
                "layers", "DGL's layers, forward and backward, with the bridge and without", races
            )
    summary["absent"] = peers.absent
    if peers.absent:
        blocks.append(Table("Not in the race", list(peers.absent.items())))
    return summary, Report(*blocks)


def _row(timing: Timing) -> tuple[str, ...]:
    times = (f"{ms:.3f}" for ms in (timing.median_ms, timing.best_ms, timing.worst_ms))
    return timing.name, *times, f"{timing.ratio:.1f}x", f"{timing.error:.0e}"
