"""Check that the contenders agree, then time them in turns so that noise falls on all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from nbkit.display.message import command, message
from nbkit.errors import error

TOLERANCE = 1e-3  # of the difference from nbkit's answer, relative to its size
MOST_REPEATS = 400

Turn = Callable[[int], Callable[[], object]]  # prepares so many repeats, outside the clock


@dataclass(frozen=True)
class Timing:
    name: str
    median_ms: float
    best_ms: float
    worst_ms: float
    ratio: float  # median_ms over nbkit's
    error: float
    peak_mb: float | None = None  # where memory was measured


def time_functions(
    contenders: Mapping[str, Callable[[], Tensor]],
    device: torch.device,
    rounds: int,
    seconds: float = 0.1,
    in_order: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
) -> list[Timing]:
    """`in_order` brings a contender's answer to the order of nbkit's, where it has its own."""
    ours, errors = contenders["nbkit"]().flatten().clone(), {}
    for name, run in contenders.items():
        answer = (in_order or {}).get(name, lambda same: same)(run()).flatten().to(ours.device)
        errors[name] = difference(answer, ours, ours)
    turns = {name: partial(_repeated, run) for name, run in contenders.items()}
    return time_in_turns(turns, errors, device, rounds, seconds)


def difference(answer: Tensor, ours: Tensor, scale: Tensor) -> float:
    """Infinities, which stand for nodes without edges, count as 0."""
    answer, ours, scale = (t.nan_to_num(torch.nan, 0, 0) for t in (answer, ours, scale))
    return float((answer - ours).norm() / scale.norm().clamp(min=1e-30))


def time_in_turns(
    turns: Mapping[str, Turn],
    errors: Mapping[str, float],
    device: torch.device,
    rounds: int,
    seconds: float,
) -> list[Timing]:
    """Each turn is as many repeats as fill `seconds`."""
    if not all(value < TOLERANCE for value in errors.values()):
        raise error(
            "bench-disagrees",
            "The contenders do not give the same answer, so their times would mean nothing.",
            message(
                "This is a bug. Attach the output of {} to a report of it.", command("info --json")
            ),
            **errors,
        )

    def timed(turn: Turn, repeats: int) -> float:
        run, start = turn(repeats), clock(device)
        run()
        return (clock(device) - start) / repeats

    repeats = {
        name: min(max(1, round(seconds / timed(turn, 1))), MOST_REPEATS)
        for name, turn in turns.items()
    }
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            times[name].append(1e3 * timed(turn, repeats[name]))
    median = {name: statistics.median(ms) for name, ms in times.items()}
    return [
        Timing(name, median[name], min(ms), max(ms), median[name] / median["nbkit"], errors[name])
        for name, ms in times.items()
    ]


def clock(device: torch.device) -> float:
    """The time once the device has finished its work."""
    if device.type != "cpu":
        getattr(getattr(torch, device.type), "synchronize", lambda device: None)(device)
    return time.perf_counter()


def _repeated(run: Callable[[], object], repeats: int) -> Callable[[], None]:
    def all_of_them() -> None:
        for _ in range(repeats):
            run()

    return all_of_them
