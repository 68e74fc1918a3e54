"""Findings, and the one error and one warning that carry them."""

from __future__ import annotations

import errno
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NoReturn

from nbkit.display import markup
from nbkit.display.message import (
    Command,
    Option,
    command,
    joined,
    message,
    packed,
    parts_of,
    unpacked,
)


@dataclass(frozen=True)
class Finding:
    """What is wrong, how we know, and what to do about it. `code` is stable; the wording is not.

    `summary` and `remedy` may be messages, which hold the options and commands that they name.
    """

    code: str
    summary: str
    remedy: str
    evidence: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text()

    @property
    def options(self) -> list[Option]:
        return [part for part in parts_of(self.summary + self.remedy) if isinstance(part, Option)]

    @property
    def commands(self) -> list[Command]:
        return [part for part in parts_of(self.summary + self.remedy) if isinstance(part, Command)]

    def pack(self) -> dict[str, Any]:
        """JSON for another process. `asdict` gives the documented form, which has only text."""
        return {**asdict(self), "parts": [packed(self.summary), packed(self.remedy)]}

    @classmethod
    def unpack(cls, record: Mapping[str, Any]) -> Finding:
        """From what `pack` or `asdict` gave."""
        summary, remedy = record.get("parts") or ([record["summary"]], [record["remedy"]])
        return cls(record["code"], unpacked(summary), unpacked(remedy), record["evidence"])

    def text(self) -> str:
        return markup.localized(
            joined("\n", [self.summary, *self._aligned_evidence(), self.remedy])
        )

    def html(self, tone: markup.Tone = "warning") -> str:
        summary = f'<div style="font-weight:bold">{markup.prose_html(self.summary)}</div>'
        rest = markup.prose_html(joined("\n", [*self._aligned_evidence(), self.remedy]))
        return markup.callout_html(summary + rest, tone)

    def _aligned_evidence(self) -> Iterator[str]:
        width = max(map(len, self.evidence), default=0)
        for name, value in self.evidence.items():
            yield f"  {name:{width}}  {value}".replace("\n", "\n" + " " * (width + 4))


class NbkitError(Exception):
    """A failure that the user can fix. `finding` says how."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback. The cell still fails."""
        text = self.finding.text()
        return (markup.ansi(text) if markup.in_kernel() else text).splitlines()


class ArgumentError(NbkitError, ValueError):
    """A mistake in the caller's code, so the traceback that leads to it is worth showing."""

    @property
    def _render_traceback_(self) -> NoReturn:
        raise AttributeError("_render_traceback_")


class FallbackWarning(UserWarning):
    """The work goes on by a slower or second-choice route."""


_announced: list[Finding] = []


def error(code: str, summary: str, remedy: str, /, **evidence: object) -> NbkitError:
    facts = {name: str(value) for name, value in evidence.items()}
    return NbkitError(Finding(code, summary, remedy, facts))


def bad_argument(summary: str, remedy: str) -> ArgumentError:
    return ArgumentError(Finding("bad-argument", summary, remedy))


def refuse_if_strict(cause: Finding) -> None:
    """Raise under NBKIT_STRICT. One cause may stop several fallbacks on its way up."""
    if os.environ.get("NBKIT_STRICT", "") not in ("", "0"):
        note = "\nNBKIT_STRICT is set, so there is no fallback."
        remedy = cause.remedy if cause.remedy.endswith(note) else cause.remedy + note
        raise NbkitError(replace(cause, remedy=remedy)) from None


def fall_back(cause: Finding, instead: str, every_time: bool = False) -> None:
    """Announce what happens `instead`, by default once a process. NBKIT_STRICT refuses it."""
    refuse_if_strict(cause)
    announced = replace(cause, summary=message("{} {}", cause.summary, instead))
    if every_time:  # warnings.warn would remember it
        warnings.warn_explicit(FallbackWarning(announced), FallbackWarning, __file__, 0)
    elif announced not in _announced:
        warnings.warn(FallbackWarning(announced), stacklevel=2)
        _announced.append(announced)


def is_out_of_memory(failure: BaseException) -> bool:
    """torch has a class for it only on some devices: its CPU allocator and torch_npu for CANN 8
    raise a plain RuntimeError."""
    if isinstance(failure, RuntimeError):
        pattern = r"out of memory|can(no|')t allocate memory|not enough memory|bad_alloc"
        return bool(re.search(pattern, str(failure), re.IGNORECASE))
    return isinstance(failure, MemoryError) or getattr(failure, "errno", None) == errno.ENOMEM


def without_secrets(text: str) -> str:
    """`text` with the credentials and the query of any URL in it hidden."""
    text = re.sub(r"(?<=://)[^/\s]+@", "****@", text)
    return re.sub(r"(://[^\s?]+\?)[^\s'\"]+", r"\1****", text)


@contextmanager
def needing_the_stack() -> Iterator[None]:
    """Turn a missing torch, numpy or scipy into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as missing:
        if missing.name not in ("torch", "numpy", "scipy"):
            raise
        raise not_installed(missing.name) from None


def not_installed(package: str) -> NbkitError:
    summary = f"{package} is not installed in this Python."
    return error("not-installed", summary, message("Run {}.", command("install")))
