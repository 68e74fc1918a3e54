"""Decide by the clock whether an Ascend C kernel or torch_npu's operators do a job.

Nobody has measured either, and the answer will differ with the chip, CANN and the shapes. So the
first job of each kind is done both ways, and later ones go to the faster.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from nbkit.backends.ascend.launcher import Launcher, Sizes, npu
from nbkit.display.console import Console
from nbkit.errors import NbkitError, fall_back

ROUNDS = 3
INSTEAD = "torch_npu's operators run instead; NBKIT_ASCEND=vendor chooses them without this notice."

Trial = tuple[Callable[[], object], Callable[[], object]]  # ours and theirs; both can be repeated


@dataclass
class Autotuner:
    launcher: Launcher
    timed: bool = True  # otherwise our kernel always wins
    verdicts: dict[tuple[object, ...], bool] = field(default_factory=dict)

    def is_ours(self, job: str, sizes: Sizes, trial: Callable[[], Trial], console: Console) -> bool:
        """Jobs of one name and feature shape, on graphs of about one size, share a verdict."""
        if not self.timed:
            return True
        key = job, *(size.bit_length() for size in sizes[:4]), sizes.heads, sizes.width
        if key not in self.verdicts:
            if _is_capturing(self.launcher.device):  # a capture cannot wait for the NPU
                return False
            shape = f"{sizes.edges:,} edges and {sizes.heads} x {sizes.width} features"
            self.verdicts[key] = self._wins(f"{job} on {shape}", trial(), console)
        return self.verdicts[key]

    def _wins(self, job: str, trial: Trial, console: Console) -> bool:
        try:
            rounds = [[self._seconds(run) for run in trial] for _ in range(1 + ROUNDS)]
        except NbkitError as failure:
            fall_back(failure.finding, INSTEAD)
            return False
        ours, theirs = map(min, zip(*rounds[1:]))  # the first round pays for loading and planning
        console.say(f"{job}: Ascend C {ours * 1e3:.3f} ms, torch_npu {theirs * 1e3:.3f} ms.")
        return bool(ours < theirs)

    def _seconds(self, run: Callable[[], object]) -> float:
        _wait(self.launcher.device)
        start = time.perf_counter()
        run()
        _wait(self.launcher.device)
        return time.perf_counter() - start


def _wait(device: torch.device) -> None:
    if device.type == "npu":
        npu().synchronize(device.index)


def _is_capturing(device: torch.device) -> bool:
    # Older releases of torch_npu cannot capture, and lack the question.
    return device.type == "npu" and getattr(npu(), "is_current_stream_capturing", bool)()
