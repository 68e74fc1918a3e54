"""Tab completion for `%accel`, read off the parser so that it cannot fall behind."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def complete_in(shell: Any, complete: Callable[[str], list[str]]) -> None:
    """`complete` is given the line up to the cursor."""
    from IPython.core import completer

    if not hasattr(completer, "context_matcher"):  # before 8.6, Python's words are mixed in too
        shell.set_hook(
            "complete_command", lambda _, event: complete(event.text_until_cursor), re_key=".*%"
        )
        return

    def matcher(context: Any) -> Any:
        words = complete(context.text_until_cursor)
        found = [completer.SimpleCompletion(word, type="keyword") for word in words]
        return {"completions": found, "suppress": bool(found)}

    first = completer.context_matcher(identifier="nbkit", priority=100)
    shell.Completer.custom_matchers.append(first(matcher))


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
