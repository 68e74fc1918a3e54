"""The `%accel` magic, and the pointer to it under a known error."""

from __future__ import annotations

import shlex
import sys

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import display

from nbkit.commands import run
from nbkit.commands.doctor import text_of
from nbkit.doctor.known_errors import recognise
from nbkit.errors import error


def register(shell: InteractiveShell) -> None:
    shell.register_magic_function(accel, magic_kind="line")
    if point_to_doctor not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", point_to_doctor)


def point_to_doctor(result: ExecutionResult | None) -> None:
    if result and (recognised := recognise(text_of(result.error_in_exec))):
        sys.stderr.write(f"nbkit: {recognised[0].cause} `%accel doctor --error` has the fix.\n")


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
