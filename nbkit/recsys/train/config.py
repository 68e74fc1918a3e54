"""Every training option, and the presets. This module needs no torch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nbkit.display import message as messages
from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.options import (
    PATH,
    POSITIVE,
    SECONDS,
    SWITCH,
    Kind,
    Option,
    Options,
    integer,
    number,
    one_of,
    option,
)

LOSSES = {"bpr": "BPR", "softmax": "Softmax"}  # and what an epoch's line calls each
SAMPLINGS = ("user", "interaction")
PRESETS = ("paper", "fast", "best")
RESUME, OUT = messages.option("resume", True), messages.option("out")  # as messages name them
SMALL = 200_000  # pairs; below this, 20 epochs take seconds and smoothing gains little
COLDEST = 0.025  # below this temperature, a probability of exp(-2 / temperature) is lost in float32


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, range)) else [value]


# 20 is always among them, so that every run can be compared with the paper.
CUTOFFS = Kind(
    "Sequence[int]",
    "integers of 1 or more, such as [10, 20]",
    lambda topks: all(map(integer(1, 2**31 - 1).accepts, _listed(topks))),
    lambda topks: tuple(sorted({20, *map(int, _listed(topks))})),
    several_words=True,
)


@dataclass(frozen=True)
class Settings(Options):
    """The hyperparameters, which a model stores. The defaults are the paper's."""

    batch: int = option(2048, integer(1, 2**29), "batch size")
    recdim: int = option(64, integer(1, 2**20), "embedding dimension")
    layer: int = option(3, integer(0, 100), "number of propagation layers")
    lr: float = option(1e-3, POSITIVE, "Adam's learning rate")
    decay: float = option(1e-4, number(0), "weight of the L2 regularisation")
    topks: Sequence[int] = option(
        (20,), CUTOFFS, "cut-offs k of the metrics besides 20, such as [10,50]", "K"
    )
    epochs: int = option(1000, integer(0, 10**9), "number of epochs")
    seed: int = option(2020, integer(0, 2**64 - 1), "random seed of the embeddings and samples")
    loss: str = option("bpr", one_of(*LOSSES), "loss function: bpr, or sampled softmax")
    sampling: str = option(
        "user", one_of(*SAMPLINGS), "what is drawn uniformly: user or interaction"
    )
    negatives: int = option(256, integer(2, 2**14), "in-batch negatives of the softmax loss")
    temperature: float = option(0.12, number(COLDEST), "temperature of the softmax loss")
    init: str = option(
        "random",
        one_of("random", "smoothed"),
        "initial embeddings: random, or smoothed over the graph",
    )
    refit: bool = option(
        False,
        SWITCH,
        "after evaluating, train the model again on all the interactions (default: yes for your "
        "own data and for the best preset)",
    )
    blend: bool = False  # whether LightGCN is blended with training-free scorers

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss == "softmax" and self.batch < 2:
            remedy = "It must be 2 or more: an interaction's negatives are the batch's other items."
            raise error("bad-option", f"batch cannot be {self.batch}.", remedy)


@dataclass(frozen=True)
class Run(Options):
    """The options that do not affect a step's numerics."""

    preset: str | None = option(
        None,
        one_of(*PRESETS),
        "supplies the hyperparameters that are not given: paper (the default) reproduces the "
        "paper, fast trains LightGCN in seconds, and best blends it with other scorers",
    )
    patience: int | None = option(
        None,
        integer(0),
        "early-stopping patience, in epochs; a validation set is held out of train if there is "
        "none; 0 never stops early (default: by the learning rate, if there is a validation set)",
        "EPOCHS",
    )
    knn: bool = option(True, SWITCH, "evaluate the item-kNN baseline (default: yes)")
    out: Path | None = option(None, PATH, "the model file and checkpoint", "FILE")  # noqa: RUF009
    resume: bool = option(False, SWITCH, "continue from the checkpoint in the model file")
    save_every: float = option(60, SECONDS, "seconds between checkpoints", "SECONDS")
    nproc: int | None = option(
        None, integer(1), "number of processes to train in, one per GPU (default: 1)", "N"
    )
    is_command: bool = False  # then there is no model to hand back if the last save fails
    torchrun: bool = False  # whether the other ranks have been started already

    def __post_init__(self) -> None:
        if not SWITCH.accepts(self.resume) or (self.resume and self.out is None):
            raise error(
                "bad-option",
                "resume is a switch, and continues the run in the file that out names.",
                messages.message("Give {} and {}.", messages.option("out", "FILE"), RESUME),
            )
        super().__post_init__()

    def worded(self, text: str) -> str:
        """Messages name flags, and a Python caller is told the keywords."""
        return text if self.is_command else messages.with_keywords(text, KEYWORDS)


def _as_offered(setting: Option) -> Option:
    """Users leave a hyperparameter to the preset by not giving it."""
    paper = "" if setting.kind in (CUTOFFS, SWITCH) else f" (paper preset: {setting.default})"
    return replace(setting, default=None, help=setting.help + paper)


OPTIONS = {name: _as_offered(each) for name, each in Settings.declared().items()} | Run.declared()
KEYWORDS = {"dataset", "device", *OPTIONS, *Reading.declared()}


def settings_for(
    preset: str | None,
    given: Mapping[str, Any],
    pairs: int = 1,
    items: int = 1,
    benchmark: bool = True,
) -> Settings:
    """The preset's settings for so many training pairs and items, but for those `given`.

    Leave out the sizes to check the options before reading data.
    """
    supplied = _fast(pairs, items) if Run(preset).preset in ("fast", "best") else {}
    supplied["refit"] = not benchmark
    if preset == "best":
        supplied.update(epochs=max(supplied["epochs"], 10), blend=True, refit=True)
    return Settings(**{**supplied, **Settings.given_in(given)})


def _fast(pairs: int, items: int) -> dict[str, Any]:
    """One rule for every data set, chosen on validation by benchmarks/choose_preset.py.

    Each step passes over the whole graph, so an epoch has about 50 however large that is, until
    the batch reaches its limit. The learning rate lets a number move by 0.1 in an epoch.
    """
    group, pairs, items = Settings.negatives, max(pairs, 1), max(items, 1)
    batch = min(math.ceil(pairs / (50 * group)) * group, 2**20)
    return {
        "loss": "softmax",
        "sampling": "interaction",
        "layer": 1,
        "init": "random" if pairs < SMALL else "smoothed",
        "epochs": 20 if pairs < SMALL else max(round(4e6 / pairs), 6),
        "batch": batch,
        "lr": round(min(max(0.1 * batch / pairs, 0.0005), 0.01), 4),
        "temperature": round(min(max(1.6 / items**0.25, 0.1), 0.3), 2),
    }
