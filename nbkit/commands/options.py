"""What several commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping
from typing import Any

from nbkit.display.message import flag
from nbkit.display.report import Report
from nbkit.recsys.options import SWITCH, Option
from nbkit.survey import parse_device
from nbkit.vendors import device_kinds

Result = tuple[dict[str, Any], Report]  # for --json, and for people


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
    parser.add_argument("--machine", type=os.path.expanduser, metavar="FILE", help=text)


def add_declared(
    parser: argparse.ArgumentParser, title: str, options: Mapping[str, Option]
) -> None:
    group = parser.add_argument_group(title)
    for name, each in options.items():
        group.add_argument(flag(name), **_argument(each))


def _argument(option: Option) -> dict[str, Any]:
    if option.kind is SWITCH:
        action = "store_true" if option.default is False else argparse.BooleanOptionalAction
        return {"action": action, "help": option.help}
    default = "" if option.default in (None, 0, "auto") else f" (default: {option.default})"
    shown = {"metavar": option.metavar, "help": option.help + default, "default": option.default}
    if option.kind.several_words:
        return {"nargs": "+", **shown}
    if option.kind.choices:
        return {"choices": option.kind.choices, **shown}
    return {"type": option.kind.convert, **shown}
