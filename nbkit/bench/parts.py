"""The parts of `nbkit bench`: a training step, the graph operators, layers and sampling."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from nbkit.backends.families.training import Training
from nbkit.bench.layers import time_layers
from nbkit.bench.operators import time_operators
from nbkit.bench.peers import peers_on
from nbkit.bench.pyg_layers import time_pyg_layers, why_untimed
from nbkit.bench.results import Cases, chart_of, table_of
from nbkit.bench.sampling import FANOUTS, SEEDS, time_samplers
from nbkit.bench.steps import time_steps
from nbkit.display.console import Console
from nbkit.display.plots import Plot
from nbkit.display.report import Report, Table, plural
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings


def benchmark(
    data: Dataset,
    settings: Settings,
    backend: Training,
    parts: Collection[str],
    rounds: int,
    console: Console,
) -> tuple[dict[str, Any], Report]:
    """What --json prints, and the report."""
    device, width = backend.device, settings.recdim
    timed: dict[str, Cases] = {"step": {}, "operators": {}, "layers": {}, "pyg": {}, "sampling": {}}
    with peers_on(device) as peers:
        if "step" in parts:
            console.say("Timing a training step...")
            timed["step"] = {"": time_steps(data, settings, backend, peers, rounds)}
        if "operators" in parts:
            console.say("Timing the graph operators...")
            timed["operators"] = dict(
                time_operators(data.adjacency(), width, device, peers, rounds)
            )
        if "layers" in parts and peers.dgl and device.type == "cpu":
            console.say("Timing DGL's layers...")
            timed["layers"] = dict(time_layers(data.adjacency(), width, device, rounds))
        if "pyg" in parts and peers.pyg and (why := why_untimed(device)):
            peers.absent["PyG's layers"] = why
        elif "pyg" in parts and peers.pyg:
            console.say("Timing PyG's layers...")
            timed["pyg"] = dict(time_pyg_layers(data.adjacency(), width, device, rounds))
        if "sampling" in parts:
            console.say("Timing neighbour sampling...")
            timed["sampling"] = dict(time_samplers(data.adjacency(), device, peers, rounds))

    titles = {
        "step": f"One training step on {data.name}",
        "operators": f"Graph operators, forward, {plural(width, 'feature')}",
        "layers": "DGL's layers, forward and backward, with the bridge and without",
        "pyg": "PyG's layers, forward and backward",
        "sampling": f"Neighbour sampling, {SEEDS} seeds, fan-outs {FANOUTS}",
    }
    blocks: list[Table | Plot | str] = []
    for part, cases in timed.items():
        if cases:
            blocks += [table_of(titles[part], cases), chart_of(titles[part], cases)]
    blocks.append(f"All gave the same answer, and then took turns for {plural(rounds, 'round')}.")
    if peers.absent:
        blocks.append(Table("Not timed", list(peers.absent.items())))

    summary: dict[str, Any] = {
        "device": str(device),
        "backend": backend.name,
        "dataset": data.summary(),
    }
    for part, cases in timed.items():
        summary[part] = {name: list(map(asdict, timings)) for name, timings in cases.items()}
    summary["step"] = summary["step"].get("", [])
    return {**summary, "absent": peers.absent}, Report(*blocks)
