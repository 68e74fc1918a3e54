"""Messages that name options and commands.

An option is `--split time` on a command line and `split="time"` in Python. A command is
`nbkit install` in a shell and `%accel install` in a notebook. So a message holds each as a field,
and spells it when it is shown:

    message("Run {}, or give {}.", command("install"), option("split", "time"))

An f-string would lose the fields, so join messages with `message`, `joined` or `+`.
"""

from __future__ import annotations

import json
import shlex
import string
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Union

_MAGICS = {"nbkit": "%accel", "pip": "%pip", "conda": "%conda"}


@dataclass(frozen=True)
class Option:
    """`value` is None to name the option alone, and True or False for a switch."""

    name: str
    value: str | float | None = None
    is_keyword: bool = False

    def __str__(self) -> str:
        if self.is_keyword:
            is_text = isinstance(self.value, str)
            value = json.dumps(self.value, ensure_ascii=False) if is_text else self.value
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
        return f"`{self.line}`"

    @property
    def line(self) -> str:
        return f"{self.program} {self.arguments}"

    def as_magic(self) -> Command:
        """The line for a notebook's cell, where a magic does the same."""
        words = self.arguments.split()
        if self.program not in _MAGICS or {">", "|"} & set(words):  # a magic cannot be redirected
            return self
        if self.program == "pip" and words[:1] == ["uninstall"] and "-y" not in words:
            return Command(" ".join(["uninstall -y", *words[1:]]), "%pip")  # nor answer a question
        return Command(self.arguments, _MAGICS[self.program])


Part = Union[str, Option, Command]


class Message(str):
    """As a string, it is spelt for a shell."""

    parts: tuple[Part, ...]

    def __new__(cls, *pieces: Part) -> Message:
        parts: list[Part] = []
        for part in (part for piece in pieces for part in parts_of(piece) if part):
            if isinstance(part, str) and parts and isinstance(parts[-1], str):
                parts[-1] += part  # so that a quotation is in one part with its marks
            else:
                parts.append(part)
        new = super().__new__(cls, "".join(map(str, parts)))
        new.parts = tuple(parts)
        return new

    def __getnewargs__(self) -> tuple[Part, ...]:  # type: ignore[override]
        return self.parts

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)

    def removeprefix(self, prefix: str, /) -> Message:
        return excerpt(self, len(prefix) if self.startswith(prefix) else 0, len(self))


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


def any_of(name: str, values: Iterable[str]) -> Message:
    return joined(" or ", (option(name, value) for value in values))


def command(arguments: str, program: str = "nbkit") -> Message:
    return Message(Command(arguments, program))


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def excerpt(text: str, start: int, stop: int) -> Message:
    """`text[start:stop]`, with the fields that lie wholly in it."""
    kept: list[Part] = []
    offset = 0
    for part in parts_of(text):
        spelling = str(part)
        inside = spelling[max(start - offset, 0) : max(stop - offset, 0)]
        if inside:
            kept.append(part if inside == spelling else inside)
        offset += len(spelling)
    return Message(*kept)


def filled(text: str, values: Mapping[str, object]) -> Message:
    """`text.format_map(values)`, in its commands too."""

    def fill(part: Part) -> Part:
        if isinstance(part, Command):
            return replace(part, arguments=part.arguments.format_map(values))
        return part.format_map(values) if isinstance(part, str) else part

    return Message(*map(fill, parts_of(text)))


def with_keywords(text: str, keywords: Collection[str]) -> Message:
    """`text` for the caller of a Python function that takes these `keywords`."""
    return Message(
        *(
            replace(p, is_keyword=True) if isinstance(p, Option) and p.name in keywords else p
            for p in parts_of(text)
        )
    )


def with_magics(text: str, is_loaded: bool = True) -> Message:
    """`text` for a notebook. Until nbkit's extension `is_loaded`, there is no %accel to type."""
    parts: list[Part] = []
    for part in parts_of(text):
        is_ours = isinstance(part, Command) and part.program == "nbkit"
        magic = part.as_magic() if isinstance(part, Command) else part
        if is_ours and magic != part and not is_loaded:
            parts += [Command("nbkit", "%load_ext"), " and then "]
            is_loaded = True
        parts.append(magic)
    return Message(*parts)


def packed(text: str) -> list[Any]:
    """`text` as JSON values, from which `unpacked` restores it in another process."""
    return [part if isinstance(part, str) else asdict(part) for part in parts_of(text)]


def unpacked(parts: Iterable[Any]) -> Message:
    def restored(part: Any) -> Part:
        if isinstance(part, str):
            return part
        return Command(**part) if "program" in part else Option(**part)

    return Message(*map(restored, parts))
