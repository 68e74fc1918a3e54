"""Score `--preset fast` beside its neighbours, on validation pairs cut from train.

    python benchmarks/choose_preset.py demo gowalla my-table.csv --vary lr=0.5 layer=2 init=random

No test pair is read. docs/internals/presets.md has the results and what was concluded from them.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace

import torch

import nbkit
from nbkit.backends.chooser import backend_for
from nbkit.backends.devices import choose_device
from nbkit.backends.families.training import Training
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.splits import hold_out
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.train.config import Settings, settings_for
from nbkit.recsys.train.losses import trainer_for

VARIATIONS = ["temperature=0.8", "temperature=1.25", "lr=0.5", "lr=2", "negatives=2", "layer=2"]
EVERY = 5  # epochs between two scores


def without_test(data: Dataset) -> Dataset:
    """Nine tenths of train to learn from and one to evaluate on, whatever other parts it has."""
    kept, held = hold_out(data.train, 0.1, seed=0)
    return replace(data, train=kept, validation=held, test=held[:0])


def candidates(preset: Settings, variations: list[str]) -> Iterator[tuple[str, Settings]]:
    yield "the preset", preset
    for name, factor in (variation.split("=") for variation in variations):
        value = getattr(preset, name)
        if isinstance(value, str):
            yield f"{name} {factor}", replace(preset, **{name: factor})
        else:
            yield (
                f"{name} x {factor}",
                replace(preset, **{name: type(value)(value * float(factor))}),
            )


def recalls(data: Dataset, settings: Settings, backend: Training) -> Iterator[float]:
    trainer, evaluator = (
        trainer_for(data, settings, backend),
        Evaluator.of_validation(data, backend),
    )
    for epoch in range(1, settings.epochs + 1):
        trainer.epoch()
        if epoch % EVERY == 0 or epoch == settings.epochs:
            yield evaluator.embeddings(*trainer.embeddings().split(list(data.train.shape)))[
                "recall@20"
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("datasets", nargs="+", help="whatever --dataset takes")
    parser.add_argument("--vary", nargs="*", default=VARIATIONS, metavar="SETTING=FACTOR_OR_WORD")
    parser.add_argument("--epochs", type=int, help="default: the preset's")
    parser.add_argument("--core", type=int, help="as for nbkit train")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    backend = backend_for(choose_device(options.device))
    reading = {"core": options.core} if options.core else {}
    for source in options.datasets:
        data = without_test(nbkit.load_dataset(source, progress=False, **reading))
        preset = settings_for("fast", {"epochs": options.epochs}, data.train.nnz, len(data.items))
        print(f"{data.name}, {data.train.nnz:,} pairs: {preset}")
        print(f"  validation recall@20 after every {EVERY} epochs")
        for label, settings in candidates(preset, options.vary):
            scores = (f"{recall:.4f}" for recall in recalls(data, settings, backend))
            print(f"  {label:20}", *scores, flush=True)


if __name__ == "__main__":
    main()
