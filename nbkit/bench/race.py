"""Check that the contenders agree, then time them in turns so that noise falls on all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nbkit.bench.contenders import CONTENDERS
from nbkit.csr import Csr
from nbkit.display.console import Console
from nbkit.errors import error
from nbkit.ops.kernels import Kernels
from nbkit.ops.operands import Population
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.lightgcn import initial_table
from nbkit.recsys.settings import Settings

CHECKED_STEPS = 3
TOLERANCE = 1e-3  # of the update, relative to nbkit's
TURN_SECONDS = 0.5  # a turn is as many steps as fill this
MOST_STEPS = 400


@dataclass(frozen=True)
class Timing:
    name: str
    median_ms: float
    best_ms: float
    worst_ms: float
    ratio: float  # median_ms over nbkit's
    update_error: float


def race(
    data: Dataset, settings: Settings, kernels: Kernels, rounds: int, console: Console
) -> list[Timing]:
    population = Population(Csr(data.train, kernels.device))

    def timed(run: Callable[[Tensor], object], steps: int) -> float:
        triples = kernels.sample(population, settings.seed, 0, steps * settings.batch)
        start = _clock(kernels.device)
        run(triples)
        return (_clock(kernels.device) - start) / steps

    contenders = {name: make(data, settings, kernels) for name, make in CONTENDERS.items()}
    for contender in contenders.values():
        timed(contender.run, CHECKED_STEPS)  # which also warms it up
    ours = contenders["nbkit"].table()
    update = (ours - initial_table(data, settings).to(ours.device)).norm()
    errors = {name: float((c.table() - ours).norm() / update) for name, c in contenders.items()}
    if not all(value < TOLERANCE for value in errors.values()):
        raise error(
            "bench-disagrees",
            "The contenders do not compute the same update, so their times would mean nothing.",
            "Please report this with the output of `nbkit info --json`.",
            **errors,
        )

    steps = {
        name: min(max(1, round(TURN_SECONDS / timed(contender.run, 1))), MOST_STEPS)
        for name, contender in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    with console.progress(rounds, "rounds") as advance:
        for _ in range(rounds):
            for name, contender in contenders.items():
                times[name].append(1e3 * timed(contender.run, steps[name]))
            advance()
    medians = {name: statistics.median(turns) for name, turns in times.items()}
    return [
        Timing(
            name, medians[name], min(ms), max(ms), medians[name] / medians["nbkit"], errors[name]
        )
        for name, ms in times.items()
    ]


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
