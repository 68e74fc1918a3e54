"""What several commands share."""

from __future__ import annotations

import argparse
from dataclasses import fields
from typing import Any

from nbkit.display.report import Report
from nbkit.machine import DEVICE_KINDS, DeviceChoice
from nbkit.recsys.settings import Settings

Result = tuple[dict[str, Any], Report]  # for --json, and for people

_SETTINGS = {
    "batch": "triples in a step",
    "recdim": "length of each vector",
    "layer": "rounds of propagation",
    "lr": "Adam's learning rate",
    "decay": "weight of the L2 term",
    "epochs": "passes over the training pairs",
    "seed": "fixes the initial vectors and the samples",
}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=DeviceChoice.parse,
        default="auto",
        help=f"{', '.join(DEVICE_KINDS)}; :N names one card (default: auto)",
    )


def add_arch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="of a card that is not here, such as sm_90 or gfx906")


def add_machine(parser: argparse.ArgumentParser) -> None:
    text = "for the machine whose `nbkit info --json` is in FILE, not this one"
    parser.add_argument("--machine", metavar="FILE", help=text)


def add_training(parser: argparse.ArgumentParser, *settings: str) -> None:
    parser.add_argument(
        "--dataset",
        default="demo",
        help="demo (synthetic, the default), gowalla, yelp2018, amazon-book, or a folder or zip "
        "with train.txt and test.txt",
    )
    for name in settings:
        default = getattr(Settings, name)
        text = f"{_SETTINGS[name]} (default: {default})"
        parser.add_argument(f"--{name}", type=type(default), default=default, help=text)
    add_device(parser)


def settings_from(options: argparse.Namespace) -> Settings:
    given = vars(options)
    return Settings(**{f.name: given[f.name] for f in fields(Settings) if f.name in given})
