"""Whole training runs on a device: against the CPU, through a checkpoint, and on two ranks."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import torch

from nbkit.bench import graphs
from nbkit.bench.timing import difference
from nbkit.errors import NbkitError
from nbkit.recsys.train.api import train
from nbkit.validate.stage import SKIPPED, Job, Verdict, within

TOLERANCE = 1e-2  # Adam magnifies the rounding of a gradient that is near 0


def against_the_cpu(device: torch.device, job: Job) -> Verdict:
    errors, cpu = {}, torch.device("cpu")
    for preset in ("paper", "fast"):
        ours, expected = (_embeddings(on, job, preset=preset) for on in (device, cpu))
        errors[f"{preset} preset"] = difference(ours, expected, expected)
        with tempfile.TemporaryDirectory(prefix="nbkit-") as folder:
            out = Path(folder, "checkpoint.nbkit")
            _embeddings(device, job, preset=preset, out=out, epochs=1)
            resumed = _embeddings(device, job, preset=preset, out=out, resume=True)
        errors[f"{preset} preset resumed"] = 0 if torch.equal(resumed, ours) else torch.inf
    title = "Embeddings against the CPU's; a resumed run must be bitwise identical"
    return within(TOLERANCE, title, errors)


def on_two_ranks(device: torch.device, job: Job) -> Verdict:
    first = device if device.type == "cpu" else torch.device(device.type, 0)
    try:
        shared = _embeddings(first, job, nproc=2)
    except NbkitError as failure:
        if failure.finding.code not in ("no-ranks", "no-device"):
            raise
        return Verdict(SKIPPED, failure.finding.summary)
    alone = _embeddings(first, job)
    errors = {"two ranks": difference(shared, alone, alone)}
    return within(TOLERANCE, "Embeddings against one rank's", errors)


def _embeddings(device: torch.device, job: Job, epochs: int = 2, **options: Any) -> torch.Tensor:
    data = graphs.named("heavy-tailed", 1000 if job.small else 20_000)
    sizes: dict[str, Any] = {"recdim": 8, "batch": 512} if job.small else {}
    model = train(data, device=device, epochs=epochs, progress=False, **sizes, **options)
    return torch.as_tensor(model.item_vectors)
