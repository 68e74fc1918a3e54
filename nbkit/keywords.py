"""Messages name options as the command line spells them. A Python caller gets keywords instead."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Union

from nbkit.errors import NbkitError

# Each keyword of a function, with the bare words that it takes as values; `bool` for a switch.
Keywords = Mapping[str, Union[Collection[str], type[bool]]]

_QUOTED = r"""'[^'\n]*'|"[^"\n]*\""""
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w-])"
_OPTION = re.compile(
    rf"`[^`]*`|(?<!\w)(?:{_QUOTED})"  # a command to run, or the user's own text
    rf"|(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)"
    rf"(?: (?:(?P<literal>{_QUOTED}|{_NUMBER})|(?P<word>\w+(?:-\w+)*)))?"
)


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def as_keywords(text: str, keywords: Keywords) -> str:
    """`--user-column` becomes `user_column=`, and `--split time` becomes `split="time"`.

    What follows an option is its value if it is a number, is quoted, or is one of its words.
    """

    def rewritten(found: re.Match[str]) -> str:
        name = (found["name"] or "").replace("-", "_")
        literal, word = found["literal"], found["word"]
        rest = f" {literal or word}" if literal or word else ""
        if name.startswith("no_") and keywords.get(name[3:]) is bool:
            return f"{name[3:]}=False{rest}"
        if name not in keywords:
            return found[0]
        words = keywords[name]
        if isinstance(words, type):
            return f"{name}=True{rest}"
        if literal:
            return f"{name}={literal}"
        return f'{name}="{word}"' if word in words else f"{name}={rest}"

    return _OPTION.sub(rewritten, text)


@contextmanager
def keyword_errors(keywords: Keywords) -> Iterator[None]:
    """Reword any `NbkitError` that leaves the block. It also serves as a decorator."""
    try:
        yield
    except NbkitError as failure:
        old = failure.finding
        summary, remedy = as_keywords(old.summary, keywords), as_keywords(old.remedy, keywords)
        failure.finding = replace(old, summary=summary, remedy=remedy)
        failure.args = (failure.finding,)
        raise
