"""What several commands share."""

from __future__ import annotations

import argparse
from dataclasses import fields
from typing import Any

from nbkit.display.report import Report
from nbkit.recsys.train.config import LOSSES, SAMPLINGS, Settings
from nbkit.survey import parse_device
from nbkit.vendors import device_kinds

Result = tuple[dict[str, Any], Report]  # for --json, and for people

_SETTINGS = {
    "batch": "samples in a step",
    "recdim": "length of each vector",
    "layer": "rounds of propagation",
    "lr": "Adam's learning rate",
    "decay": "weight of the L2 term",
    "epochs": "passes over the training pairs",
    "seed": "fixes the initial vectors and the samples",
    "loss": " or ".join(LOSSES),
    "sampling": f"what is drawn uniformly: {' or '.join(SAMPLINGS)}",
    "negatives": "items among which the softmax loss has each user pick their own",
    "temperature": "of the softmax loss",
}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=parse_device,
        default="auto",
        help=f"{', '.join(device_kinds())}; :N names one device (default: auto)",
    )


def add_arch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="the architecture of an absent device, as in sm_90 or 910b")


def add_machine(parser: argparse.ArgumentParser) -> None:
    text = "for the machine whose `nbkit info --json` is in FILE, not this one"
    parser.add_argument("--machine", metavar="FILE", help=text)


def add_training(parser: argparse.ArgumentParser, *settings: str) -> None:
    parser.add_argument(
        "--dataset",
        default="demo",
        help="demo (synthetic, the default), gowalla, yelp2018, amazon-book, or a file, folder "
        "or archive of your own",
    )
    for name in settings:
        default = getattr(Settings, name)
        text = f"{_SETTINGS[name]} (paper preset: {default})"
        parser.add_argument(f"--{name}", type=type(default), help=text)
    add_device(parser)


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed. A preset, or the run that is resumed, supplies the others."""
    typed = {field.name: getattr(options, field.name, None) for field in fields(Settings)}
    return {name: value for name, value in typed.items() if value is not None}
