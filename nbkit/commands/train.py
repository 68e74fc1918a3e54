"""Train LightGCN, evaluate it beside popularity and item-kNN, and save it."""

from __future__ import annotations

import argparse
import os
import re

from nbkit.commands.options import Result, add_declared, add_device
from nbkit.commands.reading import add_reading
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.recsys.data.options import Reading
from nbkit.recsys.train.config import OPTIONS, Run, Settings, settings_for


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset",
        default="demo",
        help="demo (synthetic, the default), gowalla, yelp2018, amazon-book, or a file, folder "
        "or archive of your own",
    )
    add_device(parser)
    for title, names in (("the run", Run.declared()), ("hyperparameters", Settings.declared())):
        add_declared(parser, title, {name: OPTIONS[name] for name in names})
    add_reading(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    if options.topks:
        words = re.findall(r"[^\s,\[\]()]+", " ".join(options.topks))
        options.topks = [int(word) if word.isdecimal() else word for word in words]
    given = Settings.given_in(vars(options))
    settings_for(options.preset, given)  # a mistake need not wait for torch
    torchrun = "TORCHELASTIC_RUN_ID" in os.environ and "WORLD_SIZE" in os.environ
    how = Run(**Run.given_in(vars(options)), is_command=True, torchrun=torchrun)
    if how.torchrun and os.environ["RANK"] != "0":
        from nbkit.recsys.train.launcher import serve_torchrun

        serve_torchrun()

    from nbkit.recsys.train.api import run_training

    def stop_if_pointless(epoch: int, entry: object) -> None:
        if console.is_broken and not (how.out or options.json):  # as under `| head`
            raise BrokenPipeError

    model, saved = run_training(
        options.dataset,
        Reading(**Reading.given_in(vars(options))),
        given,
        how,
        str(options.device),
        console,
        stop_if_pointless,
    )
    user = model.data.users[0]
    top = model.recommend(user)
    summary = {
        **model.summary(),
        "interrupted": model.interrupted,
        "out": saved and str(saved),
        "example": {"user": user, "items": [entry._asdict() for entry in top]},
        "value": model,
    }
    return summary, Report(*model.report().blocks, *top.report().blocks)
