"""The `%accel` magic, and the pointer to it under a known error."""

from __future__ import annotations

import inspect
import io
import os
import re
import shlex
import sys
import tempfile
import warnings
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import display

from nbkit import bridges
from nbkit.commands import COMMANDS, make_parser, run
from nbkit.display.console import Console, notify
from nbkit.display.message import command, message
from nbkit.doctor.explain import hint, text_of
from nbkit.errors import FallbackWarning, error
from nbkit.ext.user import functions
from nbkit.install.index import NAMED
from nbkit.recsys.data import published
from nbkit.vendors import device_kinds
from nbkit.widgets.completion import complete_in, completions
from nbkit.widgets.machine import show_machine


def register(shell: InteractiveShell) -> None:
    magic = update_wrapper(partial(accel, shell), accel)
    commands = (f"    {name:11}{module.__doc__}" for name, module in COMMANDS.items())
    magic.__doc__ = "\n".join([inspect.getdoc(accel) or "", "", "Commands:", *commands])
    shell.register_magic_function(magic, magic_kind="line_cell")
    complete_in(shell, complete)
    if point_to_doctor not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", point_to_doctor)
        warnings.showwarning = partial(show_warning, warnings.showwarning)
    bridges.enable_by_default()


def complete(line: str) -> list[str]:
    known = {
        "--device": device_kinds(),
        "--index": list(NAMED),
        "--dataset": ["demo", *published.SHA256],
    }
    is_ours = re.match(r"\s*%%?accel\s", line)
    return completions(make_parser("%accel"), line, known) if is_ours else []


def point_to_doctor(result: ExecutionResult | None) -> None:
    if result and (cause := hint(text_of(result.error_in_exec))):
        notify(message("nbkit: {} {} has the fix.", cause, command("doctor --error")))


def show_warning(usual: Any, warning: Warning | str, *details: Any, **named: Any) -> None:
    """A fallback is a notice about the machine, so it needs no red and no line of our source."""
    if isinstance(warning, FallbackWarning):
        Console(sys.stderr).show(warning.args[0])
    else:
        usual(warning, *details, **named)


def accel(shell: InteractiveShell, line: str, cell: str | None = None) -> object:
    """Set up the accelerator and train on it.

    By itself, `%accel` shows the machine, with a button that installs what it needs.
    `%accel help COMMAND` lists a command's options, and Tab completes them.

    A cell that begins with `%%accel build` holds HIP, CUDA or C++. It is run if it has a main;
    otherwise its `extern "C"` functions become Python's.
    """
    words = words_of(line)
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if not words and cell is None:
        show_machine(partial(run, "%accel"), list(NAMED))
        return None
    result = run("%accel", words, show=display) if cell is None else _build_cell(words, cell)
    if words[:1] == ["build"] and result.get("functions") and result["ran"]:
        shell.push(functions.load(result["path"], result["functions"], result["device"]))
    if (value := result.get("value")) is not None:
        _do_not_repeat(shell, value)
    return value


def words_of(line: str) -> list[str]:
    """Split as a shell does, up to a # that stands alone. In a URL or an id it is text."""
    source, words = io.StringIO(line), list[str]()
    lexer = shlex.shlex(source, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        while not re.match(r"\s*(#+(\s|$)|$)", line[source.tell() :]):
            begins_at_home = line[source.tell() :].lstrip().startswith("~")  # unless it is quoted
            words.append(os.path.expanduser(next(lexer)) if begins_at_home else next(lexer))
    except ValueError as failure:
        summary = f"%accel cannot read that: {failure}."
        raise error("bad-option", summary, "Check the quotes.") from None
    return words


def _do_not_repeat(shell: InteractiveShell, value: object) -> None:
    """The command has shown its report. As this cell's result, `value` still becomes `_`."""
    formatter: Any = shell.display_formatter
    printers = formatter.ipython_display_formatter.singleton_printers
    printers[id(value)] = lambda shown: None

    def restore(result: object) -> None:
        printers.pop(id(value), None)
        shell.events.unregister("post_run_cell", restore)

    shell.events.register("post_run_cell", restore)


def _build_cell(words: list[str], cell: str) -> dict[str, Any]:
    if words[:1] != ["build"]:
        summary = "Only `%%accel build` takes the rest of the cell."
        raise error("bad-option", summary, "Write the other commands with one %, as `%accel info`.")
    with tempfile.TemporaryDirectory(prefix="nbkit-") as folder:
        source = Path(folder, "cell.cpp")
        source.write_text(f"\n{cell}\n", encoding="utf-8")  # so that its lines count as the cell's
        return run("%accel", ["build", "-I.", f"--cell={source}", *words[1:]], show=display)
