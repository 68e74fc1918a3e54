"""Run a vendor's tool, and read what it prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nbkit.errors import NbkitError, error
from nbkit.host import Host, Outcome

TOOL_SECONDS = 15  # without persistence mode, waking eight GPUs takes several seconds


def first_program(host: Host, places: Iterable[str]) -> str | None:
    return next(filter(None, map(host.which, places)), None)


def ask(host: Host, *argv: str, activation: str = "") -> Outcome:
    return host.run(argv, TOOL_SECONDS, activation=activation)


def tool_failure(
    tool: str, outcome: Outcome, known: Sequence[tuple[str, str, str]] = ()
) -> NbkitError:
    """`known` holds a pattern of the tool's words, our code for it, and the remedy."""
    code, remedy = next(
        ((code, remedy) for words, code, remedy in known if re.search(words, outcome.output)),
        ("probe-failed", f"Run {tool} yourself, and fix the driver until it lists the device."),
    )
    said = " ".join(outcome.output.split()) if outcome.status is not None else ""
    # Some tools print serial numbers and UUIDs, and this text ends up in bug reports.
    said = re.sub(r"[A-Za-z0-9-]*[0-9][A-Za-z0-9-]*", _unless_serial, said[:600])[:300]
    summary = f"{tool} is installed but lists no device."
    return error(code, summary, remedy, said=said or outcome.last_error_line)


def _unless_serial(word: re.Match[str]) -> str:
    return "****" if len(word[0]) >= 10 else word[0]


def search(pattern: str, text: str | None) -> str | None:
    """The first group of the first match, with ^ and $ at every line."""
    found = re.search(pattern, text or "", re.MULTILINE)
    return found[1].strip() if found else None


def table_rows(text: str) -> list[list[str]]:
    """The cells of each line of a table drawn with | or * down its sides."""
    lines = (line.strip() for line in text.splitlines())
    inside = (line[1:-1] for line in lines if len(line) > 2 and {line[0], line[-1]} <= set("|*"))
    return [[cell.strip() for cell in line.split("|")] for line in inside]
