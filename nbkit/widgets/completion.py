"""Tab completion for `%accel`, read off the parser so that it cannot fall behind."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence


def completions(
    parser: argparse.ArgumentParser, line: str, known: Mapping[str, Sequence[str]]
) -> list[str]:
    """What may stand for the last word of `line`. With no answer, IPython offers file names.

    `known` has values for the options that take others too, such as a path.
    """
    words = line.split()[1:]
    begun = "" if line[-1:].isspace() or not words else words.pop()
    [commands] = (a.choices for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    if words in ([], ["help"]):
        return [name for name in [*commands, "help"] if name.startswith(begun)]
    if words[0] not in commands or "--" in words:
        return []
    options = commands[words[0]]._option_string_actions
    last = options.get(words[-1])
    if last and last.nargs != 0 and not begun.startswith("-"):
        fitting = list(map(str, last.choices or known.get(words[-1], ())))
    else:
        shown = (flag for flag, option in options.items() if option.help != argparse.SUPPRESS)
        fitting = [flag for flag in shown if flag.startswith("--")]
    return [word for word in fitting if word.startswith(begun)]
