"""The `%accel` magic."""

from __future__ import annotations

import shlex

from IPython.display import display

from nbkit.commands import run
from nbkit.errors import error


def accel(line: str) -> None:
    """Set up the accelerator and train on it. `%accel --help` lists the commands."""
    try:
        words = shlex.split(line)
    except ValueError as failure:
        raise error(
            "bad-option", f"%accel cannot read that: {failure}.", "Check the quotes."
        ) from None
    comment = next((n for n, word in enumerate(words) if word == "#"), len(words))
    run("%accel", words[:comment], show=display)
