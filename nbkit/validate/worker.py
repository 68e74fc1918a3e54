"""The subprocess that runs one stage, so that a crash or a hang costs only that stage."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from nbkit.backends.devices import choose_device
from nbkit.errors import FallbackWarning, NbkitError
from nbkit.validate import kernels, layers, pyg_layers, sanitizer, timings, training
from nbkit.validate.stage import FAILED, Job, Verdict

STAGES: dict[str, Callable[[torch.device, Job], Verdict]] = {
    "float32 kernels": kernels.in_float32,
    "half-precision kernels": kernels.in_half_precision,
    "training": training.against_the_cpu,
    "CUDA graph": kernels.replayed,
    "timings": timings.beside_the_peers,
    "DGL": layers.against_dgl,
    "PyG": pyg_layers.against_pyg,
    "several ranks": training.on_two_ranks,
    "sanitizer": sanitizer.under_the_sanitizer,
}


def run_stage(name: str, job: list[Any]) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            verdict = STAGES[name](choose_device(Job(*job).device), Job(*job))
        except NbkitError as failure:
            verdict = Verdict(FAILED, failure.finding.text())
    fallbacks = (each.message for each in caught if isinstance(each.message, FallbackWarning))
    verdict.notes += [fallback.args[0].text() for fallback in fallbacks]
    return verdict.pack()
