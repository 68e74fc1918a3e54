"""Train LightGCN, score it beside popularity and item-kNN, and keep it in a file."""

from __future__ import annotations

import argparse
import os
import re

from nbkit.commands.options import Result, add_training, given_settings
from nbkit.commands.reading import add_reading, dataset_from
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.files import path_of
from nbkit.recsys.train.config import PRESETS, settings_for
from nbkit.recsys.train.run import Run


def add_options(parser: argparse.ArgumentParser) -> None:
    add_training(
        parser,
        *("batch", "recdim", "layer", "lr", "decay", "epochs", "seed"),
        *("loss", "sampling", "negatives", "temperature"),
    )
    parser.add_argument(
        "--preset", choices=PRESETS, help="supplies the settings not given (default: paper)"
    )
    parser.add_argument(
        "--topks",
        nargs="+",
        metavar="K",
        help="list lengths to score besides 20, as in 10 50 or [10,50]",
    )
    parser.add_argument(
        "--nproc", type=int, metavar="N", help="train in N processes, one a card (default: 1)"
    )
    group = parser.add_argument_group("judging and keeping")
    group.add_argument(
        "--patience",
        type=int,
        metavar="EPOCHS",
        help="stop after so many with no gain on validation, which is held out of train if there "
        "is none; 0 never stops early (default: by the rate, where there is validation)",
    )
    group.add_argument("--no-knn", action="store_true", help="leave out the item-kNN baseline")
    group.add_argument("--out", type=path_of, metavar="FILE", help="keep the model and its run")
    group.add_argument("--resume", action="store_true", help="continue the run in --out")
    group.add_argument(
        "--save-every",
        type=float,
        default=Run.save_every,
        metavar="SECONDS",
        help=f"between saves (default: {Run.save_every})",
    )
    add_reading(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    if options.topks:
        words = re.findall(r"[^\s,\[\]()]+", " ".join(options.topks))
        options.topks = [int(word) if word.isdecimal() else word for word in words]
    given = given_settings(options)
    settings_for(options.preset or "paper", given)  # a mistake need not wait for torch
    how = Run(
        options.patience,
        not options.no_knn,
        options.out,
        options.resume,
        options.save_every,
        must_save=True,
        nproc=options.nproc,
        torchrun="TORCHELASTIC_RUN_ID" in os.environ and "WORLD_SIZE" in os.environ,
    )
    if how.torchrun and os.environ["RANK"] != "0":
        from nbkit.recsys.train.launcher import follow_torchrun

        follow_torchrun()

    from nbkit.recsys.train.api import run_training

    model = run_training(
        lambda: dataset_from(options.dataset, options, console),
        options.preset,
        given,
        how,
        str(options.device),
        console,
    )
    user = model.data.users[0]
    top = model.recommend(user)
    summary = {
        **model.summary(),
        "interrupted": model.interrupted,
        "out": options.out and str(options.out),
        "example": {"user": user, "items": [entry._asdict() for entry in top]},
    }
    return summary, Report(*model.report().blocks, *top.report().blocks)
