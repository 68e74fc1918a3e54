"""Train LightGCN as the paper does, and score it beside a popularity baseline."""

from __future__ import annotations

import argparse
import re
from dataclasses import asdict

from nbkit.commands.options import Result, add_training, settings_from
from nbkit.display.console import Console
from nbkit.display.report import Report


def add_options(parser: argparse.ArgumentParser) -> None:
    add_training(parser, "batch", "recdim", "layer", "lr", "decay", "epochs", "seed")
    parser.add_argument(
        "--topks",
        nargs="+",
        default=["20"],
        metavar="K",
        help="list lengths to score besides 20, as in 10 50 or [10,50]",
    )


def run(options: argparse.Namespace, console: Console) -> Result:
    words = re.findall(r"[^\s,\[\]()]+", " ".join(options.topks))
    options.topks = [int(word) if word.isdecimal() else word for word in words]
    settings = settings_from(options)

    from nbkit.recsys.training import fit, prepare

    data, kernels = prepare(options.dataset, settings, str(options.device), console)
    model = fit(data, settings, kernels, console)
    top = model.recommend(data.users[0])
    summary = {
        "device": model.device,
        "backend": model.backend,
        "dataset": data.summary(),
        "settings": asdict(settings),
        "epochs": model.epochs,
        "interrupted": model.interrupted,
        "metrics": model.metrics,
        "baseline": model.baseline,
        "example": {"user": data.users[0], "items": [entry._asdict() for entry in top]},
    }
    return summary, Report(*model.report().blocks, *top.report().blocks)
