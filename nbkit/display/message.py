"""Messages that name options and commands.

An option is `--split time` on a command line and `split="time"` in Python. A command is
`nbkit install` in a shell and `%accel install` in a notebook. So a message holds each as a field,
and spells it when it is shown:

    message("Run {}, or give {}.", command("install"), option("split", "time"))

An f-string would lose the fields, so join messages with `message`, `joined` or `+`.
"""

from __future__ import annotations

import shlex
import string
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Union


@dataclass(frozen=True)
class Option:
    """`value` is None to name the option alone, and True or False for a switch."""

    name: str
    value: str | float | None = None
    is_keyword: bool = False

    def __str__(self) -> str:
        if self.is_keyword:
            value = f'"{self.value}"' if isinstance(self.value, str) else self.value
            return f"{self.name}={'' if value is None else value}"
        if self.value is None or isinstance(self.value, bool):
            return flag(f"no_{self.name}" if self.value is False else self.name)
        return f"{flag(self.name)} {shlex.quote(str(self.value))}"


@dataclass(frozen=True)
class Command:
    """A line to type. `arguments` follow the program's name."""

    arguments: str
    program: str = "nbkit"

    def __str__(self) -> str:
        return f"`{self.program} {self.arguments}`"


Part = Union[str, Option, Command]


class Message(str):
    """As a string, it is spelt for a shell."""

    parts: tuple[Part, ...]

    def __new__(cls, *pieces: Part) -> Message:
        parts = tuple(part for piece in pieces for part in parts_of(piece))
        new = super().__new__(cls, "".join(map(str, parts)))
        new.parts = parts
        return new

    def __getnewargs__(self) -> tuple[Part, ...]:  # type: ignore[override]
        return self.parts

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)


def parts_of(piece: Part) -> tuple[Part, ...]:
    return piece.parts if isinstance(piece, Message) else (piece,)


def message(template: str, /, *values: object) -> Message:
    """`template.format(*values)`, keeping the fields of any value that is a message."""
    formatter, remaining = string.Formatter(), iter(values)
    pieces = []
    for literal, field, spec, conversion in formatter.parse(template):
        pieces.append(literal)
        if field is not None:
            value = formatter.convert_field(next(remaining), conversion)
            pieces.append(value if isinstance(value, Message) else format(value, spec or ""))
    return Message(*pieces)


def joined(separator: str, messages: Iterable[str]) -> Message:
    return Message(*[piece for each in messages for piece in (separator, each)][1:])


def option(name: str, value: str | float | None = None) -> Message:
    return Message(Option(name, value))


def command(arguments: str, program: str = "nbkit") -> Message:
    return Message(Command(arguments, program))


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def with_keywords(text: str, keywords: Collection[str]) -> Message:
    """`text` for the caller of a Python function that takes these `keywords`."""

    def spelt(part: Part) -> Part:
        is_keyword = isinstance(part, Option) and part.name in keywords
        return replace(part, is_keyword=True) if is_keyword else part  # type: ignore[type-var]

    return Message(*map(spelt, parts_of(text)))
