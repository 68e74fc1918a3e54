"""Declare an option once, as a dataclass field. Its check, its flag and its keyword follow."""

from __future__ import annotations

import inspect
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, TypeVar

from nbkit.errors import error
from nbkit.files import path_of

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Kind:
    """The values that an option takes."""

    annotation: str
    wanted: str  # completes "It must be ..."
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], object]  # an accepted value, or a word of the command line
    choices: Sequence[str] = ()
    several_words: bool = False  # whether its flag takes more than one


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    default: object
    metavar: str | None

    def checked(self, name: str, value: object) -> object:
        if value is None and self.default is None:
            return None
        if not self.kind.accepts(value):
            summary = f"{name} cannot be {value!r}."
            raise error("bad-option", summary, f"It must be {self.kind.wanted}.")
        return self.kind.convert(value)


def option(default: object, kind: Kind, help: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"option": Option(kind, help, default, metavar)})


class Options:
    """The base of a frozen dataclass with `option` fields."""

    @classmethod
    def declared(cls: Any) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls) if each.metadata}

    @classmethod
    def given_in(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that are options of this class. None means not given."""
        return {name: values[name] for name in cls.declared() if values.get(name) is not None}

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            object.__setattr__(self, name, declared.checked(name, getattr(self, name)))


def integer(least: int, most: float = math.inf) -> Kind:
    span = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
    return Kind(
        "int",
        f"an integer{span}",
        lambda n: isinstance(n, Integral) and least <= int(n) <= most,
        int,
    )


def number(least: float) -> Kind:
    return Kind(
        "float",
        f"a number, {least} or more",
        lambda x: isinstance(x, Real) and least <= float(x) < math.inf,
        float,
    )


def one_of(*choices: str) -> Kind:
    return Kind("str", " or ".join(choices), lambda word: word in choices, str, choices)


POSITIVE = replace(number(math.ulp(0)), wanted="a number above 0")
SECONDS = Kind(
    "float",
    "a number of seconds, 0 or more",
    lambda x: isinstance(x, Real) and float(x) >= 0,
    float,
)
SWITCH = Kind("bool", "True or False", lambda value: value in (True, False), bool)
PATH = Kind("str | PathLike", "a path", lambda _: True, path_of)  # which refuses what is not one


def taking(options: Mapping[str, Option]) -> Callable[[Function], Function]:
    """Show `options` in place of a function's `**options`, to `help`, `?` and Tab completion."""

    def decorate(function: Function) -> Function:
        signature, keywords, lines = inspect.signature(function), [], []
        first, *named, _ = signature.parameters.values()
        for name, each in options.items():
            annotation = each.kind.annotation + (" | None" if each.default is None else "")
            kind = inspect.Parameter.KEYWORD_ONLY
            keywords.append(
                inspect.Parameter(name, kind, default=each.default, annotation=annotation)
            )
            lines.append(textwrap.fill(f"{name}: {each.help}", 92, subsequent_indent="    "))
        shown = signature.replace(parameters=[first, *keywords, *named])
        vars(function)["__signature__"] = shown
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", *lines])
        return function

    return decorate
