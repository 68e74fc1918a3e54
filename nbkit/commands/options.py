"""What several commands share."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.display.report import Report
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
    parser.add_argument("--machine", metavar="FILE", help=text)
