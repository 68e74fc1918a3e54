"""To be written."""

from __future__ import annotations

import argparse


def add_options(parser: argparse.ArgumentParser) -> None:
    pass
